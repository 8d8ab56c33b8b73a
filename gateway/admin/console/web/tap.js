// Live messages, as they come in. The tap is open only while this page is shown.

/** @import { Page, Sighting } from "../types.js" */
import { explain, stream } from "./api.js";
import { content, preview } from "./content.js";
import { dialog } from "./dialog.js";
import { h, show } from "./dom.js";
import { capital, clock, count, number } from "./format.js";
import { button, code, field, form, input, note, panel, state, table } from "./widgets.js";

const mostShown = 100;
const redrawEvery = 250;

/** @type {(Sighting & {n: number, start: string})[]} the newest first */
let seen = [];
let [taken, skipped, redraw] = [0, 0, 0];
/** @type {AbortController | undefined} */
let open;
let ended = "";

const filter = input({ name: "filter", value: "#", required: true, class: "mono" });
const toggle = h("button", { type: "button", class: "primary", onclick: () => (open ? stop() : start()) });
const summary = h("p", { class: "note" });
const list = h("div");

/** @param {Sighting} m */
function inspect(m) {
  const body = content(
    [
      ["Topic", m.topic],
      ["Client", m.client],
      ["Ingress", m.ingress],
      ["Site", m.site],
      ["Routes", m.routes.join(", ")],
    ],
    m,
  );
  const decoded = m.decoded && [note("As its route decodes it:"), h("pre", { tabindex: 0 }, m.decoded)];
  return dialog(`Message at ${clock(m.time)}`, [body, decoded]);
}

function draw() {
  redraw = 0;
  const rows = table(
    ["Time", "Topic", "Payload", "Routes", "Actions"],
    seen.map((m) => [
      m.n,
      clock(m.time),
      code(m.topic),
      code(m.start),
      m.routes.join(", ") || h("span", { class: "muted" }, "none"),
      button("Show", () => inspect(m), `message ${m.n}`, "small"),
    ]),
  );
  const figures = `${count(taken, "message")}${skipped ? `, and ${number(skipped)} too fast to show` : ""}`;
  const hint = open
    ? "Nothing has matched yet."
    : "Start the tap to see messages as they come in. It never slows them, and is written to the audit log.";
  show(toggle, open ? "Stop" : "Start");
  show(summary, open ? state("good", `Tapping: ${figures}`) : ended ? state("warning", ended) : taken > 0 && figures);
  show(list, seen.length ? rows : h("p", { class: "empty" }, hint));
}

/** @param {{message?: Sighting, skipped: number}[]} lines */
function take(lines) {
  for (const line of lines) {
    const m = line.message;
    if (m) seen.unshift({ ...m, n: ++taken, start: m.decoded?.slice(0, 160) ?? preview(m.payload) });
    skipped = line.skipped;
  }
  seen = seen.slice(0, mostShown);
  if (!redraw) redraw = setTimeout(draw, redrawEvery);
}

function stop() {
  open?.abort();
  open = undefined;
  draw();
}

async function start() {
  open?.abort();
  const mine = new AbortController();
  [open, seen, taken, skipped, ended] = [mine, [], 0, 0, ""];
  draw();
  const why = await stream(`tap?${new URLSearchParams({ filter: filter.value })}`, mine.signal, take).then(
    () => "the tap has ended, as it does after 15 minutes",
    explain,
  );
  if (open !== mine) return;
  ended = capital(why);
  stop();
}

/** @type {Page} */
export const tap = {
  title: "Tap",
  element: h(
    "div",
    { tabindex: -1, class: "tap" },
    panel("Live messages", form("controls", start, field("Topic filter", filter), toggle, summary), list),
  ),
  refresh: draw,
  leave: stop,
};
