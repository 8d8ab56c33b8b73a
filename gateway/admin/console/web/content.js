// A message's key, headers and payload, whatever bytes they hold.

/** @import { Child, Content } from "../types.js" */
import { h } from "./dom.js";
import { bytes } from "./format.js";
import { facts, note } from "./widgets.js";

/** The most of a payload that is put in the page. */
const shownBytes = 48 << 10;

/**
 * Gives bytes as text if they are UTF-8, and otherwise in hexadecimal.
 * @param {string} base64
 * @param {number} size of the whole, of which base64 may be only the start
 */
function decode(base64, size = 0) {
  const start = base64.slice(0, (shownBytes / 3) * 4);
  const data = Uint8Array.from(atob(start), (c) => c.charCodeAt(0));
  const cut = start.length < base64.length || data.length < size;
  try {
    const text = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(data, { stream: cut });
    return { text, cut, binary: false, size: data.length };
  } catch {
    const text = Array.from(data, (byte) => byte.toString(16).padStart(2, "0")).join(" ");
    return { text, cut, binary: true, size: data.length };
  }
}

/**
 * The start of some bytes, for one line.
 * @param {string} base64
 * @param {number} length
 */
export function preview(base64 = "", length = 160) {
  const { text, binary } = decode(base64, base64.length > length ? Number.POSITIVE_INFINITY : 0);
  return `${binary ? "hex " : ""}${text.slice(0, length)}${text.length > length ? "…" : ""}`;
}

/**
 * Lists the facts that are known of a message, and then what it carries.
 * @param {[label: string, value: string | undefined][]} known
 * @param {Content} message
 * @returns {Child}
 */
export function content(known, message) {
  const payload = decode(message.payload ?? "", message.size);
  /** @type {[string, string | undefined][]} */
  const headers = (message.headers ?? []).map(([name, value]) => ["Header", `${name}: ${value}`]);
  return [
    facts([...known, ["Key", preview(message.key, 1024)], ...headers]),
    payload.size > 0 ? h("pre", { tabindex: 0 }, payload.text) : note("The payload is empty."),
    payload.binary && note("The payload is not UTF-8, and is shown in hexadecimal."),
    payload.cut && note(`This is the first ${bytes(payload.size)} of the payload.`),
  ];
}
