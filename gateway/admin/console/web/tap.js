// Live messages, as they come in. The tap is open only while this page is shown.

/** @import { Page, Sighting } from "../types.js" */
import { explain, stream } from "./api.js";
import { content, preview } from "./content.js";
import { dialog } from "./dialog.js";
import { h, show } from "./dom.js";
import { capital, clock, count, number } from "./format.js";
import { button, code, field, fillFromAddress, form, input, note, panel, state, table } from "./widgets.js";

const mostShown = 100;
const redrawEvery = 250;

/** @type {(Sighting & {n: number, start: string})[]} the newest first */
let seen = [];
let [taken, skipped, redraw] = [0, 0, 0];
/** How many messages had been taken when the list was last drawn. */
let drawn = 0;
/** The gateway has said that the tap's time is up. */
let expired = false;
/** @type {AbortController | undefined} */
let open;
let ended = "";

const filter = input({ name: "filter", value: "#", required: true, class: "mono" });
const client = input({ name: "client", placeholder: "Any", class: "mono" });
const toggle = h("button", { class: "primary", onclick: (/** @type {Event} */ event) => open && stopByClick(event) });
const summary = h("p", { class: "note" });
const list = h("div", { onpointerleave: () => setTimeout(draw) });

/**
 * @param {Sighting} m
 * @param {"topic" | "client"} part
 */
const marked = (m, part) => (m.cut?.includes(part) ? `${m[part]}…` : m[part]);

/** @param {Sighting} m */
function inspect(m) {
  const body = content(
    [
      ["Topic", marked(m, "topic")],
      ["Client", marked(m, "client")],
      ["Ingress", m.ingress],
      ["Site", m.site],
      ["Routes", m.routes.join(", ")],
      ["Cut short", m.cut?.join(", ")],
    ],
    m,
  );
  const decoded = m.decoded && [note("As its route decodes it:"), h("pre", { tabindex: 0 }, m.decoded)];
  return dialog(`Message at ${clock(m.time)}`, [body, decoded]);
}

/** @param {string} [text] */
const brief = (text = "") => (text.length > 60 ? `${text.slice(0, 60)}…` : text);

function draw() {
  redraw = 0;
  // Rows must not move from under a pointer, or a focus, that is about to choose one.
  const held = drawn > 0 && (list.matches(":hover") || list.querySelector(":focus-visible") !== null);
  const rows = table(
    ["Time", "Client", "Topic", "Payload", "Routes", "Actions"],
    seen.map((m) => [
      m.n,
      clock(m.time),
      code(brief(marked(m, "client"))),
      code(brief(marked(m, "topic"))),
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
  show(
    summary,
    open
      ? state("good", `Tapping: ${figures}${held ? "; held while you point" : ""}`)
      : ended
        ? state("warning", ended)
        : taken > 0 && figures,
  );
  if (held) return;
  drawn = taken;
  show(list, seen.length ? rows : h("p", { class: "empty" }, hint));
}

/** @param {{message?: Sighting, skipped: number, expired?: boolean}[]} lines */
function take(lines) {
  for (const line of lines) {
    const m = line.message;
    if (m) seen.unshift({ ...m, n: ++taken, start: m.decoded?.slice(0, 160) ?? preview(m.payload) });
    [skipped, expired] = [line.skipped, line.expired ?? false];
  }
  seen = seen.slice(0, mostShown);
  if (!redraw) redraw = setTimeout(draw, redrawEvery);
}

function stop() {
  open?.abort();
  open = undefined;
  draw();
}

/**
 * Enter in a field clicks the button too, and is to start the tap anew.
 * @param {Event} event
 */
function stopByClick(event) {
  if (document.activeElement instanceof HTMLInputElement && !(/** @type {UIEvent} */ (event).detail)) return;
  event.preventDefault();
  stop();
}

async function start() {
  open?.abort();
  const mine = new AbortController();
  [open, seen, taken, drawn, skipped, ended] = [mine, [], 0, 0, 0, ""];
  draw();
  const query = new URLSearchParams({ filter: filter.value, client: client.value.trim() });
  const why = await stream(`tap?${query}`, mine.signal, take).then(
    () => (expired ? "the tap has ended, as it does after 15 minutes" : "the gateway has stopped, and the tap with it"),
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
    panel(
      "Live messages",
      form("controls", start, field("Topic filter", filter), field("Client", client), toggle),
      summary,
      list,
    ),
  ),
  refresh() {
    fillFromAddress(client, "client");
    draw();
  },
  leave: stop,
};
