import { html, nothing, repeat } from "../../vendor/lit.js";
import { api, getSessionPath } from "../core/api.js";
import { formatDate, interpolate, gettext } from "../core/i18n.js";
import { renderIcon } from "../core/icons.js";
import { ROUTER, inbox } from "../core/inbox.js";
import { getSessionUrl } from "../core/site-config.js";
import { renderIconButton } from "../shared/buttons.js";
import { confirmAction } from "../shared/confirm.js";
import { isEnter } from "../shared/keys.js";
import { PagedList } from "./paged-list.js";

const DAY_MS = 86_400_000;
const RELOAD_DELAY_MS = 150;

/** Return the title of `session`, or the default title if it has none. */
export const getSessionTitle = (session) => session?.title || gettext("New chat");

function getDateGroupLabel({ lastActive }) {
  const daysAgo = Math.ceil((new Date().setHours(0, 0, 0, 0) - new Date(lastActive)) / DAY_MS);
  if (daysAgo <= 0) return gettext("Today");
  if (daysAgo === 1) return gettext("Yesterday");
  return daysAgo <= 7 ? gettext("Previous 7 days") : formatDate(lastActive, { month: "long", year: "numeric" });
}

/** `<matrix-sessions current>` lists the user's sessions, and emits `matrix-listed` when the list changes. */
class Sessions extends PagedList {
  static properties = { current: {}, renamingId: { state: true } };
  path = "sessions";
  #reloadTimer;

  connectedCallback() {
    super.connectedCallback();
    const subscribe = () =>
      inbox.call(ROUTER, "$watchSessions").then(
        () => this.#scheduleReload(),
        () => {},
      );
    inbox.on("$hello", subscribe, this.signal);
    inbox.on("$sessionsChanged", () => this.#scheduleReload(), this.signal);
  }

  updated(changed) {
    if (changed.has("items") && this.items) this.emit("matrix-listed", this.items);
  }

  #scheduleReload() {
    this.#reloadTimer ??= setTimeout(() => {
      this.#reloadTimer = null;
      this.reload();
    }, RELOAD_DELAY_MS);
  }

  async #deleteSession(session) {
    const text = interpolate(
      gettext("“%(title)s” and its messages will be gone for good. Saved facts and plans stay."),
      {
        title: getSessionTitle(session),
      },
    );
    const isConfirmed = await confirmAction({
      title: gettext("Delete this chat?"),
      text,
      confirmLabel: gettext("Delete"),
    });
    if (!isConfirmed) return this.#focusLink(session);
    await this.mutateAndReload(() => api.delete(getSessionPath(session.sessionId)));
    this.focusAfterUpdate("input");
  }

  #focusLink({ sessionId }) {
    this.focusAfterUpdate(`[data-session="${CSS.escape(sessionId)}"]`);
  }

  #renderTitleInput(session) {
    const finishRename = (title) => {
      if (!this.renamingId) return;
      this.renamingId = null;
      if (title && title !== session.title)
        this.mutateAndReload(() => api.patch(getSessionPath(session.sessionId), { title }));
    };
    const onKeyDown = (event) => {
      if (event.isComposing || !(isEnter(event) || event.key === "Escape")) return;
      event.preventDefault();
      finishRename(event.key === "Enter" && event.target.value.trim());
      this.#focusLink(session);
    };
    return html`<input class="grow title" maxlength="200" aria-label=${gettext("Title")} .value=${session.title}
      @focus=${({ target }) => target.select()} @keydown=${onKeyDown}
      @blur=${({ target }) => finishRename(target.value.trim())} />`;
  }

  #renderRow(session) {
    const { sessionId, forkedFrom, memory } = session;
    if (this.renamingId === sessionId) return html`<li class="row">${this.#renderTitleInput(session)}</li>`;
    const startRename = () => {
      this.renamingId = sessionId;
      this.focusAfterUpdate(".title");
    };
    return html`<li class="row">
      <a class="row grow" href=${getSessionUrl(sessionId)} data-session=${sessionId} title=${getSessionTitle(session)}
        aria-current=${sessionId === this.current ? "page" : nothing}>
        ${forkedFrom ? renderIcon("GitBranch") : nothing}${memory ? nothing : renderIcon("EyeOff")}
        <span class="truncated" dir="auto">${getSessionTitle(session)}</span>
      </a>
      <span class="tools">
        ${renderIconButton("Pencil", gettext("Rename"), startRename)}
        ${renderIconButton("Trash2", gettext("Delete"), () => this.#deleteSession(session))}
      </span>
    </li>`;
  }

  render() {
    const renderGroup = ([name, sessions]) =>
      html`<h2>${name}</h2>
        <ul class="plain">${repeat(
          sessions,
          ({ sessionId }) => sessionId,
          (session) => this.#renderRow(session),
        )}</ul>`;
    const emptyMessage = this.searchQuery
      ? gettext("No chat has those words.")
      : gettext("Your chats will appear here.");
    return html`${this.renderSearchBox(gettext("Search chats"))}
      <div class="sessions">
        ${this.actionError?.code === "disconnected" ? nothing : this.renderActionError()}
        ${repeat(Map.groupBy(this.items ?? [], getDateGroupLabel), ([name]) => name, renderGroup)}
        ${this.items?.length === 0 ? html`<p class="muted small">${emptyMessage}</p>` : nothing} ${this.renderMoreButton()}
      </div>`;
  }
}

customElements.define("matrix-sessions", Sessions);
