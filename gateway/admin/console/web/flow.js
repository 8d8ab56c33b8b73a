// The way of messages from ingress through routes to egress. With a few cards, each column
// spaces them evenly, so the wires between columns are drawn with no measuring. With many,
// wires would only tangle: the columns are lists, and choosing a card leaves what it is joined to.

/** @import { Child, Egress, Ingress, Route, Status, Tone } from "../types.js" */
import { send, until } from "./api.js";
import { attempt } from "./dialog.js";
import { h, show, svg } from "./dom.js";
import { count, duration, number, rate } from "./format.js";
import { button, code, deadAddress, note, panel, state, storyLink } from "./widgets.js";

/** @typedef {{from: number, to: number, rate: number, blocked?: boolean}} Wire its ends are fractions of the height */
/** @typedef {"ingress" | "route" | "egress"} Column */
/** @typedef {Pick<Route, "from" | "to" | "rate"> & {name: string, card: HTMLElement}} Way a route, or subscriptions */

/** The most cards in a column that wires are drawn for. */
const mostWired = 5;
/** The most failing targets that a card names. */
const mostNamed = 3;

/** These have a space, which no name in a config can. */
const [subscriptions, subscribers] = ["All subscriptions", "Local subscribers"];

/** @type {{column: Column, name: string} | undefined} */
let followed;
/** @type {Status} */
let latest;

const body = h("div");
export const element = panel("Flow", body);

/** @param {typeof followed} card */
function follow(card) {
  followed = card;
  refresh(latest);
}

/**
 * @param {Column} column
 * @param {string} name
 * @param {string} kind
 * @param {number} perSecond
 * @param {Tone | undefined} tone
 * @param {Child[]} details
 */
function card(column, name, kind, perSecond, tone, ...details) {
  const chosen = followed?.column === column && followed.name === name;
  const label = button(name, () => follow(chosen ? undefined : { column, name }), undefined, "name");
  [label.ariaLabel, label.ariaPressed] = [`Follow ${column} ${name}`, String(chosen)];
  const speed = h("span", { class: perSecond > 0 ? "rate" : "rate muted" }, rate(perSecond));
  const title = h("div", { class: "title" }, label, kind && h("span", { class: "tag" }, kind), speed);
  const detail = h("div", { class: "detail" }, details);
  return h("li", { "data-key": name }, h("div", { class: `card ${tone ?? ""}` }, title, detail));
}

/**
 * How grave a source's trouble is, is the gateway's to say.
 * @param {string} name
 * @param {Ingress} source
 * @returns {[Tone, string]}
 */
function sourceCondition(name, { cause, details }) {
  if (!cause) return details?.connected === false ? ["idle", "Connecting"] : ["good", "Reading"];
  const finding = latest.attention?.find((f) => f.part === "ingress" && f.name === name && f.cause === cause);
  return finding?.level === "warning" ? ["warning", "Cannot read some"] : ["fault", "Cannot read"];
}

/**
 * A source dials or polls, where a listener is dialled.
 * @param {string} name
 * @param {Ingress} source
 */
function sourceDetails(name, source) {
  if (source.type === "link") return "Commands from the hub";
  const targets = source.details?.targets;
  return [
    state(...sourceCondition(name, source)),
    Object.keys(source.details?.troubles ?? {})
      .slice(0, mostNamed)
      .map(storyLink),
    !!targets && h("span", {}, count(targets, "target")),
    h(
      "a",
      { href: `#devices?${new URLSearchParams({ search: name })}`, "aria-label": `Stories of ${name}` },
      "Stories",
    ),
  ];
}

/** @param {[string, Ingress]} entry */
function ingressCard([name, ingress]) {
  const { type, listen, connections, cause } = ingress;
  const detail = listen
    ? [h("span", {}, count(connections, "connection")), code(listen)]
    : sourceDetails(name, ingress);
  return card("ingress", name, type, ingress.rate, cause ? sourceCondition(name, ingress)[0] : undefined, detail);
}

/** @param {[string, Route]} entry */
function routeWay([name, route]) {
  const details = [
    h("span", {}, code(route.match), route.when && [" when ", code(route.when)]),
    route.from && h("span", {}, `from ${route.from.join(", ")}`),
    h("span", { class: "wired" }, `to ${route.to.join(", ")}`),
    !!route.held && h("span", {}, `${number(route.held)} held`),
    route.cause && state("fault", "Stopped"),
  ];
  const lane = route.lane === "normal" ? "" : route.lane;
  return { ...route, name, card: card("route", name, lane, route.rate, route.cause ? "fault" : undefined, details) };
}

/**
 * @param {Egress} egress
 * @returns {[Tone, string]}
 */
function condition({ paused, cause, connected, refusing, behind, drain_seconds }) {
  if (paused) return ["warning", "Paused"];
  if (cause) return ["fault", "Not delivering"];
  if (refusing) return ["fault", "Refusing all"];
  if (!connected) return ["idle", "Connecting"];
  if (behind) return drain_seconds ? ["good", `Drains in ${duration(drain_seconds)}`] : ["warning", "Behind"];
  return ["good", "Connected"];
}

/** @param {Egress} egress */
function expiry({ backlog, behind, expire_seconds, commands }) {
  if (commands?.first_expires) {
    const left = until(commands.first_expires);
    return left > 0 ? `the first expires in ${duration(left)}` : "the first has expired";
  }
  return backlog > 0 && behind && !!expire_seconds && `given up after ${duration(expire_seconds)}`;
}

