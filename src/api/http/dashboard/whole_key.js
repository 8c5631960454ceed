// What counters and collections have in common: an expiry and a delete for the whole key.

import { request, sendJson } from "./api.js";
import { showName } from "./bytes.js";
import { html, labelled } from "./dom.js";

/** @import { Actions } from "./actions.js" */
/** @import { OpenKey } from "./key_view.js" */

/** @param {OpenKey} open @param {string} path @param {Actions} actions */
export function wholeKeyControls({ key }, path, actions) {
  const ttl = html("input", { required: true, autocapitalize: "off" });
  const setExpiry = () => sendJson("PATCH", path, { ttl: ttl.value.trim() });
  const form = actions.form("Set expiry", setExpiry, labelled("Expiry: 30m, a date or none", ttl));
  // The API has no condition for this delete.
  const question = `Delete all of ${showName(key)}, with whatever was added since it was shown?`;
  form.append(actions.button("Delete", () => request(path, { method: "DELETE" }), question));
  return form;
}
