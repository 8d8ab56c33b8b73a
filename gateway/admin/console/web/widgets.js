// The pieces that several pages are made of.

/** @import { Child, Tone } from "../types.js" */
import { h, show, svg } from "./dom.js";

const ring = "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18";

/** @type {Record<Tone, string>} */
const shapes = {
  good: `${ring}M8 12.4l2.8 2.8L16 9.6`,
  idle: `${ring}M8.5 12h7`,
  notice: `${ring}M12 11.5V16m0-8v.1`,
  warning: "M12 3.5l9.5 16.5h-19zM12 10v4m0 3v.1",
  fault: "M8.3 3h7.4L21 8.3v7.4L15.7 21H8.3L3 15.7V8.3zM9 9l6 6m0-6l-6 6",
};

/** @param {Tone} tone */
export function icon(tone) {
  const attributes = { class: `icon ${tone}`, viewBox: "0 0 24 24", "aria-hidden": "true" };
  return svg("svg", attributes, svg("path", { d: shapes[tone] }));
}

/**
 * @param {Tone} tone
 * @param {string} text
 */
export const state = (tone, text) => h("span", { class: `state ${tone}` }, icon(tone), text);

/**
 * What someone else wrote: a topic, a name, a reason.
 * @param {string | undefined} text
 */
export const code = (text) => (text ? h("code", {}, text) : h("span", { class: "muted blank" }, "–"));

/** @param {string} client */
export const storyAddress = (client) => `#devices?${new URLSearchParams({ client })}`;

/** @param {string} egress */
export const deadAddress = (egress) => `#dead?${new URLSearchParams({ egress })}`;

/** @param {string | undefined} client */
export const storyLink = (client) => (client ? h("a", { href: storyAddress(client) }, code(client)) : code(client));

/**
 * Lists those that have a value.
 * @param {(string | undefined)[][]} pairs of a label and a value
 */
export function facts(pairs) {
  const rows = pairs.filter(([, value]) => value);
  return h(
    "dl",
    { class: "facts" },
    rows.map(([label, value]) => [h("dt", {}, label), h("dd", {}, code(value))]),
  );
}

/** @param {Child[]} children */
export const note = (...children) => h("p", { class: "note" }, children);

/**
 * @param {string} text
 * @param {() => unknown} onclick
 * @param {string} [of] what it acts on, for those who cannot see its row
 * @param {string} [kind]
 */
export function button(text, onclick, of, kind) {
  return h("button", { type: "button", class: kind, "aria-label": of && `${text} ${of}`, onclick }, text);
}

/**
 * @param {string} label
 * @param {HTMLElement} control
 */
export const field = (label, control) => h("label", { class: "field" }, h("span", {}, label), control);

/**
 * An input for names and topics, which a phone must not correct.
 * @param {import("./dom.js").Attributes} attributes
 */
export function input(attributes) {
  return h("input", { autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });
}

/**
 * Puts what a link has asked for in a field, and takes it out of the address so that the field can be changed.
 * @param {HTMLInputElement | HTMLSelectElement} control
 * @param {string} parameter
 */
export function fillFromAddress(control, parameter) {
  const [page, query] = location.hash.split("?");
  const linked = new URLSearchParams(query).get(parameter);
  if (!linked) return;
  control.value = linked;
  history.replaceState(null, "", page);
}

/**
 * @param {string} kind
 * @param {() => unknown} submit
 * @param {Child[]} children
 */
export function form(kind, submit, ...children) {
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    submit();
  };
  return h("form", { class: kind, onsubmit }, children);
}

/**
 * @param {string} title
 * @param {Child[]} children
 */
export function panel(title, ...children) {
  return h("section", { class: "panel", "data-key": title, "aria-label": title }, h("h2", {}, title), children);
}

/**
 * A table whose rows become cards on a phone. A heading that starts with # is of numbers.
 * @param {string[]} headings
 * @param {[key: string | number, ...cells: Child[]][]} rows
 */
export function table(headings, rows) {
  const columns = headings.map((text) => ({ label: text.replace("#", ""), kind: text[0] === "#" && "number" }));
  const cell = (/** @type {Child} */ content, /** @type {number} */ i) =>
    h("td", { class: columns[i].kind, "data-label": columns[i].label }, h("div", {}, content));
  const head = columns.map(({ label, kind }) => h("th", { scope: "col", class: kind }, h("span", {}, label)));
  const body = rows.map(([key, ...cells]) => h("tr", { "data-key": key }, cells.map(cell)));
  return h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
}

/**
 * Gives a select these options, and keeps its choice if that is among them.
 * @param {HTMLSelectElement} select
 * @param {[value: string, label: string][]} options
 */
export function offer(select, options) {
  show(
    select,
    options.map(([value, label]) => h("option", { value, "data-key": value }, label)),
  );
}
