// Those that messages wait for here: clients' sessions, shared subscriptions and queues.

/** @import { Page, Session } from "../types.js" */
import { get, send } from "./api.js";
import { attempt, dialog } from "./dialog.js";
import { h, show } from "./dom.js";
import { bytes, capital, count, duration, number } from "./format.js";
import { Pager } from "./pager.js";
import { button, code, facts, field, form, input, offer, panel, state, storyLink, table } from "./widgets.js";

const pager = new Pager(load);
const search = input({ type: "search", name: "search", placeholder: "Name, user or tenant", oninput: pager.restart });
const order = h("select", { name: "order", onchange: pager.restart });
offer(order, [
  ["id", "Oldest first"],
  ["size", "Most waiting"],
]);
const summary = h("p", { class: "note" });
const controls = form("controls", pager.restart, field("Search", search), field("Order", order), summary);

function query() {
  return `sessions?${new URLSearchParams({ search: search.value.trim(), order: order.value, after: pager.after, limit: "50" })}`;
}

/** @param {Session} session */
const label = ({ id, name }) => name || `session ${id}`;

/** @param {Session} session */
function inspect(session) {
  return attempt("Could not read the session", async () => {
    /** @type {Session} */
    const full = await get(`sessions/${session.id}`);
    const body = facts([
      ["Name", full.name],
      ["Subscriptions", full.subscriptions?.map(({ filter, qos }) => `${filter} (QoS ${qos})`).join(", ")],
      ["Members", full.members?.join(", ")],
      ["Waiting", `${count(full.messages, "message")}, ${number(full.in_flight)} in flight`],
      ["Expires after", full.expiry_seconds ? duration(full.expiry_seconds) : ""],
    ]);
    await dialog(`Session ${full.id}`, body);
    return undefined;
  });
}

/** @param {Session} session */
async function drop(session) {
  const loss = ` loses the ${count(session.messages, "message")} waiting for it, and any that come meanwhile.`;
  if (!(await dialog("Drop this session?", h("p", {}, code(label(session)), loss), "Drop"))) return;
  await attempt("Could not drop the session", async () => {
    /** @type {Session} */
    const was = await send("DELETE", `sessions/${session.id}`);
    await pager.reload();
    return `Dropped the session, with ${count(was.messages, "message")}.`;
  });
}

async function load() {
  const asked = query();
  /** @type {{total: number, more: boolean, sessions: Session[]}} */
  const { total, more, sessions } = await get(asked);
  if (asked !== query()) return;
  const rows = table(
    ["Name", "Kind", "State", "User", "#Waiting", "#Size", "#Quiet for", "Actions"],
    sessions.map((s) => [
      s.id,
      s.name && (s.kind === "persistent" || s.kind === "transient") ? storyLink(s.name) : code(s.name),
      capital(s.kind),
      s.connected ? state("good", "Connected") : state("idle", "Away"),
      [code(s.user), s.tenant && h("span", { class: "tag" }, s.tenant)],
      number(s.messages),
      bytes(s.bytes),
      duration(s.quiet_seconds),
      [button("Show", () => inspect(s), label(s), "small"), button("Drop", () => drop(s), label(s), "small")],
    ]),
  );
  show(summary, count(total, "session"));
  const keys = sessions.map(({ id }) => id);
  // Sizes change, so that order has one page.
  await pager.show(keys, more && order.value === "id", rows, total ? "No session matches." : "There are no sessions.");
}

/** @type {Page} */
export const sessions = {
  title: "Sessions",
  element: h("div", { tabindex: -1 }, panel("Sessions", controls, pager.element)),
  refresh: load,
};
