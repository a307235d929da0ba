import { html, nothing, repeat } from "../../vendor/lit.js";
import { api } from "../core/api.js";
import { formatDate, interpolate, gettext, formatDateTime } from "../core/i18n.js";
import { getSessionUrl } from "../core/site-config.js";
import { renderIconButton } from "../shared/buttons.js";
import { confirmAction } from "../shared/confirm.js";
import { renderEditor } from "../shared/editor.js";
import { PagedList } from "./paged-list.js";

const MAX_QUOTE_LENGTH = 160;

const KIND_BADGES = { fact: [gettext("Fact"), "success"], episode: [gettext("You said"), ""] };

function renderVersions([, ...earlierVersions]) {
  const renderVersion = ({ content, createdAt, editedAt }) =>
    html`<li><p class="pre-wrap" dir="auto">${content}</p><p class="muted small">${formatDateTime(editedAt ?? createdAt)}</p></li>`;
  return html`<ol class="plain stack versions" aria-label=${gettext("Earlier versions")}>
    ${
      earlierVersions.length
        ? earlierVersions.map(renderVersion)
        : html`<li class="muted">${gettext("It has never been changed.")}</li>`
    }
  </ol>`;
}

function renderMetadata({ kind, target, createdAt, editedAt, sessionId, correctedBy }) {
  const [label, tone] = KIND_BADGES[kind];
  return html`<p class="row wrap grow muted small metadata">
    <span class="badge ${tone}">${label}</span>
    ${correctedBy ? html`<span class="badge warning">${gettext("Since corrected")}</span>` : nothing}
    <span>${target}</span>
    <span>${editedAt ? interpolate(gettext("Edited %(date)s"), { date: formatDate(editedAt) }) : formatDate(createdAt)}</span>
    ${sessionId ? html`<a href=${getSessionUrl(sessionId)}>${gettext("Open its chat")}</a>` : nothing}
  </p>`;
}

/** `<matrix-memories>` lists the user's memories, with search, edit and forget actions. */
class Memories extends PagedList {
  static properties = { editingId: { state: true }, history: { state: true } };
  path = "memories";

  #setEditingId(id) {
    const previousId = this.editingId;
    this.editingId = id;
    this.focusAfterUpdate(id ? "textarea" : `[data-memory="${previousId}"] button`);
  }

  async #saveMemory({ id }, content) {
    if (!(await this.mutateAndReload(() => api.patch(`memories/${id}`, { content })))) return;
    this.history = null;
    this.#setEditingId(null);
  }

  async #toggleHistory({ id }) {
    if (this.history?.id === id) return (this.history = null);
    const page = await this.runAction(() => api.get(`memories/${id}/history`));
    if (page) this.history = { id, versions: page.items };
  }

  async #forgetMemory({ id, content }) {
    const quote = content.length > MAX_QUOTE_LENGTH ? `${content.slice(0, MAX_QUOTE_LENGTH)}…` : content;
    const text = interpolate(gettext("“%(quote)s” will never be recalled again. The chat it came from stays."), {
      quote,
    });
    if (!(await confirmAction({ title: gettext("Forget this?"), text, confirmLabel: gettext("Forget") }))) return;
    await this.mutateAndReload(() => api.delete(`memories/${id}`));
    this.focusAfterUpdate("input");
  }

  #renderEditor(memory) {
    return renderEditor({
      text: memory.content,
      label: gettext("Memory"),
      submitLabel: gettext("Save"),
      onSave: (content) => this.#saveMemory(memory, content),
      onCancel: () => this.#setEditingId(null),
    });
  }

  #renderRow(memory) {
    if (this.editingId === memory.id) return html`<li>${this.#renderEditor(memory)}</li>`;
    const showsHistory = this.history?.id === memory.id;
    return html`<li class="stack memory" data-memory=${memory.id}>
      <p class="pre-wrap" dir="auto">${memory.content}</p>
      <div class="row">
        ${renderMetadata(memory)}
        <span class="buttons">
          ${renderIconButton("Pencil", gettext("Edit"), () => this.#setEditingId(memory.id))}
          ${renderIconButton("History", gettext("History"), () => this.#toggleHistory(memory), { pressed: showsHistory })}
          ${renderIconButton("Trash2", gettext("Forget"), () => this.#forgetMemory(memory))}
        </span>
      </div>
      ${showsHistory ? renderVersions(this.history.versions) : nothing}
    </li>`;
  }

  #renderList() {
    if (!this.items) return nothing;
    if (this.items.length) {
      return html`<p class="muted small" ?hidden=${!this.searchQuery}>${gettext("Closest matches first")}</p>
        <ul class="plain rows">${repeat(
          this.items,
          ({ id }) => id,
          (memory) => this.#renderRow(memory),
        )}</ul>`;
    }
    return html`<p class="empty-state">${gettext("Nothing yet. What you tell an assistant will appear here.")}</p>`;
  }

  render() {
    return html`${this.renderSearchBox(gettext("Search memories"))}${this.renderActionError()}${this.#renderList()}${this.renderMoreButton()}`;
  }
}

customElements.define("matrix-memories", Memories);
