// Messages that their destination will never take, an egress at a time.

/** @import { FoundLetters, Letter, Page } from "../types.js" */
import { age, get, send } from "./api.js";
import { content } from "./content.js";
import { attempt, dialog } from "./dialog.js";
import { h, show } from "./dom.js";
import { bytes, count, duration, number } from "./format.js";
import { Pager } from "./pager.js";
import { button, code, field, fillFromAddress, form, input, note, offer, panel, storyLink, table } from "./widgets.js";

const pageSize = 25;

/** The reason that the list is narrowed to, if any. */
let reason = "";
/** A search reads every letter, so it is made again only when this, or what is asked, has changed. */
let [version, loaded] = ["", ""];

const pager = new Pager(load);
const egress = h("select", { name: "egress", onchange: () => narrow("") });
const search = input({
  type: "search",
  name: "search",
  placeholder: "Topic, client, reason or number",
  oninput: pager.restart,
});
const actions = h("div", { class: "controls" });
const controls = form("controls", pager.restart, field("Egress", egress), field("Search", search), actions);
const reasons = h("div");

/** @param {string} chosen */
function narrow(chosen) {
  reason = chosen;
  pager.restart();
}

/** @param {string} name */
const path = (name) => `egress/${encodeURIComponent(name)}/dead`;

const filter = () => ({ search: search.value.trim(), reason });

function query() {
  return `${path(egress.value)}/search?${new URLSearchParams({ ...filter(), after: pager.after, limit: String(pageSize) })}`;
}

/** @param {string} target */
function retry(target) {
  return attempt("Could not retry", async () => {
    const done = await send("POST", target);
    const kept = done.kept ? ` ${count(done.kept, "letter")} could not be sent: ${done.reason}.` : "";
    const waiting = done.waiting ? ` ${done.waiting} still on the way; any that is refused comes back here.` : "";
    await pager.reload();
    return `Sent ${count(done.count, "dead letter")} again.${kept}${waiting}`;
  });
}

/**
 * @param {string} what
 * @param {string} target
 */
async function drop(what, target) {
  const warning = h("p", {}, "What is dropped is deleted for good, and never delivered. Later letters are kept.");
  if (!(await dialog(`Drop ${what}?`, warning, "Drop"))) return;
  await attempt("Could not drop", async () => {
    const done = await send("DELETE", target);
    await pager.reload();
    return `Dropped ${count(done.count, "dead letter")}.`;
  });
}

/** @param {string} target */
function inspect(target) {
  return attempt("Could not read the dead letter", async () => {
    /** @type {Letter} */
    const letter = await get(target);
    const body = content(
      [
        ["Reason", letter.reason],
        ["Topic", letter.topic],
        ["Route", letter.route],
        ["Client", letter.client],
        ["Site", letter.site],
        ["Arrived", letter.arrived && moment(letter.arrived)],
        ["Set aside", `${duration(age(letter.time))} ago`],
        ["Id", letter.id],
      ],
      letter,
    );
    await dialog(`Dead letter ${letter.number}`, body);
    return undefined;
  });
}

/** @param {string} time */
const moment = (time) => new Date(time).toLocaleString("sv");

/**
 * The buttons act on what was counted, and on no letter that has come since.
 * @param {string} name
 * @param {FoundLetters} found
 */
function showActions(name, { matching, through }) {
  const counted = new URLSearchParams({ ...filter(), through: String(through) });
  const what = `${count(matching, "dead letter")} of ${name}`;
  show(
    actions,
    matching > 0 && [
      button(`Retry all ${number(matching)}`, () => retry(`${path(name)}/retry?${counted}`)),
      button(`Drop all ${number(matching)}`, () => drop(what, `${path(name)}?${counted}`), undefined, "danger"),
    ],
  );
}

/** @param {FoundLetters} found */
function showReasons(found) {
  const gone = reason && !found.reasons.some((r) => r.reason === reason) ? [{ reason, count: 0 }] : [];
  const groups = [...found.reasons, ...gone].map((r) => {
    const chosen = r.reason === reason;
    const attributes = {
      type: "button",
      "aria-pressed": String(chosen),
      onclick: () => narrow(chosen ? "" : r.reason),
    };
    return h("li", { "data-key": r.reason }, h("button", attributes, h("b", {}, number(r.count)), " ", code(r.reason)));
  });
  const partial =
    found.partial && note("Only the oldest letters are searched. The rest show once those are dealt with.");
  show(reasons, h("ul", { class: "reasons", "aria-label": "By reason" }, groups), partial);
}

async function load() {
  const [name, asked, seen] = [egress.value, query(), version];
  /** @type {FoundLetters} */
  const found = name ? await get(asked) : { matching: 0, through: 0, reasons: [], more: false, letters: [] };
  if (asked !== query()) return;
  loaded = seen + asked;
  const rows = table(
    ["Number", "Topic", "Client", "Reason", "Arrived", "#Size", "Actions"],
    found.letters.map((letter) => {
      const [target, label] = [`${path(name)}/${letter.number}`, `dead letter ${letter.number}`];
      return [
        target,
        String(letter.number),
        code(letter.topic),
        storyLink(letter.client),
        code(letter.reason),
        moment(letter.arrived ?? letter.time),
        bytes(letter.size),
        [
          button("Show", () => inspect(target), label, "small"),
          button("Retry", () => retry(`${target}/retry`), label, "small"),
          button("Drop", () => drop(label, target), label, "small"),
        ],
      ];
    }),
  );
  showActions(name, found);
  showReasons(found);
  const none = "There are none. A message that its destination will never take is kept here, with the reason.";
  const keys = found.letters.map((letter) => letter.number);
  await pager.show(keys, found.more, rows, found.through ? "No dead letter matches." : none);
}

/** @type {Page} */
export const dead = {
  title: "Dead letters",
  element: h("div", { tabindex: -1 }, panel("Dead letters", controls, reasons, pager.element)),
  async refresh(status) {
    // The chosen egress stays on offer, so that a click meant for it never reaches another.
    const offered = Object.entries(status.egress).filter(([name, e]) => e.dead > 0 || name === egress.value);
    const removed = egress.value && !status.egress[egress.value];
    offer(
      egress,
      offered.map(([name, e]) => [name, `${name} (${number(e.dead)})`]),
    );
    fillFromAddress(egress, "egress");
    controls.hidden = offered.length === 0;
    const chosen = status.egress[egress.value];
    version = `${status.started} ${chosen?.dead} ${chosen?.buried} `;
    if (removed) narrow("");
    else if (loaded !== version + query()) await load();
  },
  leave() {
    show(egress);
    reason = "";
    pager.restart();
  },
};
