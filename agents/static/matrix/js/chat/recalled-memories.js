import { html, nothing } from "../../vendor/lit.js";
import { api } from "../core/api.js";
import { BaseElement } from "../core/base-element.js";
import { formatDate, interpolate, gettext, ngettext } from "../core/i18n.js";
import { renderIcon } from "../core/icons.js";
import { siteConfig } from "../core/site-config.js";

function renderMemory(memory) {
  if (!memory) return html`<li class="muted">${gettext("A memory that has since been forgotten")}</li>`;
  return html`<li class="row">
    <span class="grow pre-wrap" dir="auto">${memory.content}</span>
    <span class="muted small">${formatDate(memory.createdAt)}</span>
  </li>`;
}

/**
 * `<matrix-recalled .references>` lists the memories recalled for a reply. Frames contain only ids, so the content of
 * a forgotten memory is not shown.
 */
class RecalledMemories extends BaseElement {
  static properties = { references: { attribute: false }, memoriesById: { state: true } };

  async #toggleList() {
    if (this.memoriesById) return (this.memoriesById = null);
    const ids = this.references.map(({ id }) => id).join();
    const page = await this.runAction(() => api.get("memories", { ids, limit: this.references.length }));
    if (page) this.memoriesById = new Map(page.items.map((memory) => [memory.id, memory]));
  }

  #renderList() {
    return html`<div class="recalled stack">
      <ul class="plain stack">${this.references.map(({ id }) => renderMemory(this.memoriesById.get(id)))}</ul>
      <a href=${siteConfig.memoriesUrl}>${gettext("Manage memories")}</a>
    </div>`;
  }

  render() {
    const count = this.references.length;
    return html`<button class="quiet" aria-expanded=${Boolean(this.memoriesById)} @click=${this.#toggleList}>
        ${renderIcon("Brain")}${interpolate(ngettext("%(count)s memory", "%(count)s memories", count), { count })}
      </button>
      ${this.memoriesById ? this.#renderList() : nothing}${this.renderActionError()}`;
  }
}

customElements.define("matrix-recalled", RecalledMemories);
