// Maps, sets, sorted sets and lists, as tables with pages.

import { Actions } from "./actions.js";
import { pathOf, request, sendJson } from "./api.js";
import { fromJson, fromText, showName } from "./bytes.js";
import { facts, html, labelled, note, table } from "./dom.js";
import { expiry } from "./format.js";
import { byCursor, byOffset, Pager } from "./pager.js";
import { goTo, linkTo } from "./place.js";
import { families } from "./sign_in.js";
import { cell } from "./viewer.js";
import { wholeKeyControls } from "./whole_key.js";

/** @import { Child } from "./dom.js" */
/** @import { OpenKey } from "./key_view.js" */
/** @import { Item } from "./wire.d.ts" */

/** @typedef {{open: OpenKey, route: string, path: string, actions: Actions}} Collection */
/** @typedef {object} Kind How one type is shown and changed.
 * @property {string} route
 * @property {boolean} isOrderedByName Then it has cursors and prefixes, and otherwise offsets.
 * @property {string[]} columns
 * @property {(collection: Collection, item: Item, index: number) => Child[]} cells
 * @property {(collection: Collection) => Child[]} controls For a user who may write. */

/** @type {Record<string, Kind>} */
const KINDS = {
  map: {
    route: "maps",
    isOrderedByName: true,
    columns: ["Field", "Value", "Expires"],
    cells: fieldCells,
    controls: mapControls,
  },
  set: {
    route: "sets",
    isOrderedByName: true,
    columns: ["Member", "Expires", ""],
    cells: (set, item) => [cell(memberOf(item), "member"), expiry(item.expires), removeButton(set, item)],
    controls: setControls,
  },
  sorted_set: {
    route: "sorted-sets",
    isOrderedByName: false,
    columns: ["Rank", "Member", "Score", ""],
    cells: (set, item, rank) => [
      String(rank),
      cell(memberOf(item), "member"),
      String(item.score),
      removeButton(set, item),
    ],
    controls: sortedSetControls,
  },
  list: {
    route: "lists",
    isOrderedByName: false,
    columns: ["Index", "Item"],
    cells: (_, item, index) => [String(index), cell(fromJson(item.value, item.value_base64), "item")],
    controls: listControls,
  },
};

/** @param {string} type */
export const isCollection = (type) => Object.hasOwn(KINDS, type);

/** @param {OpenKey} open @param {string} type @returns {Promise<Child[]>} */
export async function collectionView(open, type) {
  const { route, isOrderedByName, columns, cells, controls } = KINDS[type];
  const path = pathOf(route, open.namespace, open.key);

  // A change of one element leaves the table on its page.
  const actions = new Actions(async () => {
    await pager.reload();
    if (document.activeElement === document.body) pager.element.focus();
  });
  const collection = { open, route, path, actions };
  const pager = new Pager(isOrderedByName ? byCursor(path, "", true) : byOffset(path), (items, offset) =>
    table(
      columns,
      items.map((item, at) => cells(collection, item, offset + at)),
    ),
  );
  pager.element.tabIndex = -1;
  await pager.reload();

  const isPartial = families().length > 0;
  const shown = [
    facts({ Type: type.replace("_", " "), Expires: expiry(open.summary.expires) }),
    isOrderedByName && promptForm("Starts with", "Filter", (prefix) => pager.restart(byCursor(path, prefix, true))),
    isPartial && note(`This token sees only the fields that begin with ${families().join(" or ")}.`),
    pager.element,
  ];
  if (!open.mayWrite) return shown;
  const keyActions = new Actions(open.changed);
  const wholeKey = !isPartial && wholeKeyControls(open, path, keyActions);
  return [...shown, ...controls(collection), actions.error, wholeKey, keyActions.error];
}

/** A form of one input that writes nothing. @param {string} label @param {string} verb @param {(text: string) => unknown} use */
function promptForm(label, verb, use) {
  const input = html("input", { autocapitalize: "off" });
  const form = html("form", { className: "row" }, labelled(label, input), html("button", {}, verb));
  form.onsubmit = (event) => {
    event.preventDefault();
    use(input.value);
  };
  return form;
}

/** @param {Item} item */
const memberOf = (item) => fromJson(item.member, item.member_base64);

const textInput = () => html("input", { required: true, autocapitalize: "off" });

/** @param {Collection} map @param {Item} item */
function fieldCells({ open }, item) {
  const field = fromJson(item.field, item.field_base64);
  const href = linkTo({ ...open, field });
  const name = html("a", { href }, html("code", {}, showName(field)));
  if (item.siblings) return [name, html("a", { href, className: "warn" }, `${item.siblings.length} siblings`), ""];
  return [name, cell(fromJson(item.value, item.value_base64), showName(field)), expiry(item.expires)];
}

/** @param {Collection} set @param {Item} item */
function removeButton({ open, route, actions }, item) {
  const member = memberOf(item);
  // With the context, an add that came after this page was read survives.
  const headers = new Headers(item.context ? { "Ringkv-Context": item.context } : {});
  const remove = () => request(pathOf(route, open.namespace, open.key, member), { method: "DELETE", headers });
  return open.mayWrite && actions.button("Remove", remove, `Remove ${showName(member)}?`);
}

/** @param {Collection} map */
function mapControls({ open }) {
  return [promptForm("Field", "Open or add", (name) => name && goTo({ ...open, field: fromText(name) }))];
}

/** @param {Collection} set */
function setControls({ path, actions }) {
  const member = textInput();
  return [actions.form("Add", () => sendJson("PATCH", path, { add: [member.value] }), labelled("Member", member))];
}

/** @param {Collection} set */
function sortedSetControls({ open, route, actions }) {
  const member = textInput();
  const score = textInput();
  // The node parses a score that is sent as text, which also covers `inf`.
  const put = () =>
    sendJson("PUT", pathOf(route, open.namespace, open.key, fromText(member.value)), { score: score.value });
  return [actions.form("Set score", put, labelled("Member", member), labelled("Score", score))];
}

/** @param {Collection} list */
function listControls({ path, actions }) {
  const item = textInput();
  const push = async () => {
    await sendJson("POST", path, { push: [item.value] });
    // Otherwise a second click would push it again.
    item.value = "";
  };
  return [
    actions.form("Push at the back", push, labelled("Item", item)),
    note("HTTP changes a list only at its ends. For an item in between, use LSET or LREM of the Redis protocol."),
  ];
}