/** @param {[string, Egress]} entry */
function egressCard([name, egress]) {
  const [tone, text] = condition(egress);
  const [verb, done] = egress.paused ? ["resume", "Resumed"] : ["pause", "Paused"];
  const toggle = () =>
    attempt(`Could not ${verb} ${name}`, async () => {
      await send("POST", `egress/${encodeURIComponent(name)}/${verb}`);
      return `${done} ${name}.`;
    });
  const waiting = [`${number(egress.backlog + (egress.commands?.waiting ?? 0))} waiting`, expiry(egress)];
  return card(
    "egress",
    name,
    egress.type,
    egress.rate,
    tone,
    state(tone, text),
    h("span", {}, waiting.filter(Boolean).join(", ")),
    egress.dead > 0 && h("a", { href: deadAddress(name) }, `${number(egress.dead)} dead`),
    button(egress.paused ? "Resume" : "Pause", toggle, name, "small"),
  );
}

/** @param {Status} status */
function exits(status) {
  const all = Object.entries(status.egress).map(([name, egress]) => ({
    name,
    blocked: Boolean(egress.paused || egress.cause || egress.refusing),
    card: egressCard([name, egress]),
  }));
  const { subscriptions: n, queued } = status.subscribers;
  const details = [h("span", {}, count(n, "subscription")), h("a", { href: "#sessions" }, `${number(queued)} waiting`)];
  const local = card("egress", subscribers, "", status.subscribers_rate, undefined, details);
  return n + queued > 0 ? [...all, { name: subscribers, blocked: false, card: local }] : all;
}

/**
 * @param {Status} status
 * @returns {Way[]}
 */
function ways(status) {
  const routes = Object.entries(status.routes).sort(([, a], [, b]) => a.index - b.index);
  const perSecond = status.subscribers_rate;
  const direct = card("route", subscriptions, "", perSecond, undefined, "Need no route");
  const local = status.subscribers.subscriptions > 0;
  return [
    ...routes.map(routeWay),
    ...(local ? [{ name: subscriptions, to: [subscribers], rate: perSecond, card: direct }] : []),
  ];
}

/** @param {Way} way */
function onTheWay({ name, from, to }) {
  if (!followed) return true;
  const names = { ingress: from ?? [followed.name], route: [name], egress: to };
  return names[followed.column].includes(followed.name);
}

/** @param {Wire[]} wires */
function gutter(wires) {
  const paths = wires.map(({ from, to, rate, blocked }) => {
    const [a, b] = [from * 100, to * 100];
    const d = `M0 ${a}C50 ${a} 50 ${b} 100 ${b}`;
    const width = 2 + Math.min(8, Math.log10(1 + rate) * 2);
    const kind = blocked ? "blocked" : rate > 0 ? "live" : "still";
    return svg("g", { class: kind }, svg("path", { d, "stroke-width": width }), svg("path", { d, class: "drops" }));
  });
  const drawing = svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, paths);
  return h("div", { class: "gutter", "aria-hidden": "true" }, drawing);
}

/**
 * @param {string} title
 * @param {HTMLElement[]} cards
 */
function column(title, cards) {
  const heading = h("h3", {}, title, cards.length > mostWired && ` (${cards.length})`);
  return [heading, h("ul", { "aria-label": title }, cards.length ? cards : h("li", {}, note("None")))];
}

/**
 * A list that scrolls must not hide what is wrong.
 * @param {HTMLElement[]} cards
 */
function troubledFirst(cards) {
  const troubled = (/** @type {HTMLElement} */ one) => Number(one.querySelector(".card:is(.fault, .warning)") !== null);
  return cards.length > mostWired ? cards.toSorted((a, b) => troubled(b) - troubled(a)) : cards;
}

/** @param {Status} status */
export function refresh(status) {
  latest = status;
  const routes = ways(status).filter(onTheWay);
  const joined = (/** @type {Column} */ side, /** @type {string} */ name, /** @type {(way: Way) => boolean} */ uses) =>
    !followed || (followed.column === side ? followed.name === name : routes.some(uses));
  const ingresses = Object.entries(status.ingress).filter(([name]) =>
    joined("ingress", name, ({ from }) => from?.includes(name) ?? true),
  );
  const egresses = exits(status).filter(({ name }) => joined("egress", name, ({ to }) => to.includes(name)));
  const place = (/** @type {number} */ i, /** @type {unknown[]} */ all) => (i + 0.5) / all.length;

  // Rates are known for each ingress and each route, not for each pair, so they meet at one point.
  const taken = ingresses.map(([name, ingress], i) => ({
    from: place(i, ingresses),
    to: 0.5,
    rate: ingress.rate,
    blocked: sourceCondition(name, ingress)[0] === "fault",
  }));
  const matched = routes.map(({ rate }, i) => ({ from: 0.5, to: place(i, routes), rate }));
  const sent = routes.flatMap(({ to, rate }, i) =>
    egresses.flatMap(({ name, blocked }, j) =>
      to.includes(name) ? { from: place(i, routes), to: place(j, egresses), rate, blocked } : [],
    ),
  );
  const crowded = Math.max(ingresses.length, routes.length, egresses.length) > mostWired;
  const hint = followed
    ? [
        `Following ${followed.column} ${followed.name} `,
        button("Show all", () => follow(undefined), undefined, "small"),
      ]
    : crowded && "Choose a name to follow its way";
  const drawing = h(
    "div",
    { class: crowded ? "flow crowded" : "flow" },
    column("Ingress", troubledFirst(ingresses.map(ingressCard))),
    !crowded && [gutter(taken), gutter(matched)],
    column("Routes", troubledFirst(routes.map((way) => way.card))),
    !crowded && gutter(sent),
    column(
      "Egress",
      egresses.map((exit) => exit.card),
    ),
  );
  show(body, h("p", { class: "note following" }, hint), drawing);
}
