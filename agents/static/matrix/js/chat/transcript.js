import { api, getSessionPath } from "../core/api.js";
import { Turn } from "./turn.js";

/** Enough turns to fill a screen. Opening a session loads only this many. */
const TURNS_PER_PAGE = 20;

/** The loaded turns of one session, oldest first: one or more stored pages, then the live turns. */
export class Transcript {
  turns = [];
  #turnsByRequestId = new Map();
  #olderCursor = null;

  /** Return whether an older page of turns exists. */
  get hasOlder() {
    return Boolean(this.#olderCursor);
  }

  /** Return the running turn, or else the first queued turn. */
  get activeTurn() {
    return this.turns.find((turn) => turn.status === "running" || turn.status === "waiting");
  }

  /** Return the last ended turn that has its own prompt. */
  get lastEditableTurn() {
    return this.turns.findLast((turn) => turn.ended && turn.hasOwnPrompt);
  }

  /** Prepend the next page of ended turns, and return the API response. */
  async loadOlder(sessionId) {
    const query = { limit: TURNS_PER_PAGE, cursor: this.#olderCursor };
    const page = await api.get(`${getSessionPath(sessionId)}/turns`, query);
    this.#olderCursor = page.next;
    for (const { frames, ...storedFields } of page.items) {
      if (this.#turnsByRequestId.has(storedFields.requestId)) continue;
      this.turns.unshift(
        this.#indexTurn(new Turn({ ...storedFields, status: "done", copied: !frames.length }, frames)),
      );
    }
    this.#markRetries();
    return page;
  }

  /** Append a turn created from `fields`, and return it. */
  addTurn(fields) {
    const turn = this.#indexTurn(new Turn(fields));
    this.turns.push(turn);
    return turn;
  }

  /** Remove `turn` from the transcript. */
  removeTurn(turn) {
    this.turns = this.turns.filter((other) => other !== turn);
    this.#turnsByRequestId.delete(turn.requestId);
  }

  /** Apply `frame` to its turn, creating the turn if necessary, and return the turn. */
  applyFrame(frame) {
    const turn = this.#turnsByRequestId.get(frame.requestId) ?? this.addTurn({ requestId: frame.requestId });
    turn.applyFrame(frame);
    if (frame.phase === "accepted") this.#positionAcceptedTurn(turn);
    return turn;
  }

  #positionAcceptedTurn(turn) {
    // A request cancelled while queued stored no message, so the request that resumes it carries its prompt.
    const resumedTurn = this.#turnsByRequestId.get(turn.resumeId);
    if (turn.prompt && resumedTurn?.status === "cancelled" && !resumedTurn.startedAt) this.removeTurn(resumedTurn);
    // Use the server's order: a prompt from another tab may have been accepted first.
    this.turns.sort((a, b) => getSortKey(a) - getSortKey(b));
    this.#markRetries();
  }

  #markRetries() {
    this.turns.forEach((turn, index) => {
      const isRetry = index > 0 && isRetryOf(turn, this.turns[index - 1]);
      if (isRetry !== turn.isRetry) turn.update({ isRetry });
    });
  }

  /** Return the turn whose prompt `turn` answers. A continuation or a retry has no prompt of its own. */
  findPromptTurn(turn) {
    return this.turns.slice(0, this.turns.indexOf(turn) + 1).findLast(({ hasOwnPrompt }) => hasOwnPrompt);
  }

  #indexTurn(turn) {
    this.#turnsByRequestId.set(turn.requestId, turn);
    return turn;
  }
}

/** Return whether `turn` retries `previous`. A turn copied by a fork has no frames, and so no `resumeId`. */
const isRetryOf = (turn, previous) =>
  turn.prompt === previous.prompt && (turn.copied ? !previous.text : turn.resumeId === previous.requestId);

const getSortKey = (turn) => (turn.copied ? 0 : (turn.acceptedAt ?? Number.MAX_SAFE_INTEGER));
