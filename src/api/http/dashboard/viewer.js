// Shows bytes as an image, JSON, text or hex, and offers them as a download.

import { asText, hex, isPrintable, showName } from "./bytes.js";
import { button, fill, html, note, row, setText } from "./dom.js";
import { exact, exactSize } from "./format.js";
import { indent, isJson } from "./json_text.js";
import { OCTET_STREAM } from "./stored_value.js";

/** @import { Bytes } from "./bytes.js" */

/** How much is laid out at once. All of 16 MiB would freeze the tab. */
const TEXT_STEP = 200_000;
const HEX_STEP = 16_384;
const LARGEST_JSON = 2 * 1024 * 1024;
/** How many bytes a table's cell shows unopened. */
const CELL_BYTES = 120;
/** SVG is left out on purpose: it can hold scripts, so it is shown as text. */
const IMAGE_SIGNATURES = {
  "image/png": /^89504e470d0a1a0a/,
  "image/jpeg": /^ffd8ff/,
  "image/gif": /^474946383[79]61/,
  "image/webp": /^52494646.{8}57454250/,
  "image/avif": /^.{8}6674797061766966/,
};

/** @param {Bytes} bytes @param {string} contentType @param {string} name For the downloaded file. */
export function viewer(bytes, contentType, name) {
  const content = html("div", { className: "content" });
  const tabs = viewsOf(bytes, contentType).map(([label, render]) => {
    const tab = button(label, () => {
      for (const other of tabs) other.ariaPressed = String(other === tab);
      fill(content, bytes.length > 0 ? render() : note("The value is empty."));
    });
    return tab;
  });
  tabs[0].click();
  return html(
    "div",
    { className: "viewer" },
    row(
      ...tabs,
      button("Download", () => download(bytes, name)),
    ),
    content,
  );
}

/** For a table. Whatever does not fit says its size, and opens into a viewer. @param {Bytes} bytes @param {string} name */
export function cell(bytes, name) {
  const text = asText(bytes);
  if (text !== null && bytes.length <= CELL_BYTES) return html("code", {}, text);

  const start = text === null ? showName(bytes.slice(0, 12)) : text.slice(0, CELL_BYTES / 2);
  const summary = html("summary", {}, html("code", {}, start), `… ${exactSize(bytes.length)} in all`);
  const details = html("details", {}, summary);
  details.addEventListener("toggle", () => details.append(viewer(bytes, OCTET_STREAM, name)), { once: true });
  return details;
}

/** The ways to show the bytes, the most fitting first. @param {Bytes} bytes @param {string} contentType */
function viewsOf(bytes, contentType) {
  /** @type {[string, () => Node][]} */
  const views = [];
  const head = Array.from(bytes.subarray(0, 12), hex).join("");
  const imageType = Object.entries(IMAGE_SIGNATURES).find(([, signature]) => signature.test(head))?.[0];
  if (imageType) views.push(["Image", () => image(bytes, imageType)]);

  const text = asText(bytes);
  if (text !== null) {
    const looksLikeJson = contentType.includes("json") || /^\s*[{[]/.test(text);
    if (looksLikeJson && text.length <= LARGEST_JSON && isJson(text))
      views.push(["JSON", () => longText(indent(text))]);
    views.push(["Text", () => longText(text)]);
  }
  views.push(["Hex", () => inSteps(bytes.length, HEX_STEP, "bytes", (from, to) => hexDump(bytes, from, to))]);
  return views;
}

/** @param {string} text */
function longText(text) {
  // A step never ends between the two halves of a surrogate pair.
  const boundary = (/** @type {number} */ at) => ((text.codePointAt(at - 1) ?? 0) > 0xffff ? at + 1 : at);
  return inSteps(text.length, TEXT_STEP, "characters", (from, to) => text.slice(boundary(from), boundary(to)));
}

/** @param {number} total @param {number} step @param {string} unit @param {(from: number, to: number) => string} part */
function inSteps(total, step, unit, part) {
  const pre = html("pre", { tabIndex: 0, className: unit });
  const count = html("span", { className: "warn" });
  const more = row(count, button("Show more", showMore));
  let shown = 0;
  function showMore() {
    const end = Math.min(total, shown + step);
    pre.append(html("span", {}, part(shown, end)));
    shown = end;
    setText(count, `The first ${exact(shown)} of ${exact(total)} ${unit}.`);
    if (shown < total) return;
    if (more.contains(document.activeElement)) pre.focus();
    more.hidden = true;
  }
  showMore();
  return html("div", {}, pre, more);
}

/** @param {Bytes} bytes @param {number} from @param {number} to */
function hexDump(bytes, from, to) {
  let dump = "";
  for (let offset = from; offset < to; offset += 16) {
    const line = [...bytes.subarray(offset, offset + 16)];
    const letters = line.map((byte) => (isPrintable(byte) ? String.fromCharCode(byte) : ".")).join("");
    dump += `${offset.toString(16).padStart(6, "0")}  ${line.map(hex).join(" ").padEnd(47)}  ${letters}\n`;
  }
  return dump;
}

/** @param {Bytes} bytes @param {string} type */
function image(bytes, type) {
  const picture = html("img", { alt: "The value, as an image" });
  picture.onerror = () =>
    picture.replaceWith(note("The value starts like an image, but the browser cannot decode it."));
  // A data URL has no origin, so even in a tab of its own it cannot act as the dashboard.
  const reader = new FileReader();
  reader.onload = () => {
    picture.src = String(reader.result);
  };
  reader.readAsDataURL(new Blob([bytes], { type }));
  return picture;
}

/** @param {Bytes} bytes @param {string} name */
function download(bytes, name) {
  const href = URL.createObjectURL(new Blob([bytes], { type: OCTET_STREAM }));
  html("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
