// Calls to the admin API. Paths are relative, so the console works behind a proxy's prefix.

const tokenKey = "sluice-admin-token";
const patience = 8000;

/** How far the gateway's clock is ahead of the browser's, in milliseconds. */
let skew = 0;

/** The site that the hub is to pass every call on to, if the address names one. */
export const site = /^[\w.-]+$/.exec(new URLSearchParams(location.search).get("site") ?? "")?.[0];

/** The gateway answered, and said no. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} detail
   */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** The gateway did not answer. */
class Silence extends Error {}

/** @returns {never} */
function silence() {
  throw new Silence();
}

/** The token lasts as long as the tab. */
export const token = {
  get: () => sessionStorage.getItem(tokenKey),
  set: (/** @type {string} */ value) => sessionStorage.setItem(tokenKey, value),
  forget: () => sessionStorage.removeItem(tokenKey),
};

/**
 * Seconds since a time that the gateway gave, by the gateway's clock.
 * @param {string} time
 */
export const age = (time) => Math.max(0, -until(time));

/**
 * Seconds until such a time, or less than none if it has passed.
 * @param {string} time
 */
export const until = (time) => (Date.parse(time) - Date.now() - skew) / 1000;

/**
 * @param {string} method
 * @param {string} path
 * @param {RequestInit} options
 */
async function request(method, path, options) {
  const headers = new Headers(token.get() ? { Authorization: `Bearer ${token.get()}` } : {});
  if (site) headers.set("Sluice-Site", site);
  const response = await fetch(`api/v1/${path}`, { ...options, method, headers }).catch(silence);
  // The header has whole seconds, so small differences say nothing.
  const ahead = Date.parse(response.headers.get("Date") ?? "") - Date.now();
  skew = Math.abs(ahead) > 3000 ? ahead : 0;
  if (response.ok) return response;
  if (response.headers.get("Content-Type") !== "application/problem+json") silence(); // a proxy's answer
  throw new Refusal(response.status, (await response.json()).detail);
}

/**
 * @param {string} path
 * @returns {Promise<any>}
 */
export async function get(path) {
  return (await request("GET", path, { signal: AbortSignal.timeout(patience) })).json().catch(silence);
}

/**
 * A change is given as long as it takes.
 * @param {"POST" | "DELETE"} method
 * @param {string} path
 * @param {unknown} [body]
 * @returns {Promise<any>}
 */
export async function send(method, path, body) {
  return (await request(method, path, { body: JSON.stringify(body) })).json();
}

/**
 * Posts, and hands over the answer's lines of JSON as they come.
 * @param {string} path
 * @param {AbortSignal} signal
 * @param {(lines: any[]) => void} take
 */
export async function stream(path, signal, take) {
  const reader = (await request("POST", path, { signal })).body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader?.read(); read && !read.done; read = await reader?.read()) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop() ?? "";
    take(lines.map((line) => JSON.parse(line)));
  }
}

/**
 * Lets a refresh fail, since the next status says why. Any other error is the console's own.
 * @param {unknown} error
 */
export function shrug(error) {
  if (!(error instanceof Silence || error instanceof Refusal)) reportError(error);
}

/**
 * Says why a call failed.
 * @param {unknown} error
 */
export function explain(error) {
  return error instanceof Refusal ? error.message : "the gateway cannot be reached";
}
