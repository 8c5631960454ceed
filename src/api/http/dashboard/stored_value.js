// Reads a value or a map's field, and writes it back so that no write that the user has not seen is lost.

import { getJson, hasCode, pathOf, request } from "./api.js";
import { areEqual, fromJson } from "./bytes.js";
import { toTtl } from "./expiry_input.js";

/** @import { Bytes } from "./bytes.js" */
/** @import { OpenKey } from "./key_view.js" */
/** @import { Entry, Namespace } from "./wire.d.ts" */

/** A large value has its `largeSize`, and no bytes.
 * @typedef {{bytes: Bytes, largeSize?: number, contentType: string, expires: ?string}} Version */
/** @typedef {{bytes: Bytes, contentType: string, ttl: string}} Draft An empty `ttl` is the namespace's default. */
/** `guard` has the headers that tie a write to this read.
 * @typedef {{open: OpenKey, path: string, versions: Version[], guard: Record<string, string>}} StoredValue */

export const OCTET_STREAM = "application/octet-stream";
const MAX_LOADED = 16 * 2 ** 20;
const CHANGED =
  "the value has changed since it was read, or has expired, so nothing was written. Reload shows it as it is";

/** @param {OpenKey} open @returns {Promise<StoredValue>} */
export async function read(open) {
  const { namespace, key, field } = open;
  const path = field ? pathOf("maps", namespace, key, field) : pathOf("kv", namespace, key);
  const response = await request(path);
  const versions = await versionsIn(response);
  return { open, path, versions, guard: guardOf(response.headers, versions.length, open.settings) };
}

/** Writes the draft. If its expiry is still that of the `sources`, it gets the one that they have now.
 * @param {StoredValue} stored @param {Draft} draft @param {Version[]} sources The versions that it was made from. */
export async function write(stored, draft, sources) {
  const keepsExpiry = sources.length > 0 && draft.ttl === ttlOf(stored.open, sources);
  const ttl = keepsExpiry ? await presentTtl(stored.open, sources) : toTtl(draft.ttl);

  const query = ttl ? `?ttl=${encodeURIComponent(ttl)}` : "";
  const headers = { ...stored.guard, "Content-Type": draft.contentType || OCTET_STREAM };
  await request(stored.path + query, { method: "PUT", headers, body: draft.bytes }).catch(explainConflict);
}

/** @param {StoredValue} stored */
export function remove({ path, guard }) {
  return request(path, { method: "DELETE", headers: guard }).catch(explainConflict);
}

/** The draft that writes a version back as it is. @param {StoredValue} stored @param {Version} version @returns {Draft} */
export function draftOf({ open }, version) {
  return { bytes: version.bytes, contentType: version.contentType, ttl: ttlOf(open, [version]) };
}

/** The expiry of the version that lives longest. @param {OpenKey} open @param {Version[]} versions */
export function ttlOf({ field, summary }, versions) {
  const ends = versions.map(({ expires }) => (expires ? Date.parse(expires) : Number.POSITIVE_INFINITY));
  const { expires } = versions[ends.indexOf(Math.max(...ends))];
  // A field reports its map's expiry if that comes first. Written back, it would end the field after the map was renewed.
  return expires === null || (field && expires === summary.expires) ? "none" : expires;
}

/** A renewal leaves the ETag alone, so the expiry that was shown may have been replaced since.
 * @param {OpenKey} open @param {Version[]} sources */
async function presentTtl(open, sources) {
  const { versions } = await read(open);
  const left = versions.filter((version) => sources.some((source) => areEqual(source.bytes, version.bytes)));
  if (left.length === 0) throw new Error(CHANGED);
  const summary = open.field ? await getJson(pathOf("keys", open.namespace, open.key)) : open.summary;
  return ttlOf({ ...open, summary }, left);
}

/** A read does not tell whether others write the key conditionally, and a condition is right either way.
 * But siblings match no ETag, and a cache has no conditions at level 1.
 * @param {Headers} headers @param {number} versions @param {Namespace} settings @returns {Record<string, string>} */
function guardOf(headers, versions, settings) {
  if (versions > 1 || settings.storage === "memory") return { "Ringkv-Context": headers.get("Ringkv-Context") ?? "" };
  if (versions === 0) return { "If-None-Match": "*" };
  // A proxy that compresses the answer marks its ETag as weak.
  return { "If-Match": (headers.get("ETag") ?? "").replace(/^W\//, "") };
}

/** @param {Response} response @returns {Promise<Version[]>} */
async function versionsIn(response) {
  if (response.status === 404) return [];
  if (response.status === 300) {
    /** @type {{siblings: Entry[]}} */
    const { siblings } = await response.json();
    return siblings.map((entry) => ({
      bytes: fromJson(entry.value, entry.value_base64),
      largeSize: entry.large?.size,
      contentType: entry.content_type ?? OCTET_STREAM,
      expires: entry.expires ?? null,
    }));
  }
  const size = Number(response.headers.get("Content-Length"));
  const largeSize = size > MAX_LOADED ? size : undefined;
  if (largeSize) await response.body?.cancel();
  const bytes = new Uint8Array(largeSize ? new ArrayBuffer(0) : await response.arrayBuffer());
  const contentType = response.headers.get("Content-Type") ?? OCTET_STREAM;
  return [{ bytes, largeSize, contentType, expires: response.headers.get("Ringkv-Expires") }];
}

/** @param {unknown} error */
function explainConflict(error) {
  if (!hasCode(error, "condition_failed")) throw error;
  throw new Error(CHANGED);
}
