import { guard, html, nothing, repeat } from "../../vendor/lit.js";
import { gettext } from "../core/i18n.js";
import { renderIcon } from "../core/icons.js";
import { inbox } from "../core/inbox.js";
import { renderIconButton } from "../shared/buttons.js";
import { showEditor } from "./actions.js";
import "./composer.js";
import { renderConnectionNotice, renderStarterNotice } from "./notices.js";
import { renderActorPicker, renderChatOptions } from "./pickers.js";
import "./plan.js";
import { renderTurn } from "./turn-view.js";
import { renderWelcome } from "./welcome.js";

const STYLESHEET_URL = new URL("../../css/element.css", import.meta.url).href;

function renderTurns(chat) {
  const { turns, activeTurn } = chat.transcript;
  const isOffline = inbox.state === "lost";
  const renderItem = (turn, index) => {
    const isLast = index === turns.length - 1;
    const isQueued = turn.status === "waiting" && turn !== activeTurn;
    const turnContext = { isLast, isQueued, isOffline, approvals: chat.approvals };
    return guard([turn, turn.version, ...Object.values(turnContext)], () => renderTurn(turn, chat, turnContext));
  };
  return repeat(turns, (turn) => turn.requestId, renderItem);
}

function renderHistoryButton(chat) {
  if (chat.transcript.hasOlder) {
    return html`<button class="quiet history-button"
      @click=${() => chat.loadOlder()}>${gettext("Show earlier messages")}</button>`;
  }
  const parentSessionId = chat.session?.forkedFrom;
  if (!parentSessionId) return nothing;
  return html`<button class="quiet history-button" @click=${() => chat.open(parentSessionId)}>
    ${renderIcon("GitBranch")}${gettext("This is a branch. Open the original chat")}
  </button>`;
}

/** Return whether the session failed to load. */
const hasLoadFailed = (chat) => chat.loading && chat.actionError && !chat.session;

/** Render the shadow tree of `<matrix-chat>`. */
export function renderChat(chat) {
  const { transcript, scrollController } = chat;
  const isEmpty = !transcript.turns.length && !chat.loading;
  // `hidden` prevents a flash of unstyled content. The stylesheet overrides it once loaded.
  return html`<link rel="stylesheet" href=${STYLESHEET_URL} />
    <div class="hidden-until-styled" hidden><div class="chat" @matrix-decided=${() => chat.refreshApprovals()}>
      <div class="bar row">
        <slot name="start"></slot>${renderActorPicker(chat)}<span class="grow"></span>
        ${renderIconButton("SquarePen", gettext("New chat"), () => chat.newChat())}
      </div>
      <div class="pane" tabindex="0" role="region" aria-label=${gettext("Conversation")}>
        <div class="column">${isEmpty ? renderWelcome(chat) : [renderHistoryButton(chat), renderTurns(chat)]}</div>
      </div>
      <div class="chat-footer column">
        <button class="round scroll-to-end" aria-label=${gettext("Go to the latest message")}
          ?hidden=${scrollController.autoScroll}
          @click=${() => scrollController.scrollToEnd()}>${renderIcon("ArrowDown")}</button>
        <div role="status" class="connection">${renderConnectionNotice()}</div>
        ${chat.renderActionError()}
        ${
          hasLoadFailed(chat)
            ? html`<button @click=${() => chat.initialize()}>${gettext("Try again")}</button>`
            : nothing
        }
        <matrix-plan .target=${chat.actor?.promptable && chat.usesMemory ? chat.target : null}></matrix-plan>
        <matrix-composer draft-key=${`${chat.storageKey}:${chat.sessionId ?? ""}`}
          .busy=${Boolean(transcript.activeTurn)} .options=${renderChatOptions(chat)}
          @send=${({ detail }) => chat.send(detail)} @stop=${() => chat.stop()}
          @edit-last=${() => showEditor(chat, transcript.lastEditableTurn)}></matrix-composer>
        ${chat.currentUser?.model.starter ? renderStarterNotice(chat.currentUser.model) : nothing}
      </div>
      <div class="visually-hidden announcer" aria-live="polite" aria-atomic="true">${chat.announcement}</div>
    </div></div>`;
}
