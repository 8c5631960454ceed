// Shows a long listing a page at a time, and always says whether there is more.

import { explain, getJson } from "./api.js";
import { fromText, percentEncode } from "./bytes.js";
import { button, fill, html, note, row, setText } from "./dom.js";
import { exact } from "./format.js";

/** @import { Item } from "./wire.d.ts" */
/** @typedef {{offset: number, cursor: string}} Position Where a page starts. */
/** @typedef {{items: Item[], cursor: ?string, total?: number}} Page `cursor` is null on the last. */
/** @typedef {(from: Position) => Promise<Page>} Source */

const PAGE_SIZE = 100;
/** A scan may give empty pages before its end. After so many, the user decides whether to go on. */
const MOST_EMPTY_PAGES = 20;

/** Keys, fields or a set's members. @param {string} path @param {string} prefix
 * @param {boolean} withValues Only then does a member come with its expiry and its context. @returns {Source} */
export function byCursor(path, prefix, withValues) {
  const query = `limit=${PAGE_SIZE}&values=${withValues}&prefix=${percentEncode(fromText(prefix))}`;
  return byPages((cursor) => getJson(`${path}?${query}&cursor=${encodeURIComponent(cursor)}`));
}

/** @param {(cursor: string, limit: number) => Promise<Page>} read The first cursor is empty. @returns {Source} */
export function byPages(read) {
  return async ({ cursor }) => {
    /** @type {Page} */
    let page = { items: [], cursor };
    for (let tries = 0; tries < MOST_EMPTY_PAGES && page.items.length === 0 && page.cursor !== null; tries++) {
      page = await read(page.cursor, PAGE_SIZE);
    }
    return page;
  };
}

/** A list or a sorted set. @param {string} path @returns {Source} */
export function byOffset(path) {
  return async ({ offset }) => {
    const { items, length } = await getJson(`${path}?limit=${PAGE_SIZE}&offset=${offset}`);
    return { items, total: length, cursor: offset + items.length < length ? "" : null };
  };
}

export class Pager {
  #content = html("div", { className: "page" });
  #count = html("span", { className: "quiet count", role: "status" });
  #previous = button("Previous", () => this.#trail.length > 1 && this.#load(this.#trail.slice(0, -1)));
  #next = button("Next", () => this.#following && this.#load([...this.#trail, this.#following]));
  element = html("div", { className: "pager" }, row(this.#count, this.#previous, this.#next), this.#content);

  /** The start of each page up to the one that is shown. @type {Position[]} */
  #trail = [{ offset: 0, cursor: "" }];
  /** @type {?Position} */
  #following = null;
  /** Counts loads, so that a slow one cannot replace a later one. */
  #loads = 0;

  /** @param {Source} source @param {(items: Item[], offset: number) => Node} render */
  constructor(source, render) {
    this.source = source;
    this.render = render;
    this.#showButtons();
  }

  /** Goes to the first page of another listing. @param {Source} source */
  restart(source) {
    this.source = source;
    this.#following = null;
    this.#trail = this.#trail.slice(0, 1);
    return this.reload();
  }

  reload() {
    return this.#load(this.#trail);
  }

  /** @param {Position[]} trail */
  async #load(trail) {
    const load = ++this.#loads;
    const from = trail[trail.length - 1];
    setText(this.#count, "Loading…");
    try {
      const page = await this.source(from);
      if (load !== this.#loads) return;
      // The last item of the last page has gone.
      if (page.items.length === 0 && page.cursor === null && trail.length > 1) {
        await this.#load(trail.slice(0, -1));
        return;
      }
      this.#trail = trail;
      this.#following = page.cursor === null ? null : { offset: from.offset + page.items.length, cursor: page.cursor };
      setText(this.#count, describe(page, from.offset));
      fill(this.#content, page.items.length > 0 ? this.render(page.items, from.offset) : note("Nothing here."));
      this.#content.scrollTop = 0;
    } catch (error) {
      if (load !== this.#loads) return;
      setText(this.#count, "");
      fill(this.#content, html("p", { className: "bad", role: "alert" }, explain(error)));
    }
    this.#showButtons();
  }

  #showButtons() {
    const isOnlyPage = this.#trail.length === 1 && !this.#following;
    this.#previous.hidden = isOnlyPage;
    this.#next.hidden = isOnlyPage;
    this.#previous.ariaDisabled = String(this.#trail.length === 1);
    this.#next.ariaDisabled = String(!this.#following);
  }
}

/** @param {Page} page @param {number} offset */
function describe({ items, cursor, total }, offset) {
  if (items.length === 0) return cursor === null ? "" : "More may follow";
  const end = offset + items.length;
  const range = `${exact(offset + 1)}–${exact(end)}`;
  return total === undefined && cursor !== null ? `${range}, more may follow` : `${range} of ${exact(total ?? end)}`;
}
