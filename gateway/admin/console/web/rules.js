// Tries a message against the routes in force. Nothing is sent.

/** @import { Page, Result, RouteAnswer, Status } from "../types.js" */
import { explain, get, send } from "./api.js";
import { content } from "./content.js";
import { h, show } from "./dom.js";
import { capital, count, duration, number } from "./format.js";
import { code, facts, field, form, input, note, offer, panel, state } from "./widgets.js";

const topic = input({ name: "topic", required: true, class: "mono", placeholder: "telemetry/pump-1/temp" });
const ingress = h("select", { name: "ingress" });
const client = input({ name: "client", class: "mono" });
const user = input({ name: "user", class: "mono" });
const site = input({ name: "site", class: "mono" });
const key = input({ name: "key", class: "mono" });
const headers = h("textarea", { name: "headers", rows: 2, spellcheck: "false", placeholder: "name: value" });
const payload = h("textarea", { name: "payload", rows: 6, spellcheck: "false", placeholder: '{"severity": 4}' });
const answer = h(
  "div",
  { "aria-live": "polite" },
  h("p", { class: "empty" }, "Try a message to see what each route would do with it. Nothing is sent."),
);

const outdated = h("div", { role: "status" });

/** These tell one config in force from another: the latest that is known, and the one that gave the answer. */
let [config, answeredBy] = ["", ""];

/** @param {Status} status */
const configOf = ({ started, reloads, reload_failures }) => `${started} ${reloads - reload_failures}`;

function markAnswer() {
  const stale = answeredBy !== "" && answeredBy !== config;
  answer.className = stale ? "stale" : "";
  show(outdated, stale && state("warning", "The config has been read again since this answer. Try it again."));
}

/** @param {Result} r */
function result(r) {
  if (r.dead)
    return h("div", { class: "result" }, state("fault", `A dead letter at ${r.egress}`), h("p", {}, code(r.dead)));
  const body = content(
    [
      ["Topic", r.topic],
      ["Site", r.site],
      ["After", r.after_seconds ? duration(r.after_seconds) : ""],
      ["Expires in", r.expire_seconds ? duration(r.expire_seconds) : ""],
    ],
    r,
  );
  const title = h("p", {}, "To ", h("strong", {}, r.egress), `, in the ${r.lane} lane`);
  const steps = [r.encoded && `encoded as ${r.encoded}`, r.encrypted && "encrypted"].filter(Boolean).join(", and ");
  return h("div", { class: "result" }, title, body, steps && note(`The payload is then ${steps}.`));
}

/** @param {RouteAnswer} route */
function outcome({ route, why_not, saw, dropped = {}, count: results, results: listed = [] }) {
  const title = h(
    "div",
    { class: "title" },
    h("strong", {}, route),
    why_not ? state("idle", "No") : state("good", "Matches"),
  );
  const seen = saw && h("div", { class: "saw" }, note("Its condition saw:"), facts(saw));
  if (why_not) return h("li", {}, title, note(`${capital(why_not)}.`), seen);
  const drops = Object.entries(dropped).map(([rule, n]) => note(`${count(n, "message")} left out by ${rule}.`));
  return h(
    "li",
    {},
    title,
    seen,
    drops,
    listed.map(result),
    results > listed.length && note(`And ${number(results - listed.length)} more.`),
    results + drops.length === 0 && note("An earlier route already sends the same copy."),
  );
}

async function rehearse() {
  const lines = headers.value.split("\n").filter((line) => line.trim());
  const odd = lines.find((line) => !line.includes(":"));
  if (odd) return show(answer, state("fault", `"${odd}" is not a header; write name: value`));
  const pairs = lines.map((line) => [
    line.slice(0, line.indexOf(":")).trim(),
    line.slice(line.indexOf(":") + 1).trim(),
  ]);
  try {
    config = configOf(await get("status"));
    answeredBy = config;
    markAnswer();
    /** @type {RouteAnswer[]} */
    const routes = await send("POST", "routes/test", {
      topic: topic.value,
      ingress: ingress.value,
      client: client.value,
      user: user.value,
      site: site.value,
      key: key.value || undefined,
      headers: pairs,
      payload: payload.value,
    });
    const taking = routes.filter((route) => !route.why_not);
    const sorted = [...taking, ...routes.filter((route) => route.why_not)];
    const verdict = note(`Taken by ${number(taking.length)} of ${count(routes.length, "route")}.`);
    show(answer, verdict, h("ul", { class: "outcomes" }, sorted.map(outcome)));
  } catch (error) {
    show(answer, state("fault", capital(explain(error))));
  }
}

const message = form(
  "stack",
  rehearse,
  field("Topic", topic),
  field("Payload", payload),
  h("div", { class: "controls" }, field("Ingress", ingress), field("Client", client), field("User", user)),
  h("div", { class: "controls" }, field("Site", site), field("Key", key)),
  field("Headers, one a line", headers),
  h("div", {}, h("button", { class: "primary" }, "Try it")),
);

/** @type {Page} */
export const rules = {
  title: "Try rules",
  element: h(
    "div",
    { tabindex: -1, class: "halves" },
    panel("A message", message),
    panel("What would happen", outdated, answer),
  ),
  refresh(status) {
    config = configOf(status);
    site.placeholder = status.site;
    markAnswer();
    const listenersFirst = Object.entries(status.ingress).sort(([, a], [, b]) => Number(!a.listen) - Number(!b.listen));
    offer(
      ingress,
      listenersFirst.map(([name]) => [name, name]),
    );
  },
};
