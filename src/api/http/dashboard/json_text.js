// Lays JSON out as text. Parsing and printing it would round 64-bit numbers, and drop repeated names.

/** Deeper levels are not indented further, or the output could grow with the square of the input. */
const DEEPEST_INDENT = 40;
const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|\[\s*\]|\{\s*\}|[{}[\],:]|[^\s"{}[\],:]+/gs;

/** @param {string} text */
export function isJson(text) {
  try {
    JSON.parse(text.replace(/^\uFEFF/, ""));
    return true;
  } catch {
    return false;
  }
}

/** Changes only white space. @param {string} json Valid JSON. */
export function indent(json) {
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, DEEPEST_INDENT))}`;
  const pieces = (json.match(TOKEN) ?? []).map((token) => {
    if (token === "{" || token === "[") {
      depth += 1;
      return token + newLine();
    }
    if (token === "}" || token === "]") {
      depth -= 1;
      return newLine() + token;
    }
    if (token === ",") return token + newLine();
    return token === ":" ? ": " : token;
  });
  return pieces.join("");
}
