// Keys and values are bytes. These are the conversions, and none of them loses any.

/** @typedef {Uint8Array<ArrayBuffer>} Bytes */

// Without `ignoreBOM`, the decoder would drop a byte-order mark, and an edit would lose it.
const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

/** @param {string} text @returns {Bytes} */
export const fromText = (text) => new TextEncoder().encode(text);

/** The bytes in a JSON member or in its `_base64` twin.
 * @param {string | undefined} text @param {string | undefined} base64 @returns {Bytes} */
export function fromJson(text, base64) {
  return text === undefined ? Uint8Array.from(atob(base64 ?? ""), (char) => char.charCodeAt(0)) : fromText(text);
}

/** The bytes as text. Null if they are not UTF-8, or have control characters that mark them as binary.
 * @param {Bytes} bytes */
export function asText(bytes) {
  const isBinary = bytes.some((byte) => byte < 9 || (byte > 13 && byte < 32 && byte !== 27));
  try {
    return isBinary ? null : decoder.decode(bytes);
  } catch {
    return null;
  }
}

/** @param {number} byte */
export const hex = (byte) => byte.toString(16).padStart(2, "0");

/** @param {number} byte */
export const isPrintable = (byte) => byte >= 32 && byte < 127;

/** @param {Bytes} first @param {Bytes} second */
export const areEqual = (first, second) =>
  first.length === second.length && first.every((byte, at) => byte === second[at]);

/** A name on one line. One that is not plain text, or could be taken for another, has `\xNN` for the bytes in doubt.
 * @param {Bytes} bytes */
export function showName(bytes) {
  const text = asText(bytes);
  if (text !== null && !/[\p{Cc}\p{Cf}]|\\x|^\s|\s$|\s\s/u.test(text)) return text || "(empty)";
  const isClear = (/** @type {number} */ byte) => isPrintable(byte) && !" \\".includes(String.fromCharCode(byte));
  return Array.from(bytes, (byte) => (isClear(byte) ? String.fromCharCode(byte) : `\\x${hex(byte)}`)).join("");
}

/** @param {Bytes} bytes */
export function percentEncode(bytes) {
  return Array.from(bytes, (byte) => {
    const char = String.fromCharCode(byte);
    return /[\w.:~-]/.test(char) ? char : `%${hex(byte).toUpperCase()}`;
  }).join("");
}

/** A `%` that starts no escape stands for itself. @param {string} text @returns {Bytes} */
export function percentDecode(text) {
  const parts = text.split(/%([0-9a-f]{2})/i);
  return Uint8Array.from(parts.flatMap((part, at) => (at % 2 ? [Number.parseInt(part, 16)] : [...fromText(part)])));
}
