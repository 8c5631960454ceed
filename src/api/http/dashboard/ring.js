// The ring, as one arc for each node's share. An arc for each of 1,024 partitions would be only noise.

import { byId, svg, update } from "./dom.js";
import { exact } from "./format.js";

/** @import { Status } from "./wire.d.ts" */

const RADIUS = 84;
const CIRCUMFERENCE = 2 * Math.PI * RADIUS;
/** About the length of arc that one letter of a label needs. */
const LETTER = 9;
/** A longer name would stick out where its arc is upright. The table has all names. */
const LONGEST_LABEL = 5;

/** The golden angle keeps the hues of neighbours apart. @param {number} index */
export const colourOf = (index) => `oklch(0.76 0.13 ${255 + index * 137.5})`;

/** @param {Status} status @param {"live" | "stale"} freshness */
export function drawRing({ nodes, partitions }, freshness) {
  let start = 0;
  const arcs = nodes.map((node, index) => {
    const length = node.share * CIRCUMFERENCE;
    const gap = nodes.length > 1 ? Math.min(2, length / 4) : 0;
    const arc = svg("circle", {
      r: RADIUS,
      stroke: colourOf(index),
      "stroke-width": node.alive ? 40 : 8,
      "stroke-dasharray": `${length - gap} ${CIRCUMFERENCE}`,
      transform: `rotate(${(360 * start) / CIRCUMFERENCE - 90})`,
    });
    const middle = (start + length / 2) / RADIUS;
    start += length;

    const position = { class: "name", x: RADIUS * Math.sin(middle), y: 4 - RADIUS * Math.cos(middle) };
    const hasRoom = node.alive && node.name.length <= Math.min(LONGEST_LABEL, length / LETTER);
    const title = svg("title", {}, `${node.name} holds ${(100 * node.share).toFixed(1)}% of all copies`);
    return svg("g", {}, title, arc, hasRoom && svg("text", position, node.name));
  });

  const up = freshness === "live" ? nodes.filter((node) => node.alive).length : "?";
  update(byId("ring"), [
    ...arcs,
    svg("text", { class: "count", y: 2 }, `${up}/${nodes.length} up`),
    svg("text", { class: "caption", y: 22 }, `${exact(partitions)} partitions`),
  ]);
}
