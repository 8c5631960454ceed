// The hottest keys and the largest records. The page says beside each list what it leaves out.

import { fromJson, showName } from "./bytes.js";
import { byId, fill, html, setText } from "./dom.js";
import { compact, size } from "./format.js";
import { linkTo } from "./place.js";

/** @import { Insight, Notable } from "./wire.d.ts" */

const ROWS = 5;

/** @param {Insight} insight */
export function showRankings({ hottest, largest }) {
  showRanking(byId("hottest"), hottest, (rate) => `${compact(rate)}/s`);
  showRanking(byId("largest"), largest, size);
}

/** @param {HTMLElement} list @param {Notable[]} keys @param {(amount: number) => string} format */
function showRanking(list, keys, format) {
  // Rows stay in place under the pointer and the focus, or a click would be lost or open another key.
  const isInUse = list.querySelector("li:hover, li:focus-within") !== null;
  if (!isInUse) fill(list, ...keys.slice(0, ROWS).map(rankingRow));

  for (const item of list.querySelectorAll("li")) {
    const notable = keys.find((key) => linkOf(key) === item.dataset.link);
    setText(item.children[1], notable ? format(notable.amount) : "–");
    item.style.setProperty("--share", `${notable ? (100 * notable.amount) / keys[0].amount : 0}%`);
  }
}

/** @param {Notable} notable */
const linkOf = ({ namespace, key, key_base64 }) => linkTo({ namespace, key: fromJson(key, key_base64) });

/** @param {Notable} notable */
function rankingRow(notable) {
  const name = showName(fromJson(notable.key, notable.key_base64));
  const label = notable.namespace === "default" ? name : `${notable.namespace} / ${name}`;
  const item = html("li", {}, html("a", { href: linkOf(notable), title: label }, label), html("span", {}));
  item.dataset.link = linkOf(notable);
  return item;
}
