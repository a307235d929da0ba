import { html, nothing } from "../../vendor/lit.js";
import { BaseElement } from "../core/base-element.js";
import { gettext } from "../core/i18n.js";
import { renderIcon } from "../core/icons.js";

const CONFIRMATION_DURATION_MS = 1500;

/** Render a button that shows only an icon, with `label` as its tooltip and accessible name. */
export const renderIconButton = (iconName, label, onClick, { pressed = nothing } = {}) =>
  html`<button type="button" class="quiet square" title=${label} aria-label=${label} aria-pressed=${pressed}
    @click=${onClick}>${renderIcon(iconName)}</button>`;

/** `<matrix-copy .text label>` copies `text` to the clipboard and shows a confirmation. */
class CopyButton extends BaseElement {
  static properties = { label: {}, copied: { state: true } };

  async #copyText() {
    await navigator.clipboard.writeText(this.text);
    this.copied = true;
    setTimeout(() => (this.copied = false), CONFIRMATION_DURATION_MS);
  }

  render() {
    if (!navigator.clipboard) return nothing; // unavailable over plain HTTP
    const [iconName, label] = this.copied ? ["Check", gettext("Copied")] : ["Copy", this.label];
    return renderIconButton(iconName, label, () => this.#copyText());
  }
}

customElements.define("matrix-copy", CopyButton);
