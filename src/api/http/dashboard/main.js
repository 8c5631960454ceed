// The dashboard's entry point: it polls the node, and shows the view that the URL names.
//
// The view of the cluster is cluster.js, with nodes, ring, traffic and rankings. The browser of keys is
// namespaces.js, key_list.js, queries.js and key_view.js, which hands each type to value_view, collections or counter.

import { getJson, hasCode } from "./api.js";
import { showCluster, showStale } from "./cluster.js";
import { byId, fill } from "./dom.js";
import { hasDraft, mayDropDraft, startGuardingDrafts } from "./drafts.js";
import { showKeyList, startKeyList } from "./key_list.js";
import { showKey } from "./key_view.js";
import { chooseNamespace, refreshNamespaces, startNamespaces } from "./namespaces.js";
import { currentPlace } from "./place.js";
import { showQueries, startQueries } from "./queries.js";
import { askForToken, learnRights, startSignIn } from "./sign_in.js";

const POLL_PAUSE_MS = 1000;
/** A node that takes longer counts as not answering. */
const POLL_TIMEOUT_MS = 5000;

let isAdmitted = false;
/** False while the page waits for a token. */
let isPolling = false;

async function poll() {
  isPolling = true;
  try {
    if (!isAdmitted) await admit();
    const options = { timeoutMs: POLL_TIMEOUT_MS };
    await showCluster(await getJson("cluster", options), options);
    // A node that is no member has a status, which says why, but no namespaces.
    await refreshNamespaces(options).catch(() => {});
  } catch (error) {
    showStale(error);
    if (hasCode(error, "unauthorized")) {
      isAdmitted = false;
      isPolling = false;
      askForToken(error);
      return;
    }
  }
  setTimeout(poll, POLL_PAUSE_MS);
}

async function admit() {
  await learnRights();
  await refreshNamespaces({ timeoutMs: POLL_TIMEOUT_MS }).catch(() => {});
  isAdmitted = true;
  // Whoever had to sign in again while editing keeps the text.
  if (!hasDraft()) showPlace();
}

function showPlace() {
  if (!isAdmitted) return;
  const place = currentPlace();
  byId("cluster-view").hidden = place !== null;
  byId("keys-view").hidden = place === null;
  byId("cluster-link").ariaCurrent = place ? null : "page";
  byId("keys-link").ariaCurrent = place ? "page" : null;
  if (!place) {
    fill(byId("detail"));
    return;
  }

  const namespace = chooseNamespace(place.namespace);
  showKeyList({ ...place, namespace });
  showQueries(namespace);
  showKey({ ...place, namespace });
}

startSignIn(() => isPolling || poll());
startNamespaces();
startKeyList();
startQueries();
startGuardingDrafts();
addEventListener("hashchange", ({ oldURL }) => {
  if (mayDropDraft()) showPlace();
  else if (oldURL) history.replaceState(null, "", oldURL);
});
poll();
