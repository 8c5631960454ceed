// Reads a value or a map's field, and writes it back so that no write that the user has not seen is lost.

import { getJson, hasCode, pathOf, request } from "./api.js";
import { fromJson } from "./bytes.js";

/** @import { Bytes } from "./bytes.js" */
/** @import { OpenKey } from "./key_view.js" */
/** @import { Entry, Namespace } from "./wire.d.ts" */

/** @typedef {{bytes: Bytes, contentType: string, expires: ?string}} Version */
/** @typedef {{bytes: Bytes, contentType: string, ttl: string}} Draft An empty `ttl` is the namespace's default. */
/** `guard` has the headers that tie a write to this read.
 * @typedef {{open: OpenKey, path: string, versions: Version[], guard: Record<string, string>}} StoredValue */

export const OCTET_STREAM = "application/octet-stream";

/** @param {OpenKey} open @returns {Promise<StoredValue>} */
export async function read(open) {
  const { namespace, key, field } = open;
  const path = field ? pathOf("maps", namespace, key, field) : pathOf("kv", namespace, key);
  const response = await request(path);
  const versions = await versionsIn(response);
  return { open, path, versions, guard: guardOf(response.headers, versions.length, open.settings) };
}

/** @param {StoredValue} stored @param {Draft} draft */
export async function write(stored, draft) {
  const [only, ...others] = stored.versions;
  const keepsExpiry = only && others.length === 0 && draft.ttl === draftOf(stored, only).ttl;
  const ttl = keepsExpiry ? await presentTtl(stored) : draft.ttl;

  const query = ttl ? `?ttl=${encodeURIComponent(ttl)}` : "";
  const headers = { ...stored.guard, "Content-Type": draft.contentType || OCTET_STREAM };
  await request(stored.path + query, { method: "PUT", headers, body: draft.bytes }).catch(explainConflict);
}

/** @param {StoredValue} stored */
export function remove({ path, guard }) {
  return request(path, { method: "DELETE", headers: guard }).catch(explainConflict);
}

/** The draft that writes a version back as it is. @param {StoredValue} stored @param {Version} version @returns {Draft} */
export function draftOf({ open }, { bytes, contentType, expires }) {
  return { bytes, contentType, ttl: ownTtl(expires, open.field ? open.summary.expires : null) };
}

/** A field reports its map's expiry if that comes first. Written back, it would end the field after the map was renewed.
 * @param {?string} expires @param {?string} mapExpires */
const ownTtl = (expires, mapExpires) => (expires === null || expires === mapExpires ? "none" : expires);

/** A renewal leaves the ETag alone, so the expiry that was shown may have been replaced since. @param {StoredValue} stored */
async function presentTtl({ open, path }) {
  const { headers } = await request(path, { method: "HEAD" });
  const map = open.field && (await getJson(pathOf("keys", open.namespace, open.key)));
  return ownTtl(headers.get("Ringkv-Expires"), map?.expires ?? null);
}

/** A read does not tell whether others write the key conditionally, and a condition is right either way.
 * But siblings match no ETag, and a cache has no conditions.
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
      contentType: entry.content_type ?? OCTET_STREAM,
      expires: entry.expires ?? null,
    }));
  }
  const bytes = new Uint8Array(await response.arrayBuffer());
  const contentType = response.headers.get("Content-Type") ?? OCTET_STREAM;
  return [{ bytes, contentType, expires: response.headers.get("Ringkv-Expires") }];
}

/** @param {unknown} error */
function explainConflict(error) {
  if (!hasCode(error, "condition_failed")) throw error;
  throw new Error("the value has changed since it was read, so nothing was written. Reload shows the new one");
}
