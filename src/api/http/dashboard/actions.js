// Runs the user's writes: one at a time, with any error shown in place, so that nothing typed is lost.

import { explain } from "./api.js";
import { button, html, setText } from "./dom.js";

/** @import { Child } from "./dom.js" */

/** Controls of which only one may write at a time. */
export class Actions {
  /** The caller puts this beside the controls. */
  error = html("p", { className: "bad", role: "alert" });
  #isBusy = false;

  /** @param {() => Promise<void>} afterWrite Shows the outcome. */
  constructor(afterWrite) {
    this.afterWrite = afterWrite;
  }

  /** @param {string} label @param {() => Promise<unknown>} write
   * @param {string} [question] For a write that destroys something, and that the user must confirm. */
  button(label, write, question) {
    const control = button(
      label,
      (event) => {
        // The second click of a double click may land on a button that has only just appeared.
        if (event.detail > 1 || this.#isBusy) return;
        if (!question || confirm(question)) this.#run(control, write);
      },
      question ? "danger" : "",
    );
    return control;
  }

  /** @param {string} label Of the button that submits it. @param {() => Promise<unknown>} write @param {...Child} fields */
  form(label, write, ...fields) {
    const submit = html("button", { className: "primary" }, label);
    const form = html("form", { className: "row" }, ...fields, submit);
    form.onsubmit = (event) => {
      event.preventDefault();
      if (!this.#isBusy) this.#run(submit, write);
    };
    return form;
  }

  /** @param {HTMLElement} control @param {() => Promise<unknown>} write */
  async #run(control, write) {
    this.#isBusy = true;
    // `disabled` would take the focus away.
    control.ariaDisabled = "true";
    setText(this.error, "");
    try {
      await write();
      await this.afterWrite();
    } catch (error) {
      setText(this.error, explain(error));
      this.error.scrollIntoView({ block: "nearest" });
    } finally {
      this.#isBusy = false;
      control.ariaDisabled = null;
    }
  }
}
