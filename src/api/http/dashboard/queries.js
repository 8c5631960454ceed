// The form that finds documents by their content, and the list of a namespace's indexes.

import { Actions } from "./actions.js";
import { explain, getJson, pathOf, request, sendJson } from "./api.js";
import { fromText } from "./bytes.js";
import { byId, fill, html, inputById, labelled, note, setText, table } from "./dom.js";
import { exact } from "./format.js";
import { showFound, showInList } from "./key_list.js";
import { may } from "./sign_in.js";

/** @import { Index } from "./wire.d.ts" */

const POLL_PAUSE_MS = 1000;
const TOTALS = ["group", "count", "sum", "avg", "min", "max"];

let namespace = "";
/** Counts loads of the indexes, so that a slow one cannot replace a later one. */
let loads = 0;
const actions = new Actions(listIndexes);

/** @param {string} chosen */
export function showQueries(chosen) {
  if (chosen === namespace) return;
  namespace = chosen;
  byId("new-index").hidden = !may("admin", namespace);
  fill(byId("indexes"));
  listIndexes();
}

export function startQueries() {
  byId("queries").ontoggle = listIndexes;
  byId("query-form").onsubmit = (event) => {
    event.preventDefault();
    runQuery().catch((error) => setText(actions.error, explain(error)));
  };

  const plain = { autocapitalize: "off", spellcheck: false };
  const name = html("input", { ...plain, required: true });
  const path = html("input", { ...plain, required: true, placeholder: "$.price" });
  const type = html("select", {}, ...["string", "number", "text"].map((type) => html("option", {}, type)));
  const prefix = html("input", plain);
  const create = () =>
    sendJson("PUT", indexPath(name.value), { path: path.value.trim(), type: type.value, prefix: prefix.value });
  const fields = [
    labelled("Index", name),
    labelled("Path", path),
    labelled("Type", type),
    labelled("Only keys that begin with", prefix),
  ];
  byId("new-index").append(actions.form("Create index", create, ...fields));
  byId("query-form").after(actions.error);
}

async function runQuery() {
  setText(actions.error, "");
  const text = inputById("query").value;
  const query = parseExactly(text);
  const path = pathOf("query", namespace);
  /** @param {object} body */
  const ask = async (body) => {
    const response = await request(path, { method: "POST", body: JSON.stringify(body), isRead: true });
    return parseExactly(await response.text());
  };
  if (!query.aggregate && !query.group_by) {
    await showFound((cursor, limit) => ask({ limit, ...query, cursor }));
    return;
  }

  const answer = await ask(query);
  /** @type {Record<string, unknown>[]} */
  const groups = answer.groups ?? [answer];
  const columns = TOTALS.filter((column) => column in (groups[0] ?? {}));
  /** @param {unknown} value */
  const show = (value) => (typeof value === "string" ? value : value === null ? "–" : JSON.stringify(value));
  const rows = groups.map((totals) => columns.map((column) => show(totals[column])));
  showInList(rows.length > 0 ? html("div", { className: "scroll" }, table(columns, rows)) : note("Nothing here."));
}

/** Numbers keep their digits through `JSON.stringify`, which would round those above 2^53. @param {string} text */
function parseExactly(text) {
  const { rawJSON } = /** @type {{rawJSON?: (text: string) => object}} */ (JSON);
  /** @param {string} _ @param {unknown} value @param {{source?: string}} [context] */
  const keepDigits = (_, value, context) => {
    if (typeof value !== "number") return value;
    if (rawJSON && context?.source) return rawJSON(context.source);
    if (Math.abs(value) > Number.MAX_SAFE_INTEGER) throw new Error("this browser would round so large a number");
    return value;
  };
  return JSON.parse(text, keepDigits) ?? {};
}

async function listIndexes() {
  if (!byId("queries").hasAttribute("open")) return;
  const load = ++loads;
  try {
    /** @type {{items: Index[]}} */
    const { items } = await getJson(pathOf("indexes", namespace));
    if (load !== loads) return;
    const indexes = html("ul", { className: "indexes" }, ...items.map(describe));
    fill(byId("indexes"), items.length > 0 ? indexes : note("This namespace has no index yet."));
    if (items.some((index) => !index.ready)) setTimeout(() => load === loads && listIndexes(), POLL_PAUSE_MS);
  } catch (error) {
    if (load === loads) fill(byId("indexes"), html("p", { className: "bad", role: "alert" }, explain(error)));
  }
}

/** @param {Index} index */
function describe({ name, path, type, prefix, ready, progress, unindexed, more_unindexed }) {
  const facts = [`${type} at ${path}`, ready ? "ready" : `${Math.floor(100 * progress)}% built`];
  if (prefix) facts.push(`keys that begin with ${prefix}`);
  if (unindexed) facts.push(`${more_unindexed ? "over " : ""}${exact(unindexed)} unindexed`);
  const target = indexPath(name);
  const drop = () => request(target, { method: "DELETE" });
  return html(
    "li",
    {},
    html("span", {}, html("b", {}, name), " ", html("span", { className: "quiet" }, facts.join(", "))),
    may("admin", namespace) && actions.button("Drop", drop, `Drop the index ${name}? The documents stay.`),
  );
}

/** @param {string} name */
const indexPath = (name) => pathOf("indexes", namespace, fromText(name.trim()));
