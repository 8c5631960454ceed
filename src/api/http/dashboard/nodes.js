// The tables of members and of regions.

import { byId, html, update } from "./dom.js";
import { compact, duration, size } from "./format.js";
import { colourOf } from "./ring.js";

/** @import { Member, Region, Status } from "./wire.d.ts" */

/** @param {Status} status @param {?Map<string, number>} rates Null if the status is stale. */
export function showNodes(status, rates) {
  const rows = status.nodes.map((node, index) => {
    const swatch = html("span", { className: "swatch" });
    swatch.style.background = colourOf(index);
    return html(
      "tr",
      {},
      html("td", {}, swatch, node.name),
      html("td", {}, rates ? health(node) : pill("unknown", "quiet")),
      html("td", {}, rates ? clock(node) : "–"),
      html("td", {}, node.zone ?? "–"),
      html("td", { className: "number" }, `${(100 * node.share).toFixed(1)}%`),
      figure(node.records),
      figure(node.hints),
      figure(rates?.get(node.name) ?? null),
      transfer(node),
    );
  });
  update(byId("nodes"), rows);

  const regions = status.regions ?? [];
  byId("regions-card").hidden = regions.length === 0;
  update(
    byId("regions"),
    regions.map((region) => regionRow(region, status.nodes, rates !== null)),
  );
}

/** @param {Region} region @param {Member[]} members @param {boolean} isLive */
function regionRow({ name, nodes, alive, round_trip_seconds: trip, behind_seconds: behind }, members, isLive) {
  const names = members.filter((node) => (node.region ?? "default") === name).map((node) => node.name);
  const mood = alive === nodes ? "good" : "bad";
  return html(
    "tr",
    {},
    html("td", {}, name),
    html("td", {}, isLive ? pill(`${alive} of ${nodes} up`, mood) : pill("unknown", "quiet")),
    html("td", { className: "number" }, isLive && trip !== null ? `${(1000 * trip).toFixed(1)} ms` : "–"),
    html("td", { className: "number" }, isLive && behind !== null ? lag(behind) : "–"),
    html("td", {}, names.join(" ")),
  );
}

/** @param {number} seconds */
const lag = (seconds) => (seconds < 60 ? `${seconds.toFixed(1)} s` : duration(seconds));

/** @param {string} text @param {string} mood */
const pill = (text, mood) => html("span", { className: `pill ${mood}` }, text);

/** @param {?number} number */
const figure = (number) => html("td", { className: "number" }, number === null ? "–" : compact(number));

/** A member that answers always reports its hints. @param {Member} node */
const hasReported = (node) => node.alive && node.hints !== null;

/** @param {Member} node */
function health(node) {
  if (!node.alive) return pill("down", "bad");
  if (!hasReported(node)) return pill("no answer", "warn");
  return node.state === "active" ? pill("up", "good") : pill(node.state, "warn");
}

/** @param {Member} node */
function clock(node) {
  const offset = node.clock_offset_seconds;
  if (offset) return pill(`${duration(Math.abs(offset))} ${offset > 0 ? "ahead" : "behind"}`, "warn");
  return hasReported(node) ? "within 1 s" : "–";
}

/** @param {Member} node */
function transfer({ transfer }) {
  if (!transfer) return html("td", {}, "–");
  const { done, total, bytes } = transfer;
  return html("td", {}, html("progress", { max: total || 1, value: done }), ` ${done} of ${total}, ${size(bytes)}`);
}
