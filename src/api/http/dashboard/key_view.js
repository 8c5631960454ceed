// The key that is open. It finds out the key's type, and leaves the content to that type's view.

import { explain, getJson, pathOf } from "./api.js";
import { showName } from "./bytes.js";
import { collectionView, isCollection } from "./collections.js";
import { counterView } from "./counter.js";
import { button, byId, facts, fill, html, note, row } from "./dom.js";
import { mayDropDraft } from "./drafts.js";
import { expiry } from "./format.js";
import { refreshKeyList } from "./key_list.js";
import { linkTo } from "./place.js";
import { replicasView } from "./replicas.js";
import { may } from "./sign_in.js";
import { valueView } from "./value_view.js";

/** @import { Child } from "./dom.js" */
/** @import { KeyPlace, Place } from "./place.js" */
/** @import { Namespace, Summary } from "./wire.d.ts" */

/** What each type's view is given. `changed` reads the key again after a write.
 * @typedef {KeyPlace & {settings: Namespace, summary: Summary, mayWrite: boolean, changed: () => Promise<void>}} OpenKey */

/** Counts the keys that were chosen, so that a slow one cannot replace a later one. */
let turns = 0;

/** @param {Place} place @param {string} message Confirms a write. */
export async function showKey({ namespace, key, field }, message = "") {
  const turn = ++turns;
  byId("keys-view").classList.toggle("has-key", key !== undefined);
  if (!key) {
    fill(
      byId("detail"),
      note("Choose a key, or type a name and press Open. A name that is not there yet can be created."),
    );
    return;
  }

  const place = { namespace, key, field };
  const title = heading(place);
  const content = html("div", { ariaBusy: "true" }, note("Loading…"));
  const back = html("a", { className: "back", href: linkTo({ namespace }) }, `← Keys of ${namespace}`);
  const confirmation = html("span", { className: "good", role: "status" }, message);
  fill(
    byId("detail"),
    back,
    row(
      title,
      confirmation,
      button("Reload", () => mayDropDraft() && showKey(place)),
    ),
    content,
  );
  title.focus();

  const changed = async () => {
    refreshKeyList();
    if (turn === turns) await showKey(place, "Done.");
  };
  // If another key has been chosen meanwhile, `content` is no longer in the page.
  try {
    fill(content, ...(await load(place, changed)));
  } catch (error) {
    fill(content, html("p", { className: "bad", role: "alert" }, explain(error)));
  }
  content.ariaBusy = null;
}

/** @param {KeyPlace} place */
function heading({ namespace, key, field }) {
  const keyLink = html("a", { href: linkTo({ namespace, key }) }, showName(key));
  return html("h2", { tabIndex: -1 }, ...(field ? [keyLink, " / ", showName(field)] : [showName(key)]));
}

/** @param {KeyPlace} place @param {() => Promise<void>} changed @returns {Promise<Child[]>} */
async function load(place, changed) {
  const { namespace, key } = place;
  // The replicas are looked at first, since a read repairs them.
  const [settings, replicas] = await Promise.all([getJson(pathOf("namespaces", namespace)), replicasView(place)]);
  const summary = await getJson(pathOf("keys", namespace, key));
  const mayWrite = may("write", namespace);
  const content = await contentOf({ ...place, settings, summary, mayWrite, changed });
  return [...content, !mayWrite && note("This token may only read."), replicas];
}

/** @param {OpenKey} open @returns {Child[] | Promise<Child[]>} */
function contentOf(open) {
  const { type, expires } = open.summary;
  if (open.field || type === null || type === "value") return valueView(open);
  if (type === "counter") return counterView(open);
  if (isCollection(type)) return collectionView(open, type);

  const reason =
    type === "stream"
      ? "Only the Redis protocol has commands for a stream. Read it with XRANGE, and delete it with DEL."
      : "This type is from a newer release. Open the dashboard of a node that has been upgraded.";
  return [facts({ Type: type, Expires: expiry(expires) }), note(reason)];
}
