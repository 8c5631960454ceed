// The list of a namespace's keys, and the form that filters it or opens a key by name.

import { pathOf } from "./api.js";
import { fromJson, fromText, showName } from "./bytes.js";
import { byId, fill, html, inputById } from "./dom.js";
import { byCursor, byPages, Pager } from "./pager.js";
import { goTo, linkTo } from "./place.js";

/** @import { Place } from "./place.js" */
/** @import { Item } from "./wire.d.ts" */

let namespace = "";
let openLink = "";
/** @type {?Pager} */
let pager = null;

/** The list stays on its page while keys of its namespace are opened. @param {Place} place */
export function showKeyList(place) {
  openLink = linkTo({ namespace: place.namespace, key: place.key });
  for (const link of byId("keys").querySelectorAll("a")) markIfOpen(link);
  if (place.namespace === namespace && pager) return;
  if (place.namespace !== namespace) inputById("name").value = "";
  namespace = place.namespace;
  list();
}

/** For when a key may have come or gone. */
export function refreshKeyList() {
  pager?.reload();
}

/** Lists what a query finds, in place of all keys. @param {Parameters<typeof byPages>[0]} read */
export function showFound(read) {
  const listed = namespace;
  pager = new Pager(byPages(read), (items) => links(listed, items));
  fill(byId("keys"), pager.element);
  return pager.reload();
}

/** Until the next listing. @param {Element} element */
export function showInList(element) {
  fill(byId("keys"), element);
}

export function startKeyList() {
  const name = inputById("name");
  byId("search").onsubmit = (event) => {
    event.preventDefault();
    list();
  };
  byId("open").onclick = () => (name.value ? goTo({ namespace, key: fromText(name.value) }) : name.focus());
}

function list() {
  const listed = namespace;
  pager = new Pager(byCursor(pathOf("kv", listed), inputById("name").value, false), (items) => links(listed, items));
  fill(byId("keys"), pager.element);
  return pager.reload();
}

/** @param {string} namespace @param {Item[]} items */
function links(namespace, items) {
  const rows = items.map((item) => {
    const key = fromJson(item.key, item.key_base64);
    const link = html("a", { href: linkTo({ namespace, key }), title: showName(key) }, showName(key));
    markIfOpen(link);
    return html("li", {}, link, html("span", { className: "quiet" }, item.type?.replace("_", " ") ?? ""));
  });
  return html("ul", { className: "names" }, ...rows);
}

/** @param {HTMLAnchorElement} link */
function markIfOpen(link) {
  link.ariaCurrent = link.hash === openLink ? "true" : null;
}
