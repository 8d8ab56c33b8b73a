// Asks the gateway for its status every second, and shows the page that the address names.

/** @import { Page, Status } from "../types.js" */
import { age, get, Refusal, send, shrug, site, token } from "./api.js";
import { clients } from "./clients.js";
import { dead } from "./dead.js";
import { devices } from "./devices.js";
import { attempt, dialog, dismiss } from "./dialog.js";
import { byId, h, show, visible } from "./dom.js";
import { compact, duration, total } from "./format.js";
import { login } from "./login.js";
import { overview } from "./overview.js";
import { rules } from "./rules.js";
import { sessions } from "./sessions.js";
import { sites } from "./sites.js";
import { tap } from "./tap.js";
import { judge, judgeSilence, pronounce } from "./verdict.js";
import { button } from "./widgets.js";

const refreshEvery = 1000;

/** @type {Map<string, Page>} */
const pages = new Map(Object.entries({ overview, devices, clients, sessions, sites, tap, rules, dead }));

let page = overview;
let heard = 0;
let started = false;
let wantsLogin = false;
/** Ends the wait for the next refresh. */
let wake = () => {};

function turn() {
  const linked = /^#token=([\w.-]+)$/.exec(location.hash)?.[1];
  if (linked) {
    token.set(linked);
    history.replaceState(null, "", location.pathname); // so that a copied address signs nobody in
    if (started) location.reload();
  }
  started = true;
  dismiss();
  page.leave?.();
  page = pages.get(location.hash.slice(1).split("?")[0]) ?? overview;
  wake();
}

function signIn() {
  wantsLogin = true;
  wake();
}

/** @param {string} [refusal] why the last token was not taken */
async function askForToken(refusal) {
  wantsLogin = false;
  page.leave?.();
  show(byId("nav"));
  byId("reload").hidden = true;
  byId("page").className = "";
  await login(refusal);
}

function signOut() {
  token.forget();
  location.reload();
}

/** At a site that is reached through its hub, links to the hub's own console. */
function wayBack() {
  return site !== undefined && h("a", { href: `${location.pathname}#sites`, "data-key": "hub" }, "All sites");
}

/** @param {Status} status */
function frame(status) {
  const hub = Object.values(status.ingress).some((ingress) => ingress.type === "link" && ingress.listen);
  const letters = total(status.egress, (e) => e.dead);
  const links = [...pages].map(([name, one]) => {
    const badge = one === dead && letters > 0 && h("span", { class: "badge" }, compact(letters));
    const attributes = { href: `#${name}`, "data-key": name, "aria-current": one === page && "page" };
    return (one !== sites || hub) && h("a", attributes, one.title, badge);
  });
  show(byId("nav"), wayBack(), links);
  show(byId("site"), status.site);
  const about = `Sluice ${status.version}, up ${duration(age(status.started))}`;
  const signedIn = token.get() !== null;
  show(
    byId("about"),
    about,
    button(signedIn ? "Sign out" : "Sign in", signedIn ? signOut : signIn, undefined, "small"),
  );
  byId("reload").hidden = false;
  if (page.element.isConnected) return;
  byId("page").replaceChildren(page.element);
  if (document.activeElement === document.body && heard) page.element.focus({ preventScroll: true });
}

/** @param {import("./verdict.js").Verdict} verdict */
function announce(verdict) {
  pronounce(verdict);
  document.title = visible([verdict.headline, byId("site").textContent, "Sluice"].filter(Boolean).join(" · "));
}

async function refresh() {
  if (wantsLogin) await askForToken();
  /** @type {Status} */
  let status;
  try {
    status = await get("status");
  } catch (error) {
    if (error instanceof Refusal && error.status === 401) {
      await askForToken(error.message);
      return refresh();
    }
    if (!heard) show(byId("nav"), wayBack());
    byId("page").className = "stale";
    return announce(judgeSilence(error, heard));
  }
  frame(status);
  announce(judge(status));
  [heard, byId("page").className] = [Date.now(), ""];
  await page.refresh(status);
}

function reloadConfig() {
  return attempt("The config was not reloaded, and nothing has changed", async () => {
    /** @type {{changes?: string[], warnings?: string[]}} */
    const { changes, warnings } = await send("POST", "reload");
    const lines = [...(changes ?? []), ...(warnings ?? [])];
    if (lines.length === 0) return "Reloaded the config. Nothing in it had changed.";
    await dialog("Reloaded the config", h("pre", { tabindex: 0 }, lines.join("\n")));
    return undefined;
  });
}

byId("reload").onclick = reloadConfig;
addEventListener("hashchange", turn);
document.addEventListener("visibilitychange", () => wake());
turn();
for (;;) {
  const woken = new Promise((resolve) => {
    wake = () => resolve(undefined);
  });
  await refresh().catch(shrug);
  setTimeout(wake, document.hidden ? 10 * refreshEvery : refreshEvery);
  await woken;
}
