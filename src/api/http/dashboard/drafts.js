// What the user has typed into an editor is dropped only after a question.

import { byId } from "./dom.js";

/** Whether an editor is open. */
export const hasDraft = () => byId("detail").querySelector(".editor") !== null;

const hasEdits = () => byId("detail").querySelector(".editor.edited") !== null;

export const mayDropDraft = () => !hasEdits() || confirm("Discard what you have typed?");

export function startGuardingDrafts() {
  byId("detail").addEventListener("input", ({ target }) => {
    if (target instanceof Element) target.closest(".editor")?.classList.add("edited");
  });
  addEventListener("beforeunload", (event) => hasEdits() && event.preventDefault());
}
