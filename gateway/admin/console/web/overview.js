// The first page: the four figures that matter, the flow, the last hour, and the rest.

/** @import { Child, Finding, Page, Status } from "../types.js" */
import { h, show } from "./dom.js";
import * as flow from "./flow.js";
import { bytes, capital, count, duration, number, rate, total } from "./format.js";
import * as history from "./history.js";
import { causeAndAdvice, lasted } from "./verdict.js";
import { code, icon, note, panel, state, table } from "./widgets.js";

/** How many findings are listed. A hub can have one for each of its sites. */
const mostFindings = 8;

/**
 * @param {string} label
 * @param {Child} value
 * @param {string} remark
 */
function tile(label, value, remark) {
  return h("div", { class: "tile" }, h("dt", {}, label), h("dd", { class: "value" }, value), h("dd", {}, remark));
}

/** @param {Status} status */
function draining(status) {
  const behind = Object.values(status.egress).filter((e) => e.behind);
  const commands = total(status.egress, (e) => e.commands?.waiting ?? 0);
  const lost = status.losses?.reduce((sum, loss) => sum + loss.count, 0);
  if (behind.length === 0 && commands > 0) return `${count(commands, "command")} for sites`;
  if (behind.length === 0) return lost ? `${number(lost)} lost earlier` : "Keeping up";
  if (behind.some((e) => !e.drain_seconds)) return "Not draining";
  return `Drains in ${duration(Math.max(...behind.map((e) => e.drain_seconds ?? 0)))}`;
}

/** @param {Status} status */
function tiles(status) {
  const { ingress, egress, buffer, verdict, subscribers } = status;
  const room = buffer.full_seconds ? `Full in ${duration(buffer.full_seconds)}` : `${bytes(buffer.room_bytes)} of room`;
  const gauge = h("progress", {
    value: buffer.bytes,
    max: buffer.bytes + buffer.room_bytes,
    "aria-label": "Buffer in use",
  });
  const connections = total(ingress, (i) => i.connections);
  const toEgresses = total(egress, (e) => (e.type === "subscribers" ? 0 : (e.commands?.sent ?? e.delivered)));
  return h(
    "dl",
    { class: "tiles" },
    tile("Coming in", rate(verdict.in_rate), count(connections, "connection")),
    tile("Going out", rate(verdict.out_rate), `${number(toEgresses + subscribers.delivered)} so far`),
    tile("Waiting on disk", number(verdict.backlog), draining(status)),
    tile("Buffer", [bytes(buffer.bytes), gauge], buffer.full ? "Full" : room),
  );
}

/**
 * @param {string} title
 * @param {Finding[]} findings
 */
function attention(title, findings) {
  const items = findings.slice(0, mostFindings).map((finding) => {
    const level = h("span", { class: "unseen" }, `${finding.level}: `);
    const what = h("strong", {}, level, capital(`${finding.what} ${lasted(finding)}`));
    return h("li", {}, icon(finding.level), h("div", {}, what, causeAndAdvice(finding)));
  });
  const rest = findings.length - items.length;
  const more = rest > 0 && note(`And ${number(rest)} more, which `, code("sluice status"), " lists.");
  return items.length > 0 && panel(title, h("ul", { class: "findings" }, items), more);
}

/** @param {Status} status */
function certificates({ certificates }) {
  if (!certificates) return undefined;
  const left = (/** @type {number} */ days) =>
    days < 0 ? state("fault", "Expired") : state(days < 30 ? "warning" : "good", duration(days * 86400));
  const rows = table(
    ["File", "Kind", "Expires", "Time left"],
    certificates.map((c) => [c.kind + c.file, code(c.file), c.kind, c.expires.slice(0, 10), left(c.days)]),
  );
  return panel("Certificates", rows);
}

/** @param {Status} status */
function tenants({ tenants }) {
  if (!tenants) return undefined;
  const rows = table(
    ["Tenant", "#Connections", "#Accepted", "#Pushed back", "#Buffer"],
    Object.entries(tenants).map(([name, t]) => [
      name,
      h("strong", {}, name),
      ...[t.connections, t.accepted, t.pushed_back].map(number),
      `${bytes(t.buffer_bytes)} of ${bytes(t.buffer_max_bytes)}`,
    ]),
  );
  return panel("Tenants", rows);
}

const [above, between, below] = [0, 1, 2].map(() => h("div", { class: "stack" }));

/** @type {Page} */
export const overview = {
  title: "Overview",
  element: h("div", { class: "stack", tabindex: -1 }, above, flow.element, between, history.element, below),
  refresh(status) {
    const others = (status.attention ?? []).filter((_, i) => i !== status.verdict.finding);
    const pressing = others.filter(({ level }) => level !== "notice");
    const notices = others.filter(({ level }) => level === "notice");
    show(above, tiles(status));
    flow.refresh(status);
    show(between, attention("Also needs attention", pressing));
    show(below, attention("Since the start", notices), tenants(status), certificates(status));
    return history.refresh(status);
  },
};
