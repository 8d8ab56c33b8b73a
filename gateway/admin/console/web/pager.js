// The way through a list that the API gives a page at a time.

/** @import { Child } from "../types.js" */
import { shrug } from "./api.js";
import { h, show } from "./dom.js";

export class Pager {
  /** @type {string[]} what each page so far came after */
  #trail = [];
  #load;

  /** The page, with buttons above and below it. */
  element = h("div");

  /** @param {() => Promise<void>} load asks for the page that follows `after`, and shows it */
  constructor(load) {
    this.#load = load;
  }

  get after() {
    return this.#trail.at(-1) ?? "0";
  }

  reload() {
    return this.#load().catch(shrug);
  }

  /** Shows the first page. It is bound, so that it can be a handler. */
  restart = () => {
    this.#trail = [];
    this.reload();
  };

  /**
   * Shows a page that has been loaded. One that has emptied gives way to the one before it.
   * @param {(string | number)[]} keys of its rows
   * @param {boolean} more follow it, by the server's word
   * @param {Child} rows
   * @param {string} none what to say of a list with no rows
   */
  show(keys, more, rows, none) {
    if (keys.length === 0 && this.#trail.pop() !== undefined) return this.reload();
    const next = more && [...this.#trail, String(keys.at(-1))];
    const paged = more || this.#trail.length > 0;
    const content = keys.length > 0 ? rows : h("p", { class: "empty" }, none);
    return show(this.element, paged && this.#buttons("above", next), content, paged && this.#buttons("below", next));
  }

  /**
   * @param {string} place
   * @param {string[] | false} next
   */
  #buttons(place, next) {
    const turn = (/** @type {string} */ text, /** @type {string[] | false} */ trail) => {
      const onclick = async () => {
        if (!trail) return;
        this.#trail = trail;
        await this.reload();
        // A page is read from its top, where the same button is.
        /** @type {HTMLElement | null} */ (this.element.querySelector(`[data-key="${text}"]`))?.focus();
      };
      // Not `disabled`, which would drop the focus on reaching the last page.
      return h("button", { type: "button", "data-key": text, "aria-disabled": String(!trail), onclick }, text);
    };
    return h(
      "div",
      { class: "pager", "data-key": place },
      turn("Previous", this.#trail.length > 0 && this.#trail.slice(0, -1)),
      `Page ${this.#trail.length + 1}`,
      turn("Next", next),
    );
  }
}
