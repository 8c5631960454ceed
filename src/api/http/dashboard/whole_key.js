// What counters and collections have in common: an expiry and a delete for the whole key.

import { request, sendJson } from "./api.js";
import { showName } from "./bytes.js";
import { expiryInput, toTtl } from "./expiry_input.js";

/** @import { Actions } from "./actions.js" */
/** @import { OpenKey } from "./key_view.js" */

/** @param {OpenKey} open @param {string} path @param {Actions} actions */
export function wholeKeyControls({ key }, path, actions) {
  const ttl = expiryInput({ required: true });
  const setExpiry = () => sendJson("PATCH", path, { ttl: toTtl(ttl.text()) });
  const form = actions.form("Set expiry", setExpiry, ttl.element);
  // The API has no condition for this delete.
  const question = `Delete all of ${showName(key)}, with whatever was added since it was shown?`;
  form.append(actions.button("Delete", () => request(path, { method: "DELETE" }), question));
  return form;
}
