// The line at the top: whether data is flowing and, if not, why and what to do.

/** @import { Child, Egress, Finding, Status, Tone } from "../types.js" */
import { age, Refusal, send, site } from "./api.js";
import { attempt } from "./dialog.js";
import { byId, h, show } from "./dom.js";
import { capital, clock, count, duration, rate } from "./format.js";
import { button, deadAddress, icon } from "./widgets.js";

/**
 * @typedef {object} Verdict
 * @property {Tone} tone
 * @property {string} headline free of live figures where it can be, as screen readers announce each change
 * @property {string} [figures]
 * @property {Child} [detail]
 */

/** @type {Record<string, [address: (name: string) => string, text: string]>} */
const links = {
  dead: [deadAddress, "Open dead letters"],
  sites: [() => "#sites", "Open sites"],
  unrouted: [() => "#devices", "Open devices"],
};

/**
 * @param {{cause?: string, advice: string, part?: string, name?: string}} finding
 */
export function causeAndAdvice({ cause = "", advice, part = "", name = "" }) {
  const words = capital(advice)
    .split("`")
    .map((text, i) => (i % 2 ? h("code", {}, text) : text));
  const link = links[part] && h("a", { href: links[part][0](name) }, links[part][1]);
  // A config has a fault a line. In any other cause, a line's end may be a stranger's.
  const causes = (part === "reload" ? cause.split("\n") : [cause]).map((text) => h("div", {}, h("code", {}, text)));
  return h(
    "dl",
    { class: "facts" },
    cause && [h("dt", {}, "Cause"), h("dd", {}, causes)],
    advice && [
      h("dt", {}, "What to do"),
      h("dd", {}, words, ". ", link, part === "losses" && button("Clear all losses", clearLosses, undefined, "small")),
    ],
  );
}

/** @param {Finding} finding */
export function lasted({ since, last }) {
  if (last) return `(${duration(age(last))} ago)`;
  return since ? `for ${duration(age(since))}` : "";
}

function clearLosses() {
  return attempt("Could not clear the losses", async () => {
    await send("DELETE", "losses");
    return "Cleared the losses.";
  });
}

/**
 * Calls a backlog safe only if no route will give it up.
 * @param {Egress | undefined} egress
 */
function backlog(egress) {
  if (!egress?.backlog) return "";
  const { expire_seconds: limit } = egress;
  return `${count(egress.backlog, "message")} ${limit ? `on disk, given up after ${duration(limit)}` : "safe on disk"}`;
}

/** @param {Status} status */
function whereToSend(status) {
  const listeners = Object.values(status.ingress).flatMap(({ type, listen }) =>
    listen ? `\`${listen}\` (${type})` : [],
  );
  const reach = listeners.length
    ? `, and can reach ${listeners.length > 3 ? "their listeners" : listeners.join(" or ")}`
    : "";
  return `if messages are due, check that their senders are running${reach}`;
}

/**
 * Puts figures and advice beside the gateway's own verdict.
 * @param {Status} status
 * @returns {Verdict}
 */
export function judge(status) {
  const { verdict, attention = [], buffer } = status;
  const finding = attention[verdict.finding ?? -1];
  const others = attention.filter((other) => other !== finding && other.level !== "notice").length;
  const stopped = verdict.state === "stopped";
  const figures = [
    finding && lasted(finding),
    stopped && finding?.part === "egress" && backlog(status.egress[finding.name ?? ""]),
    stopped && buffer.full_seconds && `room for ${duration(buffer.full_seconds)} more`,
    !stopped && verdict.state !== "idle" && `${rate(verdict.in_rate)} in · ${rate(verdict.out_rate)} out`,
    others > 0 && count(others, "more finding"),
  ];
  const idle = verdict.state === "idle" && causeAndAdvice({ advice: whereToSend(status) });
  return {
    tone: verdict.level === "good" && verdict.state !== "flowing" ? "idle" : verdict.level,
    headline: verdict.headline,
    figures: figures.filter(Boolean).join(" · "),
    detail: finding ? causeAndAdvice(finding) : idle,
  };
}

/**
 * @param {unknown} error why there is no status
 * @param {number} heard when there last was one, or 0
 * @returns {Verdict}
 */
export function judgeSilence(error, heard) {
  const figures = heard ? `what is shown below is from ${clock(heard)}` : "";
  if (error instanceof Refusal && site && (error.status === 404 || error.status === 502)) {
    const detail = causeAndAdvice({ advice: `${error.message}; this page keeps trying` });
    return { tone: "fault", headline: `The hub cannot reach site ${site}`, figures, detail };
  }
  if (error instanceof Refusal) {
    const detail = causeAndAdvice({ advice: error.message });
    return { tone: "fault", headline: "The gateway refuses this console", figures, detail };
  }
  const advice = "check that Sluice is running, and the network between here and there; this page keeps trying";
  return { tone: "fault", headline: "The gateway cannot be reached", figures, detail: causeAndAdvice({ advice }) };
}

/** @param {Verdict} verdict */
export function pronounce({ tone, headline, figures, detail }) {
  const line = h("div", { class: "line" }, h("h1", { "aria-live": "polite" }, headline), h("p", {}, figures));
  const box = h(
    "section",
    { class: `verdict ${tone}`, "aria-label": "Verdict" },
    icon(tone),
    h("div", {}, line, detail),
  );
  show(byId("verdict"), box);
}
