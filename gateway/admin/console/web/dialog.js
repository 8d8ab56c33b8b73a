// What the console asks and tells: dialogs, and the line that says how an action went.

/** @import { Child } from "../types.js" */
import { explain } from "./api.js";
import { byId, h, show } from "./dom.js";
import { state } from "./widgets.js";

let fading = 0;

/** @type {Set<string>} the attempts that are under way, by what each would say if it failed */
const underWay = new Set();

/** Cancels the dialog, if one is open. */
export function dismiss() {
  for (const box of document.querySelectorAll("dialog")) box.close();
}

// The second click of a double click would land on whatever the first has put under the
// pointer: a dialog's button, or the next row's. Only turning pages is done at that pace.
addEventListener(
  "click",
  (event) => {
    const target = /** @type {Element} */ (event.target);
    if (event.detail < 2 || !target.closest("button") || target.closest(".pager")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

/**
 * Resolves to whether the action was chosen. The browser holds the focus inside, closes
 * it on Escape, and gives the focus back.
 * @param {string} title
 * @param {Child} body
 * @param {string} [action] something that cannot be undone
 * @returns {Promise<boolean>}
 */
export function dialog(title, body, action) {
  const choices = h(
    "form",
    { method: "dialog", class: "actions" },
    h("button", { autofocus: true }, action ? "Cancel" : "Close"),
    action && h("button", { value: "yes", class: "danger" }, action),
  );
  const box = h("dialog", { "aria-label": title }, h("h2", {}, title), body, choices);
  dismiss();
  document.body.append(box);
  box.showModal();
  return new Promise((resolve) => {
    box.onclose = () => {
      box.remove();
      resolve(box.returnValue === "yes");
    };
  });
}

/**
 * Does something at the operator's word. A success is told in passing, and a failure
 * stays until it has been read. The same is not begun again while it is under way.
 * @param {string} failure
 * @param {() => Promise<string | undefined>} action gives what to say
 */
export async function attempt(failure, action) {
  if (underWay.has(failure)) return;
  underWay.add(failure);
  try {
    const done = await action();
    if (!done) return;
    show(byId("toast"), state("good", done));
    clearTimeout(fading);
    fading = setTimeout(() => show(byId("toast")), 6000);
  } catch (error) {
    await dialog(failure, h("pre", { tabindex: 0 }, explain(error)));
  } finally {
    underWay.delete(failure);
  }
}
