import { html, render } from "../../vendor/lit.js";
import { gettext } from "../core/i18n.js";

/** Show a modal confirmation dialog for an irreversible action. Resolves to whether the user confirmed. */
export function confirmAction({ title, text, confirmLabel }) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.ariaLabel = title;
  render(
    html`<form method="dialog" class="stack">
      <h2>${title}</h2>
      <p class="muted">${text}</p>
      <div class="row end">
        <button autofocus>${gettext("Cancel")}</button>
        <button class="destructive" value="yes">${confirmLabel}</button>
      </div>
    </form>`,
    dialog,
  );
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}
