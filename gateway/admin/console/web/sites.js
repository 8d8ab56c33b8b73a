// On a hub, the edges that it knows. Those that are offline come first.

/** @import { Page, Status } from "../types.js" */
import { age } from "./api.js";
import { h, show } from "./dom.js";
import { count, duration, number } from "./format.js";
import { code, field, form, input, panel, state, table } from "./widgets.js";

const mostSites = 200;

/** @param {Status} status */
function sitesOf(status) {
  return Object.entries(status.ingress).flatMap(([hub, { sites = {} }]) =>
    Object.entries(sites).map(([name, site]) => ({ key: `${hub}/${name}`, name, ...site })),
  );
}

/** @type {ReturnType<typeof sitesOf>} */
let all = [];

const search = input({ type: "search", name: "search", placeholder: "Name or address", oninput: draw });
const summary = h("p", { class: "note" });
const list = h("div");

/** @param {(typeof all)[number]} site */
function stateOf(site) {
  if (site.connected) return state("good", `Online, by ${site.transport?.toUpperCase()}`);
  if (!site.offline) return state("idle", site.elsewhere ? `At ${site.elsewhere}` : "Awaited");
  return state("fault", site.last_seen ? `Offline for ${duration(age(site.last_seen))}` : "Never seen");
}

function draw() {
  const sought = search.value.trim().toLowerCase();
  const found = all.filter(({ name, address }) => `${name} ${address ?? ""}`.toLowerCase().includes(sought));
  const shown = found.toSorted((a, b) => Number(b.offline) - Number(a.offline)).slice(0, mostSites);
  const rows = table(
    ["Site", "State", "Address", "#Backlog there", "#Lag", "#Received", "#Commands waiting", "Version"],
    shown.map((site) => [
      site.key,
      code(site.name),
      stateOf(site),
      code(site.address),
      number(site.backlog),
      duration(site.lag_seconds),
      number(site.messages),
      number(site.commands),
      code(site.version),
    ]),
  );
  const online = all.filter((site) => site.connected).length;
  const part = shown.length < found.length && `; search to see past the first ${mostSites}`;
  show(summary, `${number(online)} of ${count(all.length, "site")} online`, part);
  show(
    list,
    shown.length ? rows : h("p", { class: "empty" }, all.length ? "No site matches." : "No site has connected yet."),
  );
}

/** @type {Page} */
export const sites = {
  title: "Sites",
  element: h("div", { tabindex: -1 }, panel("Sites", form("controls", draw, field("Search", search), summary), list)),
  refresh(status) {
    all = sitesOf(status);
    draw();
  },
};
