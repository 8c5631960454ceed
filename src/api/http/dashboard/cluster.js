// The view of the cluster. What the node has not confirmed in the last poll is dimmed, and says since when.

import { explain, getJson, hasCode } from "./api.js";
import { byId, html, setText, update } from "./dom.js";
import { showNodes } from "./nodes.js";
import { showRankings } from "./rankings.js";
import { drawRing } from "./ring.js";
import { may } from "./sign_in.js";
import { interruptTraffic, showTraffic } from "./traffic.js";

/** @import { Options } from "./api.js" */
/** @import { Insight, Status } from "./wire.d.ts" */

/** @type {?{status: Status, at: Date}} */
let last = null;

/** @param {Status} status @param {Options} options For the request for the traffic. */
export async function showCluster(status, options) {
  const at = new Date();
  const rates = await showInsight(options);
  last = { status, at };

  document.body.classList.remove("stale");
  setText(byId("trouble"), "");
  showHealth(status);
  const vantage = `as ${status.node} sees it · epoch ${status.epoch} · N=${status.replicas}`;
  setText(byId("vantage"), status.node ? vantage : "");
  byId("waiting-card").hidden = status.waiting.length === 0;
  update(
    byId("waiting"),
    status.waiting.map((line) => html("li", {}, line)),
  );
  showNodes(status, rates);
  drawRing(status, "live");
}

/** @param {unknown} error Why the poll failed. */
export function showStale(error) {
  const needsToken = hasCode(error, "unauthorized");
  document.body.classList.add("stale");
  setText(byId("trouble"), needsToken ? "" : `${explain(error)} This page keeps trying.`);
  if (!last) {
    showState(needsToken ? "signed out" : "no answer", "warn");
    return;
  }
  showState(`Stale since ${last.at.toLocaleTimeString("en-GB")}`, "bad");
  interruptTraffic();
  showNodes(last.status, null);
  drawRing(last.status, "stale");
}

/** Returns each node's requests per second. @param {Options} options @returns {Promise<Map<string, number>>} */
async function showInsight(options) {
  try {
    if (!may("read")) throw new Error("they need a token that may read all namespaces");
    /** @type {Insight} */
    const insight = await getJson("insight", options);
    byId("insight").hidden = false;
    byId("no-insight").hidden = true;
    showRankings(insight);
    return showTraffic(insight);
  } catch (error) {
    // The node has gone since it gave its status, which is then stale too.
    if (hasCode(error, "no_answer")) throw error;
    interruptTraffic();
    byId("insight").hidden = true;
    byId("no-insight").hidden = false;
    setText(byId("no-insight"), `Traffic and notable keys are not shown. ${explain(error)}`);
    return new Map();
  }
}

/** @param {Status} status */
function showHealth({ nodes, settled, waiting }) {
  const down = nodes.filter((node) => !node.alive).length;
  if (down > 0) showState(`${down} down`, "bad");
  else if (nodes.length === 0) showState("not a member", "warn");
  else if (!settled) showState("changing", "warn");
  else if (waiting.length > 0) showState("waiting", "warn");
  else showState("healthy", "good");
}

/** @param {string} text @param {"good" | "warn" | "bad"} mood */
function showState(text, mood) {
  setText(byId("state"), text);
  byId("state").className = `pill ${mood}`;
}
