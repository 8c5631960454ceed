// The form that edits a value, its content type and its expiry. Bytes that are not text never enter the textarea.

import { asText, fromText } from "./bytes.js";
import { button, html, labelled, note } from "./dom.js";
import { expiryInput } from "./expiry_input.js";
import { size } from "./format.js";
import { isJson } from "./json_text.js";
import { toEditable } from "./line_ends.js";
import { OCTET_STREAM } from "./stored_value.js";

/** @import { Actions } from "./actions.js" */
/** @import { Draft } from "./stored_value.js" */

/** A textarea with more is too slow to type in. */
const LARGEST_TEXT = 1024 * 1024;
const LARGEST_VALUE = 16 * 1024 * 1024;

/** @param {{draft: Draft, label: string, expiryHint: string, actions: Actions,
 *   save: (edited: Draft) => Promise<unknown>, cancel: () => void}} options */
export function editor({ draft, label, expiryHint, actions, save, cancel }) {
  const text = draft.bytes.length <= LARGEST_TEXT ? asText(draft.bytes) : null;
  const editable = text === null ? null : toEditable(text);
  const textarea = html("textarea", { rows: 10, spellcheck: false, ariaLabel: "Value", value: editable?.shown ?? "" });
  const contentType = html("input", { value: draft.contentType, autocapitalize: "off" });
  const ttl = expiryInput({ value: draft.ttl, placeholder: "the namespace's default" });
  const upload = html("input", { type: "file" });
  upload.onchange = () => {
    const file = upload.files?.[0];
    textarea.disabled = file !== undefined;
    contentType.value = file ? file.type || OCTET_STREAM : draft.contentType;
  };

  const editedBytes = async () => {
    const file = upload.files?.[0];
    if (file && file.size > LARGEST_VALUE) throw new Error(`a value has at most ${size(LARGEST_VALUE)}`);
    if (file) return new Uint8Array(await file.arrayBuffer());
    if (!editable) return draft.bytes;
    const edited = editable.restore(textarea.value);
    if (/[/+]json\s*(;|$)/i.test(contentType.value) && !isJson(edited)) {
      throw new Error("the text is not JSON. Correct it, or change the content type");
    }
    return fromText(edited);
  };
  const submit = async () =>
    save({ bytes: await editedBytes(), contentType: contentType.value.trim(), ttl: ttl.text() });

  const hint =
    editable?.hint ??
    `This cannot be edited as text, which takes UTF-8 of up to ${size(LARGEST_TEXT)}. It stays as it is unless you choose a file.`;
  const form = actions.form(
    label,
    submit,
    editable && textarea,
    hint !== "" && note(hint),
    labelled("Content type", contentType),
    ttl.element,
    expiryHint !== "" && note(expiryHint),
    labelled("Replace with a file", upload),
  );
  form.append(button("Cancel", cancel));
  form.classList.add("editor");
  return form;
}
