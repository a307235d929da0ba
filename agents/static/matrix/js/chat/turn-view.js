import { html, nothing } from "../../vendor/lit.js";
import { describeError } from "../core/errors.js";
import { gettext } from "../core/i18n.js";
import { renderIcon } from "../core/icons.js";
import "../shared/approval.js";
import { renderIconButton } from "../shared/buttons.js";
import { renderEditor } from "../shared/editor.js";
import { cancelTurn, editPrompt, forkSession, rateTurn, regenerateReply, resumeTurn, showEditor } from "./actions.js";
import "./markdown.js";
import "./recalled-memories.js";
import { renderTimeline } from "./timeline.js";

const ORIGIN_LABELS = { agent: gettext("Sent by an agent"), trigger: gettext("Sent by a trigger") };
const CONTINUABLE_ERROR_CODES = ["interrupted", "step_limit"];

function renderPrompt(turn, chat) {
  if (turn.editing) {
    return renderEditor({
      text: turn.prompt,
      label: gettext("Edit your message"),
      submitLabel: gettext("Send"),
      onSave: (text) => editPrompt(chat, turn, text),
      onCancel: () => showEditor(chat, null),
    });
  }
  return html`<div class="prompt">
    <h2 class="visually-hidden">${gettext("You said")}</h2>
    ${turn.origin in ORIGIN_LABELS ? html`<span class="badge">${ORIGIN_LABELS[turn.origin]}</span>` : nothing}
    <p class="bubble pre-wrap" dir="auto">${turn.prompt}</p>
    <div class="actions">
      <matrix-copy label=${gettext("Copy message")} .text=${turn.prompt}></matrix-copy>
      ${turn.ended ? renderIconButton("Pencil", gettext("Edit message"), () => showEditor(chat, turn)) : nothing}
    </div>
  </div>`;
}

function renderProgress(turn, chat, { isQueued, isOffline }) {
  if (turn.status === "sending" && isOffline) {
    return html`<p class="row end muted small">
      ${renderIcon("WifiOff")}${gettext("Will be sent when the connection is back")}
    </p>`;
  }
  if (isQueued) {
    const button = renderIconButton("X", gettext("Cancel this message"), () => cancelTurn(chat, turn));
    return html`<p class="row end muted small">${renderIcon("Clock")}${gettext("Waiting")}${button}</p>`;
  }
  return html`<div class="pulse" role="img" aria-label=${gettext("Replying")}></div>`;
}

function renderOutcome(turn, chat, { isLast }) {
  const isRetryable = turn.error && !CONTINUABLE_ERROR_CODES.includes(turn.error.code);
  const [iconName, label] = isRetryable ? ["RefreshCw", gettext("Try again")] : ["Play", gettext("Continue")];
  const button = isLast
    ? html`<button @click=${() => resumeTurn(chat, turn)}>${renderIcon(iconName)}${label}</button>`
    : nothing;
  if (turn.error) {
    return html`<div class="notice ${isRetryable ? "danger" : "warning"}">
      ${renderIcon("CircleAlert")}<span class="grow">${describeError(turn.error)}</span>${button}
    </div>`;
  }
  if (turn.status === "cancelled") {
    return html`<div class="row stopped"><span class="muted small">${gettext("Stopped")}</span>${button}</div>`;
  }
  if (!turn.truncated) return nothing;
  return html`<p class="muted small">${gettext("The reply reached its length limit. Ask for the rest.")}</p>`;
}

function renderActions(turn, chat) {
  const renderRatingButton = (iconName, label, rating) =>
    renderIconButton(iconName, label, () => rateTurn(chat, turn, turn.feedback === rating ? 0 : rating), {
      pressed: turn.feedback === rating,
    });
  return html`<div class="actions">
    ${turn.text ? html`<matrix-copy label=${gettext("Copy reply")} .text=${turn.text}></matrix-copy>` : nothing}
    ${
      turn.copied
        ? nothing
        : [renderRatingButton("ThumbsUp", gettext("Good reply"), 1), renderRatingButton("ThumbsDown", gettext("Bad reply"), -1)]
    }
    ${renderIconButton("RefreshCw", gettext("Regenerate"), () => regenerateReply(chat, turn))}
    ${renderIconButton("GitBranch", gettext("Fork from here"), () => forkSession(chat, turn))}
    ${turn.memories.length ? html`<matrix-recalled .references=${turn.memories}></matrix-recalled>` : nothing}
  </div>`;
}

/** Render `turn`. `turnContext` is `{isLast, isQueued, isOffline, approvals}`. */
export function renderTurn(turn, chat, turnContext) {
  const approvals = turnContext.approvals.filter(({ approvalId }) => turn.approvalIds.includes(approvalId));
  return html`<article class="turn" data-status=${turn.status} aria-busy=${!turn.ended}>
    ${turn.hasOwnPrompt ? renderPrompt(turn, chat) : nothing}
    <div class="reply stack">
      <h2 class="visually-hidden">${gettext("Reply")}</h2>
      ${renderTimeline(turn)}
      <matrix-markdown ?hidden=${!turn.text} .source=${{ text: turn.text, streaming: !turn.ended }}></matrix-markdown>
      ${approvals.map((approval) => html`<matrix-approval .approval=${approval}></matrix-approval>`)}
      ${
        turn.ended
          ? [renderOutcome(turn, chat, turnContext), renderActions(turn, chat)]
          : renderProgress(turn, chat, turnContext)
      }
    </div>
  </article>`;
}
