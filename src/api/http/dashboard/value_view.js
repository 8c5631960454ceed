// A plain value or a map's field: absent, one version, or siblings to resolve.

import { Actions } from "./actions.js";
import { asText, fromText, showName } from "./bytes.js";
import { button, facts, fill, html, note, row } from "./dom.js";
import { editor } from "./editor.js";
import { exactSize, expiry } from "./format.js";
import { joinLines } from "./line_ends.js";
import { draftOf, read, remove, write } from "./stored_value.js";
import { viewer } from "./viewer.js";

/** @import { Child } from "./dom.js" */
/** @import { OpenKey } from "./key_view.js" */
/** @import { Draft, StoredValue, Version } from "./stored_value.js" */

const PLAIN_TEXT = "text/plain; charset=utf-8";

/** @param {OpenKey} open @returns {Promise<Child[]>} */
export async function valueView(open) {
  const stored = await read(open);
  const actions = new Actions(open.changed);
  const view = [absentView, versionView][stored.versions.length] ?? siblingsView;
  const isCache = open.settings.storage === "memory";
  return [
    ...view(open, stored, actions),
    actions.error,
    isCache && note("This is a cache: it may evict the key at any time, and the latest write wins."),
  ];
}

/** @param {OpenKey} open @param {StoredValue} stored @param {Actions} actions @returns {Child[]} */
function absentView(open, stored, actions) {
  const text = `There is no such ${open.field ? "field" : "key"}. It was deleted, has expired, or was never written.`;
  const area = html("div", {});
  const draft = { bytes: fromText(""), contentType: PLAIN_TEXT, ttl: "" };
  area.append(button("Create it", () => edit(area, stored, actions, draft)));
  return [html("p", { className: "warn" }, text), open.mayWrite && area];
}

/** @param {OpenKey} open @param {StoredValue} stored @param {Actions} actions @returns {Child[]} */
function versionView(open, stored, actions) {
  const [version] = stored.versions;
  const area = html("div", {}, viewer(version.bytes, version.contentType, nameOf(open)));
  if (open.mayWrite) {
    const editButton = button("Edit", () => edit(area, stored, actions, draftOf(stored, version)));
    area.append(
      row(
        editButton,
        actions.button("Delete", () => remove(stored), `Delete ${nameOf(open)}?`),
      ),
    );
  }
  return [facts({ Type: open.field ? "field" : "value", ...factsOf(version) }), area];
}

/** @param {OpenKey} open @param {StoredValue} stored @param {Actions} actions @returns {Child[]} */
function siblingsView(open, stored, actions) {
  const count = stored.versions.length;
  const siblings = stored.versions.map((version) =>
    html(
      "div",
      { className: "sibling" },
      row(
        facts(factsOf(version)),
        open.mayWrite && actions.button("Keep this", () => write(stored, draftOf(stored, version))),
      ),
      viewer(version.bytes, version.contentType, nameOf(open)),
    ),
  );
  const shown = [
    html("p", { className: "warn" }, `${count} siblings: these versions were written concurrently.`),
    ...siblings,
  ];
  if (!open.mayWrite) return shown;

  const merge = mergeOf(stored);
  const area = html("div", {});
  area.append(
    row(
      merge && button("Merge as text", () => edit(area, stored, actions, merge)),
      actions.button("Delete all", () => remove(stored), `Delete all ${count} siblings of ${nameOf(open)}?`),
    ),
  );
  return [...shown, !merge && note("They are not all text, so they cannot be merged here. Keep one."), area];
}

/** Puts an editor in place of what `area` shows, until it is cancelled.
 * @param {HTMLElement} area @param {StoredValue} stored @param {Actions} actions @param {Draft} draft */
function edit(area, stored, actions, draft) {
  const before = [...area.children];
  const opener = document.activeElement;
  const cancel = () => {
    fill(area, ...before);
    fill(actions.error);
    if (opener instanceof HTMLElement) opener.focus();
  };
  const label = stored.versions.length > 1 ? "Write the merge" : "Save";
  const form = editor({ draft, label, actions, cancel, save: (edited) => write(stored, edited) });
  fill(area, form);
  /** @type {?HTMLElement} */ (form.querySelector("textarea, input"))?.focus();
}

/** All the siblings' text, for the user to edit. Null unless each is text. @param {StoredValue} stored @returns {?Draft} */
function mergeOf(stored) {
  const { versions } = stored;
  const texts = versions.map((version) => asText(version.bytes));
  if (!texts.every((text) => text !== null)) return null;

  const types = new Set(versions.map((version) => version.contentType));
  // The merge lives as long as the sibling that lives longest.
  const ends = versions.map(({ expires }) => (expires ? Date.parse(expires) : Number.POSITIVE_INFINITY));
  const { ttl, contentType } = draftOf(stored, versions[ends.indexOf(Math.max(...ends))]);
  return { bytes: fromText(joinLines(texts)), contentType: types.size === 1 ? contentType : PLAIN_TEXT, ttl };
}

/** @param {OpenKey} open */
const nameOf = ({ key, field }) => showName(field ?? key);

/** @param {Version} version */
function factsOf({ bytes, contentType, expires }) {
  return { "Content type": contentType, Size: exactSize(bytes.length), Expires: expiry(expires) };
}
