import { html } from "../../vendor/lit.js";
import { gettext } from "../core/i18n.js";
import { isSubmitKey } from "./keys.js";

/** Render an inline form that edits `text`. Enter calls `onSave` and Escape calls `onCancel`. */
export function renderEditor({ text, label, submitLabel, onSave, onCancel }) {
  const onSubmit = (event) => {
    event.preventDefault();
    const editedText = event.currentTarget.elements.text.value.trim();
    if (editedText) onSave(editedText);
  };
  const onKeyDown = (event) => {
    if (isSubmitKey(event) && event.target.name === "text") onSubmit(event);
    if (event.key === "Escape" && !event.isComposing) onCancel();
  };
  return html`<form class="stack editor" @submit=${onSubmit} @keydown=${onKeyDown}>
    <textarea name="text" dir="auto" rows="3" aria-label=${label} .value=${text}></textarea>
    <div class="row end">
      <button type="button" @click=${onCancel}>${gettext("Cancel")}</button>
      <button class="primary">${submitLabel}</button>
    </div>
  </form>`;
}
