// The input of an expiry. It takes a date as the page shows one, and refuses one that would delete at once.

import { html, labelled } from "./dom.js";

/** @param {Partial<HTMLInputElement>} properties */
export function expiryInput(properties) {
  const input = html("input", { ...properties, autocapitalize: "off" });
  return { element: labelled("Expiry: 30m, 2030-01-31 12:00:00 UTC or none", input), text: () => input.value.trim() };
}

/** The `ttl` that the API takes for what was typed. @param {string} text */
export function toTtl(text) {
  const [, day, time = "00:00:00"] = text.match(/^(\d{4}-\d\d-\d\d)(?: (\d\d:\d\d:\d\d) UTC)?$/) ?? [];
  const ttl = day ? `${day}T${time}Z` : text;
  if (/^\d{4}-/.test(ttl) && Date.parse(ttl) <= Date.now()) {
    throw new Error(`${text} has passed, so nothing was written. To delete, use Delete`);
  }
  return ttl;
}
