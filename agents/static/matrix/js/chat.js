import { MatrixActorElement, isTerminalPhase } from "./actor-element.js";
import { cancelTurn } from "./chat/actions.js";
import { getAnnouncement } from "./chat/announcement.js";
import { renderChat } from "./chat/chat-view.js";
import { ScrollController } from "./chat/scroll-controller.js";
import { Transcript } from "./chat/transcript.js";
import { api, getSessionPath } from "./core/api.js";
import { inbox } from "./core/inbox.js";
import { generateId } from "./core/site-config.js";
import { tabStorage } from "./core/tab-storage.js";
import { touchScreenQuery } from "./shared/keys.js";

/** `<matrix-chat>` shows a conversation with an actor. docs/chat.md lists its attributes and events. */
export class MatrixChat extends MatrixActorElement {
  static properties = {
    page: { type: Boolean },
    currentUser: { state: true },
    actors: { state: true },
    session: { state: true },
    approvals: { state: true },
    usesMemory: { state: true },
    loading: { state: true },
    announcement: { state: true },
  };

  transcript = new Transcript();
  scrollController = new ScrollController(this);
  #userAndActorsLoaded;
  #sessionLoaded;
  #approvalsRequest;

  constructor() {
    super();
    Object.assign(this, { actors: [], approvals: [], usesMemory: true, loading: true });
  }

  /** Return the entry of `actors` whose mount is `target`. */
  get actor() {
    return this.actors.find(({ mount }) => mount === this.target);
  }

  /** Return the `<matrix-composer>` element. */
  get composer() {
    return this.renderRoot.querySelector("matrix-composer");
  }

  /** Return the storage key, which is fixed for the full-page chat. */
  get storageKey() {
    return this.page ? "page" : super.storageKey;
  }

  createRenderRoot() {
    return this.attachShadow({ mode: "open" });
  }

  connectedCallback() {
    super.connectedCallback();
    inbox.on("state", () => this.requestUpdate(), this.signal);
    this.initialize();
  }

  firstUpdated() {
    this.scrollController.attach(this.renderRoot.querySelector(".pane"));
  }

  render() {
    return renderChat(this);
  }

  /** Load the user and the actors, resend the prompts that were pending at the last reload, and open the session. */
  async initialize() {
    this.#userAndActorsLoaded = this.#loadUserAndActors();
    const pendingPrompts = this.outbox.pendingPrompts;
    const results = await Promise.allSettled(pendingPrompts.map((prompt) => this.outbox.send(prompt)));
    const initialSessionId = this.sessionId ?? (this.page ? null : tabStorage.get(this.storageKey));
    await this.open(results.at(-1)?.value?.sessionId ?? initialSessionId);
    results.forEach(({ reason }, index) => reason && this.#restoreDraft(pendingPrompts[index].prompt, reason));
  }

  #loadUserAndActors() {
    return this.runAction(async () => {
      const [currentUser, { items }] = await Promise.all([api.get("me"), api.get("actors", { limit: 1000 })]);
      Object.assign(this, { currentUser, actors: items });
      this.target ??= currentUser.defaultTarget ?? undefined;
    });
  }

  /** Open the session `sessionId`, or a new chat if it is `null`. */
  open(sessionId) {
    return (this.#sessionLoaded = this.#loadSession(sessionId));
  }

  async #loadSession(sessionId) {
    this.useSession(sessionId);
    const transcript = (this.transcript = new Transcript());
    Object.assign(this, { session: null, approvals: [], actionError: null, loading: Boolean(sessionId) });
    this.scrollController.scrollToEnd();
    if (this.page && !touchScreenQuery.matches) this.updateComplete.then(() => this.composer.focus());
    if (!sessionId) return this.#setSession(null);
    try {
      const [session, page] = await Promise.all([api.get(getSessionPath(sessionId)), transcript.loadOlder(sessionId)]);
      if (transcript === this.transcript) this.#watchSession(session, page);
    } catch (error) {
      if (transcript !== this.transcript) return;
      if (error.code === "not_found") return this.onSessionGone();
      this.actionError = error;
    }
  }

