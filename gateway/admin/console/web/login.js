// Asks for a token.

import { token } from "./api.js";
import { byId, h } from "./dom.js";
import { pronounce } from "./verdict.js";
import { code, field, form, note, panel } from "./widgets.js";

/** How many tokens this page has had refused. Each must get an answer that differs from the last. */
let refused = 0;

/**
 * Takes the page's place, and resolves once a token has been typed.
 * @param {string} [refusal] why the last token was not taken
 * @returns {Promise<void>}
 */
export function login(refusal) {
  const wrong = token.get() !== null;
  token.forget();
  if (wrong) refused++;
  pronounce({
    tone: wrong ? "fault" : "notice",
    headline: wrong ? `That token is wrong${refused > 1 ? ` too (${refused} tried)` : ""}` : "Sign in with a token",
  });
  const secret = h("input", {
    type: "password",
    name: "token",
    required: true,
    autocomplete: "current-password",
    pattern: "\\s*[!-~]+\\s*",
    title: "A token is ASCII, with no spaces.",
  });
  return new Promise((resolve) => {
    const submit = () => resolve(token.set(secret.value.trim()));
    const controls = form("controls", submit, field("Token", secret), h("button", { class: "primary" }, "Sign in"));
    const hint = note(
      "Or run ",
      code("sluice console"),
      " at the gateway, which prints a link that signs in. This tab keeps the token until it is closed.",
    );
    byId("page").replaceChildren(panel("Sign in", wrong && refusal !== undefined && note(refusal), controls, hint));
    secret.focus();
  });
}
