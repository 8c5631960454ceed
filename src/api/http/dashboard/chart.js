// A line chart of the last minute, with both axes.

import { byId, fill, setText, svg } from "./dom.js";
import { compact } from "./format.js";

const SPAN_MS = 60_000;
/** The plot's edges, in the units of the SVG's view box. */
const LEFT = 58;
const RIGHT = 332;
const TOP = 8;
const BOTTOM = 88;

export class Chart {
  /** A null value breaks the line. @type {{at: number, value: ?number}[]} */
  #points = [];

  /** @param {string} id Of the figure. The SVG's is that and `-chart`. @param {string} unit */
  constructor(id, unit) {
    this.figure = byId(id);
    this.plot = byId(`${id}-chart`);
    this.unit = unit;
  }

  /** @param {?number} value Null if there is none for this moment. @param {string} prefix For the figure. */
  add(value, prefix = "") {
    const now = performance.now();
    this.#points = [...this.#points.filter((point) => now - point.at <= SPAN_MS), { at: now, value }];
    setText(this.figure, value === null ? "–" : prefix + compact(value) + this.unit);

    const top = roundUp(Math.max(1, ...this.#points.map((point) => point.value ?? 0)));
    fill(this.plot, ...this.#axes(top), svg("path", { class: "line", d: this.#line(now, top) }));
  }

  /** @param {number} top */
  #axes(top) {
    const levels = [0, 0.5, 1].flatMap((part) => {
      const y = BOTTOM - part * (BOTTOM - TOP);
      const label = svg("text", { x: LEFT - 6, y: y + 4, "text-anchor": "end" }, compact(part * top) + this.unit);
      return [svg("path", { class: "grid", d: `M${LEFT} ${y}H${RIGHT}` }), label];
    });
    const y = BOTTOM + 17;
    return [
      ...levels,
      svg("text", { x: LEFT, y }, "60 s ago"),
      svg("text", { x: (LEFT + RIGHT) / 2, y, "text-anchor": "middle" }, "30 s"),
      svg("text", { x: RIGHT, y, "text-anchor": "end" }, "now"),
    ];
  }

  /** @param {number} now @param {number} top */
  #line(now, top) {
    const steps = this.#points.map(({ at, value }, index) => {
      if (value === null) return "";
      const x = RIGHT - ((RIGHT - LEFT) * (now - at)) / SPAN_MS;
      const y = BOTTOM - ((BOTTOM - TOP) * value) / top;
      const continues = typeof this.#points[index - 1]?.value === "number";
      // `h0` makes a point that stands alone show as a dot.
      return continues ? `L${x} ${y}` : `M${x} ${y}h0`;
    });
    return steps.join("");
  }
}

/** To 1, 2 or 5 times a power of ten. @param {number} number */
function roundUp(number) {
  const power = 10 ** Math.floor(Math.log10(number));
  return power * ([1, 2, 5].find((digit) => digit * power >= number) ?? 10);
}