  /** Open a new chat with memory enabled. */
  newChat() {
    this.usesMemory = true;
    return this.open(null);
  }

  #watchSession(session, { items, open }) {
    for (const { requestId, frames } of items.toReversed())
      if (frames.length) this.frameLog.initializeRequest(requestId, frames);
    open.forEach((requestId) => this.frameLog.initializeRequest(requestId));
    this.watch();
    Object.assign(this, { target: session.targetKey, profile: session.profileKey, usesMemory: session.memory });
    this.loading = false;
    this.#setSession(session);
    this.refreshApprovals();
  }

  #setSession(session) {
    this.session = session;
    if (!this.page) tabStorage.set(this.storageKey, session?.sessionId);
    this.emit("matrix-session", session);
  }

  /** Load the previous page of turns, preserving the scroll position. */
  async loadOlder() {
    const { transcript, sessionId } = this;
    if (!transcript.hasOlder || this.loading) return;
    this.loading = true;
    await this.runAction(() => transcript.loadOlder(sessionId));
    if (transcript !== this.transcript) return;
    await this.scrollController.preserveScrollPosition(() => {
      this.loading = false;
      return this.updateComplete;
    });
    this.refreshApprovals();
  }

  /** Fetch the session's approvals, if any loaded turn has one. */
  async refreshApprovals() {
    const { transcript, sessionId } = this;
    if (!transcript.turns.some((turn) => turn.approvalIds.length)) return;
    const request = (this.#approvalsRequest = api.getAllItems("approvals", { sessionId }));
    const approvals = await request.catch(() => null); // retried on the next frame or connection
    if (approvals && request === this.#approvalsRequest && transcript === this.transcript) this.approvals = approvals;
  }

  /** Apply `frame` to the transcript, and refresh the approvals, plan and announcement that it affects. */
  onActivity(frame) {
    const turn = this.transcript.applyFrame(frame);
    const ended = isTerminalPhase(frame.phase);
    if (ended || frame.phase === "tool-result") this.refreshApprovals();
    if (ended || frame.op?.startsWith("plan.")) this.renderRoot.querySelector("matrix-plan")?.refresh();
    if (ended || frame.phase === "started") this.announcement = getAnnouncement(turn);
  }

  /** Open a new chat in place of the deleted session. */
  onSessionGone() {
    this.newChat();
  }

  /** Add `prompt` to the transcript and send it. On failure, restore it to the composer. */
  async send(prompt) {
    const { transcript } = this;
    const turn = transcript.addTurn({ requestId: generateId(), prompt });
    this.sessionId ||= generateId();
    this.actionError = null;
    this.requestUpdate();
    this.scrollController.scrollToEnd();
    await Promise.all([this.#userAndActorsLoaded, this.#sessionLoaded]); // `target` may not be known yet
    if (transcript !== this.transcript) return this.#restoreDraft(prompt);
    try {
      await this.invokeAgent(prompt, { requestId: turn.requestId, memory: this.usesMemory });
    } catch (error) {
      transcript.removeTurn(turn);
      if (!this.session && !this.loading && !this.transcript.turns.length) this.useSession(null);
      return this.#restoreDraft(prompt, error);
    }
    if (transcript !== this.transcript || this.session) return;
    const { sessionId, target: targetKey, profile: profileKey, usesMemory: memory } = this;
    this.#setSession({ sessionId, targetKey, profileKey, memory, title: prompt });
  }

  async #restoreDraft(prompt, error) {
    this.actionError = error;
    await this.updateComplete; // the composer loads the current session's draft in this update
    this.composer.setText([prompt, this.composer.text].filter(Boolean).join("\n\n"));
  }

  /** Cancel the active turn, if there is one. */
  stop() {
    if (this.transcript.activeTurn) cancelTurn(this, this.transcript.activeTurn);
  }
}

customElements.define("matrix-chat", MatrixChat);
