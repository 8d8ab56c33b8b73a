// On a hub, its sites, worst first. In a fleet they are those of all the hubs, and a managed
// site's name leads to that site's own console.

/** @import { FleetSite, Page, Site, Status } from "../types.js" */
import { age } from "./api.js";
import { h, show } from "./dom.js";
import { capital, count, duration, number } from "./format.js";
import { code, field, form, input, note, panel, state, table } from "./widgets.js";

const mostSites = 200;

/**
 * A site as its link to this hub tells of it, and as the fleet does. Either may be absent.
 * @typedef {{ key: string, name: string, link?: Site, member?: FleetSite }} Row
 */

/**
 * @param {Status} status
 * @returns {Row[]}
 */
function sitesOf(status) {
  const linked = Object.entries(status.ingress).flatMap(([hub, { sites = {} }]) =>
    Object.entries(sites).map(([name, link]) => ({ key: `${hub}/${name}`, name, link })),
  );
  if (!status.fleet) return linked;
  const links = new Map(linked.map(({ name, link }) => [name, link]));
  return Object.entries(status.fleet.sites).map(([name, member]) => ({
    key: name,
    name,
    member,
    link: links.get(name),
  }));
}

/** @type {Row[]} */
let all = [];
let inFleet = false;

const search = input({ type: "search", name: "search", placeholder: "Name, label or fault", oninput: draw });
const summary = h("p", { class: "note" });
const rollout = h("div");
const list = h("div");

/** @param {Row} row */
const isOnline = ({ link, member }) => (member ? member.state === "online" : Boolean(link?.connected));

/**
 * A fault comes first, then offline, a warning, well, and not in use.
 * @param {Row} row
 */
function severity({ link, member }) {
  if (!member) return link?.offline ? 1 : 3;
  if (member.state !== "online") return member.state === "offline" ? 1 : 4;
  return { fault: 0, warning: 2, notice: 3, good: 3 }[member.findings[0]?.level ?? "notice"];
}

/** @param {string | undefined} since */
const offline = (since) => state("fault", since ? `Offline for ${duration(age(since))}` : "Never seen");

/** @param {Row} row */
function stateOf({ link, member }) {
  if (member?.state === "offline") return offline(member.as_of);
  if (member && member.state !== "online") return state("idle", capital(member.state));
  if (link?.connected) return state("good", `Online, by ${link.transport?.toUpperCase()}`);
  if (member) return state("good", member.hub ? `Online, at ${member.hub}` : "Online");
  if (link?.offline) return offline(link.last_seen);
  return state("idle", link?.elsewhere ? `At ${link.elsewhere}` : "Awaited");
}

/**
 * A site goes on taking messages while it is away, so its last figure says how old it is.
 * @param {Row} row
 * @param {number} value
 */
function figure(row, value) {
  if (isOnline(row)) return number(value);
  const then = row.member ? row.member.as_of : row.link?.last_seen;
  return then ? h("span", { class: "muted" }, `${number(value)}, ${duration(age(then))} ago`) : code("");
}

/** @param {FleetSite} member */
function attention({ findings }) {
  if (findings.length === 0) return code("");
  const more = findings.length > 1 ? `, and ${number(findings.length - 1)} more` : "";
  return state(findings[0].level, capital(findings[0].what) + more);
}

/** @param {FleetSite} member */
function configOf(member) {
  if (!member.managed) return h("span", { class: "muted" }, "Not managed");
  const next = member.trial
    ? ` trying rollout ${member.trial.rollout}`
    : member.pending && ` due rollout ${member.pending}`;
  return [code(member.config), next || ""];
}

/** @param {Row[]} rows */
function fleetTable(rows) {
  return table(
    ["Site", "State", "Needs attention", "Config", "#Backlog there", "#Dead letters", "#Full in", "Version"],
    rows.map((row) => {
      const member = /** @type {FleetSite} */ (row.member);
      const name = code(row.name);
      return [
        row.key,
        member.managed && isOnline(row) ? h("a", { href: `?site=${encodeURIComponent(row.name)}` }, name) : name,
        stateOf(row),
        attention(member),
        configOf(member),
        figure(row, member.backlog),
        member.managed ? figure(row, member.dead) : code(""),
        member.full_seconds && isOnline(row) ? duration(member.full_seconds) : code(""),
        code(member.version),
      ];
    }),
  );
}

/** @param {Row[]} rows */
function linkTable(rows) {
  return table(
    ["Site", "State", "Address", "#Backlog there", "#Lag", "#Received", "#Commands waiting", "Version"],
    rows.map((row) => {
      const link = /** @type {Site} */ (row.link);
      return [
        row.key,
        code(row.name),
        stateOf(row),
        code(link.address),
        figure(row, link.backlog),
        link.connected ? duration(link.lag_seconds) : code(""),
        number(link.messages),
        number(link.commands),
        code(link.version),
      ];
    }),
  );
}

/** @param {Row} row */
function wordsOf({ name, link, member }) {
  const labels = Object.entries(member?.labels ?? {}).map((pair) => pair.join("="));
  const findings = member?.findings.map(({ what }) => what) ?? [];
  return [name, link?.address, member?.state, member?.config, member?.version, ...labels, ...findings].join(" ");
}

function draw() {
  const sought = search.value.trim().toLowerCase();
  const found = all.filter((row) => wordsOf(row).toLowerCase().includes(sought));
  const shown = found.toSorted((a, b) => severity(a) - severity(b)).slice(0, mostSites);
  const part = shown.length < found.length && `; search to see past the first ${mostSites}`;
  const unknown = all.filter(({ member }) => member?.state === "unknown").length;
  const sites = count(all.length, "site");
  const online = `${number(all.filter(isOnline).length)} of ${sites} online`;
  const early = `This hub has just started, and does not know yet about ${number(unknown)} of ${sites}`;
  show(summary, unknown ? early : online, part);
  const none = all.length ? "No site matches." : "No site has connected yet.";
  show(list, shown.length ? (inFleet ? fleetTable : linkTable)(shown) : h("p", { class: "empty" }, none));
}

/** @param {import("../types.js").Rollout} r */
function describe(r) {
  const sites = `${count(r.running, "site")} running it`;
  if (r.state === "done") return state("good", `Rollout ${r.number} is done, with ${sites}`);
  const wave = `wave ${r.wave} of ${r.waves}, with ${sites}`;
  if (r.state === "running") return state("notice", `Rollout ${r.number} is in ${wave}`);
  return state("warning", `Rollout ${r.number} stopped in ${wave}: ${r.cause}`);
}

/** @type {Page} */
export const sites = {
  title: "Sites",
  element: h(
    "div",
    { tabindex: -1 },
    panel("Sites", form("controls", draw, field("Search", search), summary), rollout, list),
  ),
  refresh(status) {
    [all, inFleet] = [sitesOf(status), Boolean(status.fleet)];
    show(rollout, status.fleet?.rollout && note(describe(status.fleet.rollout)));
    draw();
  },
};
