// Builds elements. Whatever a node sends enters the page here as text, and never as markup.

/** @typedef {Node | string | null | false} Child Null and false are left out. */

/** @param {Child[]} children */
const present = (children) => children.filter((child) => child !== null && child !== false);

/** @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Partial<HTMLElementTagNameMap[Tag]>} properties @param {...Child} children */
export function html(tag, properties, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, properties);
  element.append(...present(children));
  return element;
}

/** @param {string} tag @param {Record<string, string | number>} attributes @param {...Child} children */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...present(children));
  return element;
}

/** @param {string} id */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/** @param {string} id */
export const inputById = (id) => /** @type {HTMLInputElement} */ (byId(id));

/** @param {Element} parent @param {...Child} children */
export const fill = (parent, ...children) => parent.replaceChildren(...present(children));

/** Replaces only the children that differ, so that a selection in the others survives.
 * @param {Element} parent @param {Element[]} children */
export function update(parent, children) {
  children.forEach((child, at) => {
    const old = parent.children[at];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.children.length > children.length) parent.lastElementChild?.remove();
}

/** Leaves equal text alone, which a screen reader would announce again. @param {Element} element @param {string} text */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** @param {string} label @param {(event: MouseEvent) => void} onclick */
export const button = (label, onclick, className = "") => html("button", { type: "button", className, onclick }, label);

/** @param {...Child} children */
export const note = (...children) => html("p", { className: "quiet" }, ...children);

/** @param {...Child} children */
export const row = (...children) => html("div", { className: "row" }, ...children);

/** @param {string} label @param {HTMLElement} control */
export const labelled = (label, control) => html("label", {}, html("span", {}, label), control);

/** Names and their values, on one line. @param {Record<string, string>} values */
export function facts(values) {
  const pairs = Object.entries(values).map(([name, value]) =>
    html("div", {}, html("dt", {}, name), html("dd", {}, value)),
  );
  return html("dl", { className: "facts" }, ...pairs);
}

/** @param {string[]} columns @param {Child[][]} rows */
export function table(columns, rows) {
  const head = html("tr", {}, ...columns.map((column) => html("th", { scope: "col" }, column)));
  const body = rows.map((cells) => html("tr", {}, ...cells.map((cell) => html("td", {}, cell))));
  return html("table", {}, html("thead", {}, head), html("tbody", {}, ...body));
}
