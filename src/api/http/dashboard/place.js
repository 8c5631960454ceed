// What the page shows is in the URL's fragment, so it can be linked to: `#/keys/NAMESPACE/KEY/FIELD`.

import { asText, fromText, percentDecode, percentEncode } from "./bytes.js";

/** @import { Bytes } from "./bytes.js" */
/** @typedef {{namespace: string, key?: Bytes, field?: Bytes}} Place `namespace` is empty if none is chosen. */
/** @typedef {Place & {key: Bytes}} KeyPlace */

/** Null for the view of the cluster. @returns {?Place} */
export function currentPlace() {
  const [, view, namespace = "", key, field] = location.hash.split("/");
  if (view !== "keys") return null;
  return {
    namespace: asText(percentDecode(namespace)) ?? "",
    key: key ? percentDecode(key) : undefined,
    field: field === undefined ? undefined : percentDecode(field),
  };
}

/** @param {Place} place */
export function linkTo({ namespace, key, field }) {
  const names = [fromText(namespace), key, field].filter((name) => name !== undefined);
  return `#/keys/${names.map(percentEncode).join("/")}`;
}

/** Shows the place, and reads it again if it is shown already. @param {Place} place */
export function goTo(place) {
  if (location.hash === linkTo(place)) dispatchEvent(new HashChangeEvent("hashchange"));
  else location.hash = linkTo(place);
}
