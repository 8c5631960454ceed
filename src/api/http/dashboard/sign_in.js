// Signing in and out, and what the token may do. The node checks that too: this only hides what would fail.

import { explain, getJson, token } from "./api.js";
import { byId, inputById, setText } from "./dom.js";

/** @import { Token } from "./wire.d.ts" */

const LEVELS = ["read", "write", "admin"];

/** The token that limits the user, or null if nothing does. @type {?Token} */
let limits = null;

/** @param {Token["access"]} access @param {string} [namespace] Without one, it asks about all of them. */
export function may(access, namespace) {
  if (!limits) return true;
  const isInScope = limits.namespaces.length === 0 || limits.namespaces.includes(namespace ?? "");
  return isInScope && LEVELS.indexOf(limits.access) >= LEVELS.indexOf(access);
}

/** What the fields that the user may see begin with. None limits nothing. */
export const families = () => limits?.families ?? [];

/** @param {Token} token */
function describe({ name, access, namespaces, prefix }) {
  const keys = prefix ? `, keys that begin with ${prefix}` : "";
  const fields = families().length > 0 ? `, fields that begin with ${families().join(" or ")}` : "";
  return `${name}: ${access} access to ${namespaces.join(", ") || "all namespaces"}${keys}${fields}`;
}

/** Asks the node about the token, and throws if it is not accepted. */
export async function learnRights() {
  limits = (await getJson("access", { timeoutMs: 5000 })).token;
  setText(byId("identity"), limits ? describe(limits) : "");
  byId("sign-out").hidden = !token.get();
  byId("sign-in").hidden = true;
}

/** Drops a token that the node has refused, and asks for another. @param {unknown} refusal */
export function askForToken(refusal) {
  setText(byId("sign-in-error"), token.get() ? explain(refusal) : "");
  token.forget();
  setText(byId("identity"), "");
  byId("sign-out").hidden = true;
  byId("sign-in").hidden = false;
  byId("token").focus();
}

/** @param {() => void} onToken Called once the user has entered one. */
export function startSignIn(onToken) {
  byId("sign-in").onsubmit = (event) => {
    event.preventDefault();
    const text = inputById("token").value.trim();
    // No request could be sent with such a header, not even the one that finds the token wrong.
    if (!/^[ -~]+$/.test(text)) {
      setText(byId("sign-in-error"), "A token has only ASCII characters. Remove any curly quotes around it.");
      return;
    }
    token.set(text);
    inputById("token").value = "";
    setText(byId("sign-in-error"), "");
    onToken();
  };
  byId("sign-out").onclick = () => {
    token.forget();
    // A new page holds nothing that the token has read.
    location.reload();
  };
}
