import { html, nothing } from "../../vendor/lit.js";
import { api } from "../core/api.js";
import { formatDate, interpolate, gettext, formatDateTime } from "../core/i18n.js";
import { renderIcon } from "../core/icons.js";
import "../shared/buttons.js";
import { confirmAction } from "../shared/confirm.js";
import { PagedList } from "./paged-list.js";

/** `<matrix-tokens>` lists, creates and revokes the user's API tokens. */
class Tokens extends PagedList {
  static properties = { createdToken: { state: true } };
  path = "tokens";

  async #createToken(event) {
    event.preventDefault();
    const form = event.target;
    const succeeded = await this.mutateAndReload(async () => {
      this.createdToken = await api.post("tokens", { name: form.elements.label.value });
    });
    if (succeeded) form.reset();
  }

  async #revokeToken({ id, name }) {
    const text = interpolate(gettext("Whatever uses “%(name)s” will stop working at once."), { name });
    if (!(await confirmAction({ title: gettext("Revoke this token?"), text, confirmLabel: gettext("Revoke") }))) return;
    if (this.createdToken?.id === id) this.createdToken = null;
    await this.mutateAndReload(() => api.delete(`tokens/${id}`));
    this.focusAfterUpdate("input");
  }

  #renderSecret({ token }) {
    return html`<div class="notice success" role="status">
      ${renderIcon("KeyRound")}
      <div class="grow">
        <p>${gettext("Copy it now. It will not be shown again.")}</p>
        <code class="secret">${token}</code>
      </div>
      <matrix-copy label=${gettext("Copy token")} .text=${token}></matrix-copy>
    </div>`;
  }

  #renderRow(token) {
    const createdLabel = interpolate(gettext("Created %(date)s"), { date: formatDate(token.createdAt) });
    const lastUsedLabel = token.lastUsedAt
      ? interpolate(gettext("Last used %(time)s"), { time: formatDateTime(token.lastUsedAt) })
      : gettext("Never used");
    return html`<li class="row">
      <div class="grow">
        <p class="truncated">${token.name}</p>
        <p class="muted small"><code>${token.prefix}…</code> · ${createdLabel} · ${lastUsedLabel}</p>
      </div>
      <button class="quiet" @click=${() => this.#revokeToken(token)}>${gettext("Revoke")}</button>
    </li>`;
  }

  render() {
    const label = gettext("Name of the new token");
    return html`<form class="row" @submit=${this.#createToken}>
        <input class="grow" name="label" required maxlength="100" autocomplete="off"
          placeholder=${label} aria-label=${label} />
        <button class="primary">${gettext("Create token")}</button>
      </form>
      ${this.renderActionError()} ${this.createdToken ? this.#renderSecret(this.createdToken) : nothing}
      ${
        this.items?.length
          ? html`<ul class="plain rows">${this.items.map((token) => this.#renderRow(token))}</ul>`
          : nothing
      }
      ${this.renderMoreButton()}`;
  }
}

customElements.define("matrix-tokens", Tokens);
