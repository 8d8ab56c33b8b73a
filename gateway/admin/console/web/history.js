// The last hour, as the gateway has kept it, in two charts.

/** @import { Moment, Status } from "../types.js" */
import { get } from "./api.js";
import { Chart } from "./chart.js";
import { h } from "./dom.js";
import { number, rate } from "./format.js";
import { field, offer, panel } from "./widgets.js";

const minute = 60_000;
const mostMoments = 1800;
const mostPoints = 300;
/** How many colours and dashes the style sheet has for egresses. */
const styles = 8;

/** @type {Moment[]} */
let moments = [];
let started = "";

const backlogs = new Chart("Messages waiting", number);
const rates = new Chart("Messages a second", rate);
const range = h("select", { onchange: draw });
offer(range, [
  ["60", "Last hour"],
  ["15", "Last 15 minutes"],
  ["2", "Last 2 minutes"],
]);

export const element = panel(
  "History",
  field("Show", range),
  h("div", { class: "charts" }, backlogs.element, rates.element),
);

/** @param {number[]} values */
const mean = (values) => values.reduce((a, b) => a + b) / values.length;

function draw() {
  const end = moments.at(-1)?.time ?? 0;
  // What came before the clock last stepped back has no place on the axis.
  const first = moments.findLastIndex(
    ({ time }, i) => time < end - Number(range.value) * minute || time > (moments[i + 1]?.time ?? end),
  );
  const shown = moments.slice(first + 1);
  const span = Math.max(minute / 2, end - (shown[0]?.time ?? end));

  // Buckets go by the clock, so that the lines do not shimmer as they slide.
  const width = Math.ceil(span / mostPoints / 2000) * 2000;
  /** @type {Moment[][]} */
  const buckets = [];
  for (const [i, moment] of shown.entries()) {
    const same = i > 0 && width > 2000 && Math.floor(moment.time / width) === Math.floor(shown[i - 1].time / width);
    if (same) buckets[buckets.length - 1].push(moment);
    else buckets.push([moment]);
  }
  const times = buckets.map((bucket) => bucket[bucket.length - 1].time);

  const egresses = (shown.at(-1)?.egress ?? []).map(({ name }) => {
    const own = buckets.map((bucket) => bucket.map(({ egress }) => egress?.find((e) => e.name === name)));
    const backlog = own.map((bucket) => Math.max(...bucket.map((e) => e?.backlog ?? 0)));
    return {
      name,
      backlog,
      rate: own.map((bucket) => mean(bucket.map((e) => e?.rate ?? 0))),
    };
  });
  const taken = { name: "In", style: 0, values: buckets.map((bucket) => mean(bucket.map((m) => m.rate))) };
  const waiting = egresses.map(({ name, backlog }, i) => ({ name, style: 1 + (i % styles), values: backlog }));
  const delivered = egresses.map(({ name, rate }, i) => ({
    name: `To ${name}`,
    style: 1 + (i % styles),
    values: rate,
  }));
  const local = buckets.map((bucket) => mean(bucket.map((m) => m.subscribers_rate ?? 0)));
  if (local.some(Boolean))
    delivered.push({ name: "To local subscribers", style: 1 + (egresses.length % styles), values: local });
  backlogs.draw(times, waiting, span);
  rates.draw(times, [taken, ...delivered], span);
}

/** @param {Status} status */
export async function refresh(status) {
  const known = status.started === started ? moments : [];
  /** @type {Moment[]} */
  const fresh = await get(`history?after=${known.at(-1)?.time ?? 0}`);
  [moments, started] = [[...known, ...fresh].slice(-mostMoments), status.started];
  if (fresh.length > 0) draw();
}
