/** User actions on a turn. */
import { ROUTER } from "../core/inbox.js";

const callRouter = (chat, op, payload) => chat.runAction(() => chat.sendTo(ROUTER, op, payload));

/** Cancel a running or queued turn. */
export const cancelTurn = (chat, { requestId }) => callRouter(chat, "$cancel", { requestId });

/** Resume a cancelled or failed turn. */
export function resumeTurn(chat, { requestId }) {
  chat.composer.focus();
  callRouter(chat, "$resume", { requestId });
}

/** Store `rating` (1, -1, or 0 to clear it) as the feedback on `turn`. */
export async function rateTurn(chat, turn, rating) {
  if (!(await callRouter(chat, "$feedback", { requestId: turn.requestId, rating }))) return;
  turn.update({ feedback: rating });
  chat.requestUpdate();
}

/** Open the editor on the prompt of `turn`, or close it if `turn` is null. */
export function showEditor(chat, turn) {
  chat.transcript.turns.find(({ editing }) => editing)?.update({ editing: false });
  turn?.update({ editing: true });
  chat.requestUpdate();
  chat.focusAfterUpdate(turn ? ".editor textarea" : ".composer textarea");
}

/** Call `op`, which creates a session and leaves the current one unchanged, then open the new session. */
async function openBranch(chat, op, payload) {
  const newSession = await callRouter(chat, op, payload);
  if (newSession) await chat.open(newSession.sessionId);
}

/** Open a branch in which `prompt` replaces the turn's prompt. */
export const editPrompt = (chat, { requestId }, prompt) => openBranch(chat, "$edit", { requestId, prompt });

/** Open a branch with a new reply to the prompt that `turn` answers. */
export const regenerateReply = (chat, turn) =>
  openBranch(chat, "$regenerate", { requestId: (chat.transcript.findPromptTurn(turn) ?? turn).requestId });

/** Open a branch that copies the session up to and including the turn. */
export const forkSession = (chat, { requestId }) => openBranch(chat, "$fork", { sessionId: chat.sessionId, requestId });
