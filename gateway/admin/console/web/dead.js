// Messages that their destination will never take, an egress at a time.

/** @import { Letter, Page } from "../types.js" */
import { age, get, send } from "./api.js";
import { content } from "./content.js";
import { attempt, dialog } from "./dialog.js";
import { h, show } from "./dom.js";
import { bytes, count, duration, number } from "./format.js";
import { button, code, field, offer, Pager, panel, table } from "./widgets.js";

const pageSize = 25;

const pager = new Pager(load);
const egress = h("select", { name: "egress", onchange: pager.restart });
const controls = h(
  "div",
  { class: "controls", hidden: true },
  field("Egress", egress),
  button("Retry all", () => retry(egress.value)),
  button("Drop all", () => drop(egress.value), undefined, "danger"),
);
const list = h("div");

/**
 * @param {string} name
 * @param {number} [n] a letter's number; without it, all of them
 */
const path = (name, n) => `egress/${encodeURIComponent(name)}/dead${n === undefined ? "" : `/${n}`}`;

const query = () => `${path(egress.value)}?after=${pager.after}&limit=${pageSize + 1}`;

/**
 * @param {string} name
 * @param {number} [n]
 */
async function retry(name, n) {
  await attempt("Could not retry", async () => {
    const done = await send("POST", `${path(name, n)}/retry`);
    const kept = done.kept ? ` ${count(done.kept, "letter")} could not be sent: ${done.reason}.` : "";
    const waiting = done.waiting ? ` ${done.waiting} still on the way; any that is refused comes back here.` : "";
    return `Sent ${count(done.count, "dead letter")} again.${kept}${waiting}`;
  });
  pager.reload();
}

/**
 * @param {string} name
 * @param {number} [n]
 */
async function drop(name, n) {
  const title = n === undefined ? `Drop every dead letter of ${name}?` : `Drop dead letter ${n}?`;
  if (!(await dialog(title, h("p", {}, "What is dropped is deleted for good, and never delivered."), "Drop"))) return;
  await attempt("Could not drop", async () => {
    const done = await send("DELETE", path(name, n));
    return `Dropped ${count(done.count, "dead letter")}.`;
  });
  pager.reload();
}

/**
 * @param {string} name
 * @param {number} n
 */
function inspect(name, n) {
  return attempt("Could not read the dead letter", async () => {
    /** @type {Letter} */
    const letter = await get(path(name, n));
    const body = content(
      [
        ["Reason", letter.reason],
        ["Topic", letter.topic],
        ["Route", letter.route],
        ["Client", letter.client],
        ["Site", letter.site],
        ["Id", letter.id],
      ],
      letter,
    );
    await dialog(`Dead letter ${n}`, body);
    return undefined;
  });
}

async function load() {
  const [name, asked] = [egress.value, query()];
  /** @type {Letter[]} */
  const found = name ? await get(asked) : [];
  if (asked !== query()) return;
  if (found.length === 0 && pager.after !== "0") return pager.restart();
  const letters = found.slice(0, pageSize);
  const rows = table(
    ["Topic", "Reason", "#Size", "#Age", "Actions"],
    letters.map(({ number: n, topic, reason, size, time }) => [
      `${name}/${n}`,
      code(topic),
      code(reason),
      bytes(size),
      duration(age(time)),
      [
        button("Show", () => inspect(name, n), `dead letter ${n}`, "small"),
        button("Retry", () => retry(name, n), `dead letter ${n}`, "small"),
        button("Drop", () => drop(name, n), `dead letter ${n}`, "small"),
      ],
    ]),
  );
  const none = h(
    "p",
    { class: "empty" },
    "There are none. A message that its destination will never take is kept here, with the reason.",
  );
  show(
    list,
    letters.length ? rows : none,
    pager.buttons(found.length > pageSize && String(letters[pageSize - 1].number)),
  );
}

/** @type {Page} */
export const dead = {
  title: "Dead letters",
  element: h("div", { tabindex: -1 }, panel("Dead letters", controls, list)),
  refresh(status) {
    const [holding, chosen] = [Object.entries(status.egress).filter(([, e]) => e.dead > 0), egress.value];
    offer(
      egress,
      holding.map(([name, e]) => [name, `${name} (${number(e.dead)})`]),
    );
    if (egress.value !== chosen) pager.rewind();
    controls.hidden = holding.length === 0;
    return load();
  },
};
