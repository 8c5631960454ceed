// Requests to the node that served the page.

import { percentEncode, showName } from "./bytes.js";

/** @import { Bytes } from "./bytes.js" */
/** @typedef {RequestInit & {timeoutMs?: number, isRead?: boolean}} Options `isRead` is for a POST that changes nothing. */

/** Long enough for a value of 16 MiB on a slow line. */
const TIMEOUT_MS = 60_000;

/** The token stays in this tab, and ends with it. */
export const token = {
  get: () => sessionStorage.getItem("token"),
  /** @param {string} text */
  set: (text) => sessionStorage.setItem("token", text),
  forget: () => sessionStorage.removeItem("token"),
};

export class ApiError extends Error {
  /** @param {string} code The API's, or "no_answer". @param {string} detail @param {boolean} mayHaveApplied */
  constructor(code, detail, mayHaveApplied) {
    super(detail);
    this.code = code;
    this.mayHaveApplied = mayHaveApplied;
  }
}

/** @param {unknown} error @param {string} code */
export const hasCode = (error, code) => error instanceof ApiError && error.code === code;

/** A sentence for the user. @param {unknown} error */
export function explain(error) {
  const detail = error instanceof Error ? error.message : String(error);
  const sentence = `${detail.charAt(0).toUpperCase()}${detail.slice(1)}.`;
  const isInDoubt = error instanceof ApiError && error.mayHaveApplied;
  return isInDoubt ? `${sentence} The write may have been applied, so check before you send it again.` : sentence;
}

/** Throws an `ApiError`, except for the 300 and the 404 by which a read tells of siblings or of no value.
 * @param {string} path @param {Options} options */
export async function request(path, { timeoutMs = TIMEOUT_MS, isRead = false, ...options } = {}) {
  const headers = new Headers(options.headers);
  if (token.get()) headers.set("Authorization", `Bearer ${token.get()}`);
  const isWrite = !isRead && options.method !== undefined && options.method !== "HEAD";

  const signal = AbortSignal.timeout(timeoutMs);
  const response = await fetch(`v1/${path}`, { ...options, headers, signal, cache: "no-store" }).catch(() => {
    throw new ApiError("no_answer", "the node does not answer", isWrite);
  });
  const tellsOfValue = !isWrite && [300, 404].includes(response.status) && response.headers.has("Ringkv-Context");
  if (response.ok || tellsOfValue) return response;

  // A proxy's error is not our JSON.
  const problem = await response.json().catch(() => ({}));
  const detail = problem.detail ?? `the answer was HTTP ${response.status}`;
  throw new ApiError(
    problem.code ?? "no_answer",
    detail,
    isWrite && response.status >= 500 && problem.applied !== "no",
  );
}

/** @param {string} path @param {Options} [options] */
export const getJson = async (path, options) => (await request(path, options)).json();

/** @param {string} method @param {string} path @param {object} body */
export const sendJson = (method, path, body) => request(path, { method, body: JSON.stringify(body) });

/** The path of a namespace, of a key in it, or of a field or member of that.
 * @param {string} route @param {string} namespace @param {...Bytes} names */
export function pathOf(route, namespace, ...names) {
  const segments = names.map((name) => {
    const segment = percentEncode(name);
    // A browser resolves these segments even when they are escaped, and the request would hit something else.
    if (["", ".", ".."].includes(segment)) {
      throw new Error(`a browser cannot put the name ${showName(name)} in a URL: use the command line`);
    }
    return segment;
  });
  return [route, encodeURIComponent(namespace), ...segments].join("/");
}
