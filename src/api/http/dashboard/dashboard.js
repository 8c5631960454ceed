// @ts-check
// Whatever a node sends is put into the page as text, and never as markup.

/**
 * @typedef {{done: number, total: number, bytes: number}} Transfer
 * @typedef {{name: string, alive: boolean, state: string, zone: ?string, share: number, records: ?number,
 *   hints: ?number, transfer: ?Transfer}} Member
 * @typedef {{settled: boolean, epoch: number, node: string, partitions: number, replicas: number, nodes: Member[],
 *   waiting: string[]}} Status
 * @typedef {{name: string, requests: number, failures: number, latencies: number[]}} Traffic
 * @typedef {{namespace: string, key?: string, key_base64?: string, amount: number}} Notable
 * @typedef {{owners: string[], latency_bounds: number[], traffic: Traffic[], hottest: Notable[], largest: Notable[]}} Insight
 * @typedef {{value?: string, value_base64?: string, content_type: string, expires?: string}} Entry
 * @typedef {{name: string, alive: boolean, digest: ?string, held: {etag: string, bytes: number, preview: string}[]}} Replica
 */

const POINTS = 60;
const ROUTES = /** @type {Record<string, string>} */ ({ map: "maps", set: "sets", counter: "counters", list: "lists", sorted_set: "sorted-sets" });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const charts = /** @type {Record<string, number[]>} */ ({ rate: [], latency: [], failures: [] });
let before = /** @type {?{at: number, traffic: Traffic[]}} */ (null);
let drawnRing = "";

/** @param {string} id */
const byId = id => /** @type {HTMLInputElement} */ (document.getElementById(id));

/** @param {string} tag @param {object} properties @param {...(Node | string)} children */
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** @param {string} tag @param {Record<string, string | number>} attributes @param {...(Node | string)} children */
function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, String(value)));
  element.append(...children);
  return element;
}

