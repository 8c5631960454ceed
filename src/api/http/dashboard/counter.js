// A counter. Its 64 bits do not fit a JavaScript number, so it stays text on the way in and out.

import { Actions } from "./actions.js";
import { pathOf, request } from "./api.js";
import { facts, html, labelled } from "./dom.js";
import { expiry } from "./format.js";
import { wholeKeyControls } from "./whole_key.js";

/** @import { Child } from "./dom.js" */
/** @import { OpenKey } from "./key_view.js" */

/** @param {OpenKey} open @returns {Promise<Child[]>} */
export async function counterView(open) {
  const path = pathOf("counters", open.namespace, open.key);
  const answer = await (await request(path)).text();
  const value = answer.match(/"value":\s*(-?\d+)/)?.[1];
  if (value === undefined) throw new Error("the counter has just been deleted");

  const shown = [
    facts({ Type: "counter", Expires: expiry(open.summary.expires) }),
    html("p", { className: "counter" }, value),
  ];
  if (!open.mayWrite) return shown;

  const actions = new Actions(open.changed);
  const by = html("input", { required: true, pattern: "-?[0-9]+", title: "A whole number, such as 5 or -1" });
  const add = () => request(path, { method: "POST", body: `{"by": ${BigInt(by.value)}}` });
  return [
    ...shown,
    actions.form("Add", add, labelled("Amount", by)),
    wholeKeyControls(open, path, actions),
    actions.error,
  ];
}
