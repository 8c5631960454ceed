// Choosing and creating a namespace.

import { Actions } from "./actions.js";
import { getJson, pathOf, sendJson } from "./api.js";
import { byId, html, inputById, labelled, update } from "./dom.js";
import { goTo } from "./place.js";
import { may } from "./sign_in.js";

/** @import { Options } from "./api.js" */

/** The settings that each kind of namespace is created with. @type {Record<string, object>} */
const KINDS = { ordinary: {}, transactional: { transactions: true }, cache: { storage: "memory" } };

/** Those that the token may read. @type {string[]} */
let names = [];
let chosen = "";

/** @param {Options} [options] */
export async function refreshNamespaces(options) {
  /** @type {{items: {name: string}[]}} */
  const { items } = await getJson("namespaces", options);
  names = items.map((item) => item.name);
  byId("new-namespace").hidden = !may("admin");
  showChoices();
}

/** Returns the namespace to show. @param {string} wanted Empty if the URL names none. */
export function chooseNamespace(wanted) {
  chosen = wanted || chosen || (names.includes("default") ? "default" : (names[0] ?? "default"));
  showChoices();
  return chosen;
}

export function startNamespaces() {
  byId("namespace").onchange = () => goTo({ namespace: inputById("namespace").value });

  const name = html("input", { required: true, autocapitalize: "off" });
  const kind = html("select", {}, ...Object.keys(KINDS).map((kind) => html("option", {}, kind)));
  const actions = new Actions(async () => {
    goTo({ namespace: name.value });
    name.value = "";
    byId("new-namespace").removeAttribute("open");
    byId("namespace").focus();
  });
  const create = async () => {
    // The same request would change the settings of one that exists.
    await refreshNamespaces();
    if (names.includes(name.value)) throw new Error(`there is a namespace ${name.value} already`);
    await sendJson("PUT", pathOf("namespaces", name.value), KINDS[kind.value]);
  };
  byId("new-namespace").append(
    actions.form("Create", create, labelled("Name", name), labelled("Kind", kind)),
    actions.error,
  );
}

function showChoices() {
  const select = inputById("namespace");
  const choices = [...new Set([...names, chosen])].filter((name) => name !== "").sort();
  update(
    select,
    choices.map((name) => html("option", {}, name)),
  );
  if (select.value !== chosen) select.value = chosen;
}
