// Where one device's data is: the clients that have been heard, and the story of the one in the address.

/** @import { Child, Fate, Heard, Page, Status, Story } from "../types.js" */
import { age, get, shrug } from "./api.js";
import { h, show } from "./dom.js";
import { bytes, capital, clock, count, duration, number } from "./format.js";
import { causeAndAdvice, lasted } from "./verdict.js";
import {
  code,
  field,
  fillFromAddress,
  form,
  icon,
  input,
  note,
  panel,
  state,
  storyAddress,
  storyLink,
  table,
} from "./widgets.js";

const mostListed = 50;

/** @type {Status["ingress"]} */
let ingresses = {};

const search = input({
  type: "search",
  name: "device",
  placeholder: "Client id, user, target or ingress",
  oninput: () => {
    if (chosen()) location.hash = "devices";
    load().catch(shrug);
  },
});
const ask = () => search.value.trim() && location.assign(storyAddress(search.value.trim()));
const controls = form("controls", ask, field("Device", search), h("button", { class: "primary" }, "Show its story"));
const result = h("div", { class: "stack" });

const chosen = () => new URLSearchParams(location.hash.split("?")[1]).get("client") ?? "";

function query() {
  if (chosen()) return `why?${new URLSearchParams({ client: chosen() })}`;
  return `stories?${new URLSearchParams({ search: search.value.trim(), limit: String(mostListed) })}`;
}

/** @param {string} time */
const ago = (time) => `${duration(age(time))} ago`;

/**
 * A target or a partition has no connection of its own.
 * @param {Heard} client
 */
function presence({ connected, ingress }) {
  if (connected) return state("good", "Connected");
  return state("idle", ingress in ingresses && !ingresses[ingress].listen ? "Read from a source" : "Not connected");
}

/** @param {{matching: number, clients: Heard[]}} found */
function listing({ matching, clients }) {
  // By name, so that the rows of busy devices do not change places.
  const rows = table(
    ["Name", "State", "Ingress", "User", "#Last heard", "#Accepted", "#Refused"],
    clients
      .toSorted((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }))
      .map((c) => [
        c.name,
        storyLink(c.name),
        presence(c),
        c.ingress,
        code(c.user),
        ago(c.last_heard),
        number(c.accepted),
        number(c.refused),
      ]),
  );
  const none = h("p", { class: "empty" }, "No such client has been heard, nor refused, since the gateway started.");
  const part =
    matching > clients.length && note(`The ${mostListed} last heard of ${number(matching)}; search for others.`);
  return panel("Heard since the start", part, clients.length ? rows : none);
}

/** @param {Fate} fate */
function fate({ level, count: n, what }) {
  return h("li", {}, icon(level), h("div", {}, `${n > 1 ? `${number(n)}: ` : ""}${capital(what)}`));
}

/** @param {Fate} fate */
function total({ level, count: n, what }) {
  return h("li", {}, icon(level), h("div", {}, `${count(n, "message")} in all: ${what}`));
}

/**
 * @param {string} title
 * @param {string[]} headings
 * @param {[key: string | number, ...cells: Child[]][] | undefined} rows
 */
const section = (title, headings, rows) => rows && panel(title, table(headings, rows));

/** @param {Story} s */
function story(s) {
  const { answer } = s;
  const counts = `${count(s.accepted, "message")} accepted, ${number(s.unrouted)} unrouted, ${number(s.refused)} refused`;
  const told = h("div", {}, h("strong", {}, capital(`${answer.what} ${lasted(answer)}`)), causeAndAdvice(answer));
  const summary = panel(
    `The story of ${s.name}`,
    h("ul", { class: "findings answer" }, h("li", {}, icon(answer.level), told)),
    s.known && note(`Last heard ${ago(s.last_heard)}, by ${s.ingress}. ${counts}. `, tapLink(s.name)),
    s.totals && h("ul", { class: "fates" }, s.totals.map(total)),
  );
  const messages = s.messages?.map((m) => ({ ...m, fates: h("ul", { class: "fates" }, m.fates.map(fate)) }));
  return [
    summary,
    section(
      "Last messages",
      ["Time", "Topic", "What became of it"],
      messages?.map((m) => [m.time + m.topic, clock(m.time), code(m.topic), m.fates]),
    ),
    section(
      "Refusals",
      ["Last", "Why", "Address", "#Times"],
      s.refusals?.map((r) => [r.cause, ago(r.time), code(r.cause), code(r.address), number(r.count)]),
    ),
    section(
      "Connections",
      ["Opened", "Lasted", "Ingress", "User", "Address", "How it ended"],
      s.connections?.map((c) => [
        c.id,
        ago(c.since),
        duration(age(c.since) - (c.ended ? age(c.ended) : 0)),
        c.ingress,
        code(c.user),
        code(c.address),
        c.ended ? code(c.cause) : state("good", "Open"),
      ]),
    ),
    section(
      "Subscriptions and queue",
      ["Session", "Subscriptions", "#Waiting", "#Size"],
      s.sessions?.map((one) => [
        one.id,
        capital(one.kind),
        code(one.subscriptions?.map(({ filter }) => filter).join(", ")),
        number(one.messages),
        bytes(one.bytes),
      ]),
    ),
  ];
}

/** @param {string} client */
const tapLink = (client) => h("a", { href: `#tap?${new URLSearchParams({ client })}` }, "Tap its messages");

async function load() {
  const [asked, view] = [query(), chosen() ? story : listing];
  const found = await get(asked);
  if (asked === query()) show(result, view(found));
}

/** @type {Page} */
export const devices = {
  title: "Devices",
  element: h("div", { tabindex: -1, class: "stack story" }, panel("Where is my device's data?", controls), result),
  refresh(status) {
    ingresses = status.ingress;
    fillFromAddress(search, "search");
    return load();
  },
  leave: () => show(result),
};
