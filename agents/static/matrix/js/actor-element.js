import { BaseElement } from "./core/base-element.js";
import { FrameLog } from "./core/frames.js";
import { ROUTER, inbox } from "./core/inbox.js";
import { Outbox } from "./core/outbox.js";
import { generateId } from "./core/site-config.js";

export { html } from "../vendor/lit.js";
export { isTerminalPhase } from "./core/frames.js";

const connectedElements = new Set();

/**
 * Base class for elements that communicate with an actor. It sends all its prompts in one session, collects that
 * session's frames in order and without duplicates across reconnections, and calls `onActivity` and schedules a
 * render for each frame.
 */
export class MatrixActorElement extends BaseElement {
  static properties = {
    target: {},
    profile: {},
    pageContext: { attribute: "page-context" },
    sessionId: { attribute: "session-id" },
  };

  frameLog = new FrameLog();
  #outbox;
  #watchedSessionId;
  #resumeOnConnect = false; // true if the element was watching a session when it was removed from the DOM
  #renderScheduled = false;

  /** Return the received frames, as a Map from `requestId` to an array. */
  get activityFrames() {
    return this.frameLog.frames;
  }

  /** Return the key that separates this element's stored values from those of other elements in the tab. */
  get storageKey() {
    return `${this.localName}:${this.id || [this.getAttribute("target"), this.getAttribute("profile")]}`;
  }

  /** Return this element's queue of unacknowledged prompts, creating it on first use. */
  get outbox() {
    return (this.#outbox ??= new Outbox(this.storageKey));
  }

  connectedCallback() {
    super.connectedCallback();
    connectedElements.add(this);
    inbox.on("$activity", (frame) => this.#handleFrame(frame), this.signal);
    inbox.on("$hello", () => this.#watchedSessionId && this.watch(), this.signal);
    // Deferred, so that a subclass can call `useSession` first, which cancels the resume.
    setTimeout(() => this.#resumeOnConnect && this.isConnected && this.watch());
  }

  disconnectedCallback() {
    super.disconnectedCallback();
    connectedElements.delete(this);
    this.#resumeOnConnect ||= Boolean(this.#watchedSessionId);
    this.#unwatch();
  }

  /** Handle one frame of this element's session. Subclasses override this hook. */
  onActivity(_frame) {}

  /** Handle the deletion of the session. Subclasses may override this hook. */
  onSessionGone() {
    this.useSession(null);
  }

  /** Send `op` with `payload` to the actor `target`, and resolve to its result. */
  sendTo(target, op, payload) {
    return inbox.call(target, op, payload);
  }

  /** Send `prompt` to `target` in this element's session. Resolves when the server has accepted it. */
  async invokeAgent(prompt, options = {}) {
    const sessionId = (this.sessionId ||= generateId());
    const { target, profile: profileKey, pageContext } = this;
    const response = await this.outbox.send({
      target,
      prompt,
      sessionId,
      profileKey,
      pageContext,
      timeZone: Intl.DateTimeFormat().resolvedOptions().timeZone,
      requestId: generateId(),
      ...options,
    });
    if (sessionId === this.sessionId) {
      this.frameLog.initializeRequest(response.requestId);
      if (!this.#watchedSessionId) this.watch();
    }
    return response;
  }

  /** Switch to `sessionId`. With `null`, the next prompt creates a session. */
  useSession(sessionId) {
    this.#unwatch();
    this.#resumeOnConnect = false;
    this.sessionId = sessionId;
    this.frameLog = new FrameLog();
  }

  /** Replay the session's missed frames, then subscribe to new ones, whichever client sends the prompts. */
  async watch() {
    this.#resumeOnConnect = false;
    const sessionId = (this.#watchedSessionId = this.sessionId);
    try {
      await this.sendTo(ROUTER, "$watch", { sessionId, after: this.frameLog.cursor });
    } catch (error) {
      if (sessionId !== this.#watchedSessionId || error.code === "disconnected") return; // retried on `$hello`
      if (error.code === "not_found") this.onSessionGone();
      else setTimeout(() => sessionId === this.#watchedSessionId && this.watch(), 1000);
    }
  }

  #unwatch() {
    const sessionId = this.#watchedSessionId;
    this.#watchedSessionId = null;
    if (!sessionId || [...connectedElements].some((other) => other.#watchedSessionId === sessionId)) return;
    this.sendTo(ROUTER, "$unwatch", { sessionId }).catch(() => {}); // a closed socket has no subscriptions
  }

  #handleFrame(receivedFrame) {
    if (receivedFrame.sessionId !== this.sessionId) return;
    for (const frame of this.frameLog.add(receivedFrame)) {
      this.onActivity(frame);
      this.emit("matrix-activity", frame);
    }
    if (this.#renderScheduled) return;
    this.#renderScheduled = true;
    requestAnimationFrame(() => {
      this.#renderScheduled = false;
      this.requestUpdate();
    });
  }
}