/** @param {number} bytes */
function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log2(bytes || 1) / 10));
  return `${Number((bytes / 1024 ** power).toPrecision(3))} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

/** An answer with a context is about a key, whatever its status.
 * @param {string} path @param {RequestInit} request */
async function ask(path, request = {}) {
  const [headers, token] = [new Headers(request.headers), sessionStorage.getItem("token")];
  if (token) headers.set("Authorization", `Bearer ${token}`);
  const response = await fetch(path, { ...request, headers, signal: AbortSignal.timeout(10_000) });
  if (response.ok || response.headers.has("Ringkv-Context")) return response;
  const { detail } = await response.json();
  if (response.status === 401) {
    byId("login").hidden = false;
    byId("login-error").textContent = token ? detail : "";
  }
  throw new Error(detail);
}

/** @param {string} path */
const json = async path => (await ask(path)).json();

async function refresh() {
  try {
    /** @type {[Status, ?Insight]} */
    const [status, insight] = await Promise.all([json("v1/cluster"), json("v1/insight").catch(() => null)]);
    const down = status.nodes.filter(node => !node.alive).length;
    showState(down ? `${down} down` : status.settled ? "healthy" : "changing", down ? "bad" : status.settled ? "good" : "warn");
    byId("cluster").textContent = `as ${status.node} sees it · epoch ${status.epoch} · N=${status.replicas}`;
    byId("waiting").replaceChildren(...status.waiting.map(line => make("li", {}, line)));
    showNodes(status, insight ? showTraffic(insight) : new Map());
    if (insight) {
      drawRing(status, insight.owners);
      showRanking("hottest", insight.hottest, amount => `${compact.format(amount)}/s`);
      showRanking("largest", insight.largest, size);
    }
    if (!byId("namespace").childElementCount) await listNamespaces();
  } catch (error) {
    showState(/** @type {Error} */ (error).message, "bad");
  }
  setTimeout(refresh, 1000);
}

/** @param {string} text @param {string} mood */
const showState = (text, mood) => Object.assign(byId("state"), { textContent: text, className: `pill ${mood}` });

/** The golden angle keeps neighbours apart. @param {number} index */
const colour = index => `oklch(0.7 0.15 ${255 + index * 137.5})`;

/** @param {Status} status @param {Map<string, number>} rates */
function showNodes(status, rates) {
  /** @param {?number | undefined} number */
  const figure = number => make("td", { className: "n" }, number == null ? "–" : compact.format(number));
  byId("nodes").replaceChildren(...status.nodes.map((node, index) => {
    const [swatch, moved] = [make("span", { className: "swatch" }), node.transfer];
    swatch.style.background = colour(index);
    const [health, mood] = !node.alive ? ["down", "bad"] : node.state === "active" ? ["up", "good"] : [node.state, "warn"];
    return make("tr", {},
      make("td", {}, swatch, node.name),
      make("td", {}, make("span", { className: `pill ${mood}` }, health)),
      make("td", {}, node.zone ?? "–"),
      make("td", { className: "n" }, `${(100 * node.share).toFixed(1)}%`),
      figure(node.records), figure(node.hints), figure(rates.get(node.name)),
      make("td", {}, ...moved ? [make("progress", { max: moved.total, value: moved.done }), ` ${size(moved.bytes)}`] : ["–"]));
  }));
}

/** @param {Status} status @param {string[]} owners */
function drawRing({ nodes, partitions }, owners) {
  const state = JSON.stringify([owners, nodes.map(node => node.alive)]);
  if (state === drawnRing) return;
  drawnRing = state;
  /** @param {number} place */
  const point = place => [Math.sin, Math.cos].map((turn, axis) => (axis ? -88 : 88) * turn(1.999999 * Math.PI * place / owners.length));
  const arcs = nodes.map((node, index) => {
    const own = owners.flatMap((owner, at) => owner === node.name ? [`M${point(at)}A88 88 0 ${+(owners.length < 2)} 1 ${point(at + 1)}`] : []);
    const style = { fill: "none", stroke: colour(index), "stroke-width": node.alive ? 30 : 8, opacity: node.alive ? 1 : 0.4 };
    return shape("path", { d: own.join(""), ...style }, shape("title", {}, `${node.name} owns ${own.length}`));
  });
  const up = nodes.filter(node => node.alive).length;
  byId("ring").replaceChildren(...arcs, shape("text", { y: 4 }, `${up}/${nodes.length}`), shape("text", { y: 24 }, `up · ${partitions} partitions`));
}

/** Nodes count from their start, so a rate is the difference of two looks. @param {Insight} insight */
function showTraffic({ traffic, latency_bounds: bounds }) {
  const [last, now, rates] = [before, performance.now(), /** @type {Map<string, number>} */ (new Map())];
  before = { at: now, traffic };
  if (!last) return rates;
  const [seconds, counts] = [(now - last.at) / 1000, bounds.map(() => 0)];
  let [requests, failures] = [0, 0];
  for (const node of traffic) {
    const old = last.traffic.find(old => old.name === node.name && old.requests <= node.requests) ?? node;
    rates.set(node.name, (node.requests - old.requests) / seconds);
    requests += node.requests - old.requests;
    failures += node.failures - old.failures;
    node.latencies.forEach((count, bucket) => counts[bucket] += count - old.latencies[bucket]);
  }
  const millis = requests ? 1000 * (bounds.find((_, bucket) => counts[bucket] >= 0.99 * requests) ?? Math.max(...bounds)) : 0;
  plot("rate", requests / seconds, "/s");
  plot("latency", millis, " ms");
  plot("failures", failures / seconds, "/s");
  return rates;
}

/** @param {string} name @param {number} value @param {string} unit */
function plot(name, value, unit) {
  const series = charts[name] = [...charts[name], value].slice(-POINTS);
  const [top, left] = [1.1 * Math.max(...series) || 1, POINTS - series.length];
  const points = series.map((value, at) => `${300 * (left + at) / (POINTS - 1)},${69 - 68 * value / top}`).join(" ");
  const area = `${300 * left / (POINTS - 1)},70 ${points} 300,70`;
  byId(name).textContent = compact.format(value) + unit;
  byId(`${name}-chart`).replaceChildren(shape("polygon", { points: area }), shape("polyline", { points }));
}

/** @param {string} id @param {Notable[]} keys @param {(amount: number) => string} encode_bytes */
function showRanking(id, keys, encode_bytes) {
  byId(id).replaceChildren(...keys.slice(0, 5).map(key => {
    const row = make("li", {}, keyButton(key.namespace, key, true), encode_bytes(key.amount));
    row.style.setProperty("--share", `${100 * key.amount / keys[0].amount}%`);
    return row;
  }));
}

/** @param {string} namespace @param {{key?: string, key_base64?: string}} item @param {boolean} qualified */
function keyButton(namespace, { key, key_base64: base64 = "" }, qualified) {
  const escaped = key == null ? atob(base64).replace(/[^]/g, byte => "%" + byte.charCodeAt(0).toString(16).padStart(2, "0")) : encodeURIComponent(key);
  const onclick = () => attempt(() => showKey(namespace, escaped, key ?? escaped));
  return make("button", { className: "key", onclick }, (qualified && namespace !== "default" ? `${namespace} / ` : "") + (key ?? escaped));
}

/** @param {() => Promise<void>} action */
const attempt = action => action().catch(error => byId("detail").replaceChildren(make("p", { className: "bad" }, error.message)));

async function listNamespaces() {
  /** @type {{items: {name: string}[]}} */
  const { items } = await json("v1/namespaces");
  byId("namespace").replaceChildren(...items.map(({ name }) => make("option", { selected: name === "default" }, name)));
  byId("login").hidden = true;
  await attempt(() => listKeys(""));
}

/** @param {string} cursor */
async function listKeys(cursor) {
  const namespace = byId("namespace").value;
  if (!cursor) byId("keys").replaceChildren();
  /** @type {{items: {type: string, key?: string}[], cursor: ?string}} */
  const page = await json(`v1/kv/${namespace}?${new URLSearchParams({ prefix: byId("prefix").value, limit: "50", cursor })}`);
  const rows = page.items.map(item => make("li", {}, keyButton(namespace, item, false), make("span", { className: "quiet" }, item.type)));
  byId("keys")[cursor ? "append" : "replaceChildren"](...rows);
  Object.assign(byId("more"), { hidden: !page.cursor, onclick: () => attempt(() => listKeys(page.cursor ?? "")) });
}

/** The replicas are looked at first, since the read repairs them.
 * @param {string} namespace @param {string} escaped @param {string} title */
async function showKey(namespace, escaped, title) {
  const path = `${namespace}/${escaped}`;
  /** @type {{partition: number, replicas: Replica[]}} */
  const { partition, replicas } = await json(`v1/locate/${path}`);
  const rows = replicas.map(replica => make("tr", {},
    make("td", {}, replica.name),
    make("td", { className: replica.alive ? "quiet" : "bad" }, replica.alive ? replica.digest ?? "nothing" : "no answer"),
    make("td", {}, ...replica.held.map(held => make("pre", { title: `${held.etag}, ${size(held.bytes)}` }, held.preview)))));
  const head = make("tr", {}, ...[`Replicas of partition ${partition}`, "Digest", "Versions"].map(text => make("th", {}, text)));
  const detail = [make("h3", {}, title), make("table", {}, head, ...rows)];
  const listed = await json(`v1/kv/${namespace}?start=${escaped}&end=${escaped}%00`).catch(() => ({ items: [] }));
  const route = ROUTES[listed.items[0]?.type];
  if (route) {
    const content = await json(`v1/${route}/${path}${route === "counters" ? "" : "?limit=100"}`);
    detail.push(make("div", { className: "sibling" }, make("pre", {}, JSON.stringify(content.items ?? content, null, 1))));
  } else {
    const read = await ask(`v1/kv/${path}`, { headers: { Range: "bytes=0-0" } });
    const again = () => showKey(namespace, escaped, title);
    if (read.status === 300) detail.push(...resolver(path, (await read.json()).siblings, read.headers.get("Ringkv-Context") ?? "", again));
  }
  byId("detail").replaceChildren(...detail);
}

/** @param {string} path @param {Entry[]} siblings @param {string} context @param {() => Promise<void>} then */
function resolver(path, siblings, context, then) {
  /** @param {string} label @param {() => Entry} chosen */
  const button = (label, chosen) => make("button", { onclick: () => attempt(async () => {
    const { value, value_base64: base64 = "", content_type: type, expires = "none" } = chosen();
    const body = value ?? Uint8Array.from(atob(base64), byte => byte.charCodeAt(0));
    await ask(`v1/kv/${path}?ttl=${expires}`, { method: "PUT", body, headers: { "Ringkv-Context": context, "Content-Type": type } });
    await then();
  }) }, label);
  const merged = /** @type {HTMLTextAreaElement} */ (make("textarea", { rows: 3, ariaLabel: "The merged value" }, siblings.map(one => one.value ?? "").join("\n")));
  return [
    make("p", { className: "warn" }, `${siblings.length} concurrent versions. Keep one, or write their merge.`),
    ...siblings.map(one => make("div", { className: "sibling" }, make("pre", {}, (one.value ?? `base64: ${one.value_base64}`).slice(0, 4000)), button("Keep this", () => one))),
    merged,
    button("Write the merge", () => ({ ...siblings[siblings.length - 1], value: merged.value })),
  ];
}

byId("login").onsubmit = event => {
  event.preventDefault();
  sessionStorage.setItem("token", byId("token").value.trim());
  byId("token").value = "";
  byId("namespace").replaceChildren();
};
byId("search").onsubmit = byId("namespace").onchange = event => {
  event.preventDefault();
  attempt(() => listKeys(""));
};
refresh();
