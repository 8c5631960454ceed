// A textarea turns every line end into LF. These functions carry the original ones through it.

/** Stands for a carriage return in text whose line ends are mixed. */
const CR_SIGN = "␍";

/** @typedef {{shown: string, restore: (edited: string) => string, hint: string}} EditableText */

/** Null if the text cannot pass through a textarea unchanged. @param {string} text @returns {?EditableText} */
export function toEditable(text) {
  if (!text.includes("\r")) return { shown: text, restore: (edited) => edited, hint: "" };
  if (!/[\r\n]/.test(text.replaceAll("\r\n", ""))) {
    return {
      shown: text.replaceAll("\r\n", "\n"),
      restore: (edited) => edited.replaceAll("\n", "\r\n"),
      hint: "Lines end in CRLF, and are saved so.",
    };
  }
  if (text.includes(CR_SIGN)) return null;
  return {
    shown: text.replaceAll("\r", CR_SIGN),
    restore: (edited) => edited.replaceAll(CR_SIGN, "\r"),
    hint: `The line ends are mixed. ${CR_SIGN} is saved as a carriage return.`,
  };
}

/** Starts each text on a line of its own. @param {string[]} texts */
export function joinLines(texts) {
  const lineEnd = texts.some((text) => text.includes("\r\n")) ? "\r\n" : "\n";
  return texts.reduce((joined, text) => joined + (joined.endsWith("\n") ? "" : lineEnd) + text);
}
