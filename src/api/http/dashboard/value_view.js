// A plain value or a map's field: absent, one version, or siblings to resolve.

import { Actions } from "./actions.js";
import { asText, fromText, showName } from "./bytes.js";
import { button, facts, fill, html, note, row } from "./dom.js";
import { mayDropDraft } from "./drafts.js";
import { editor } from "./editor.js";
import { exactSize, expiry } from "./format.js";
import { joinLines } from "./line_ends.js";
import { draftOf, read, remove, ttlOf, write } from "./stored_value.js";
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
  const area = html("div", {}, contentOf(open, version));
  if (open.mayWrite) {
    const editButton = button("Edit", () => edit(area, stored, actions, draftOf(stored, version)));
    area.append(
      row(
        !version.largeSize && editButton,
        actions.button("Delete", () => remove(stored), `Delete ${nameOf(open)}${andHistory(open)}?`),
      ),
    );
  }
  return [facts({ Type: open.field ? "field" : "value", ...factsOf(version) }), area];
}

/** @param {OpenKey} open @param {StoredValue} stored @param {Actions} actions @returns {Child[]} */
function siblingsView(open, stored, actions) {
  const count = stored.versions.length;
  /** @param {Version} version */
  const keep = async (version) => {
    if (!mayDropDraft()) throw new Error("nothing was written");
    await write(stored, draftOf(stored, version), [version]);
  };
  const siblings = stored.versions.map((version) =>
    html(
      "div",
      { className: "sibling" },
      row(
        facts(factsOf(version)),
        open.mayWrite && !version.largeSize && actions.button("Keep this", () => keep(version)),
      ),
      contentOf(open, version),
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
      actions.button(
        "Delete all",
        () => remove(stored),
        `Delete all ${count} siblings of ${nameOf(open)}${andHistory(open)}?`,
      ),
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
  const save = (/** @type {Draft} */ edited) => write(stored, edited, stored.versions);
  const form = editor({ draft, label, expiryHint: expiryHintOf(stored, draft), actions, cancel, save });
  fill(area, form);
  /** @type {?HTMLElement} */ (form.querySelector("textarea, input"))?.focus();
}

/** A read does not tell where a field's expiry comes from, so a save cannot keep that.
 * @param {StoredValue} stored @param {Draft} draft */
function expiryHintOf({ open, versions }, { ttl }) {
  if (!open.field || versions.length === 0) return "";
  if (ttl === "none" && open.summary.expires)
    return "The field ends with its map. A save drops any later expiry of its own.";
  if (ttl === "none" || !open.settings.ttl) return "";
  return "A save makes this date the field's own, which an expiry of the map does not replace. Clear it for the default.";
}

/** All the siblings' text, for the user to edit. Null unless each is text. @param {StoredValue} stored @returns {?Draft} */
function mergeOf(stored) {
  const { versions } = stored;
  const texts = versions.map((version) => (version.largeSize ? null : asText(version.bytes)));
  if (!texts.every((text) => text !== null)) return null;

  const types = new Set(versions.map((version) => version.contentType));
  const contentType = types.size === 1 ? versions[0].contentType : PLAIN_TEXT;
  return { bytes: fromText(joinLines(texts)), contentType, ttl: ttlOf(stored.open, versions) };
}

/** @param {OpenKey} open @param {Version} version */
function contentOf(open, { bytes, largeSize, contentType }) {
  if (largeSize) return note("It is too large to show or write here. Use the command line.");
  return viewer(bytes, contentType, nameOf(open));
}

/** @param {OpenKey} open */
const nameOf = ({ key, field }) => showName(field ?? key);

/** @param {OpenKey} open */
const andHistory = ({ settings }) => (settings.history ? ", and its history of earlier versions" : "");

/** @param {Version} version */
function factsOf({ bytes, largeSize, contentType, expires }) {
  return { "Content type": contentType, Size: exactSize(largeSize ?? bytes.length), Expires: expiry(expires) };
}
