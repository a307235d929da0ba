import { api } from "./api.js";
import { MatrixError, createDisconnectedError } from "./errors.js";
import { gettext } from "./i18n.js";
import { siteConfig } from "./site-config.js";

export const ROUTER = "system.agents";

const SIGNED_OUT_CLOSE_CODE = 4401;
/** By default daphne closes the socket without an error on a larger message, so a retry would fail too. */
const MAX_MESSAGE_BYTES = 2 ** 20;
const FAILURES_PER_AUTH_CHECK = 3;
const INITIAL_RETRY_DELAY_MS = 250;
const MAX_RETRY_DELAY_MS = 5_000;
const IDLE_TIMEOUT_MS = 25_000;
const PING_TIMEOUT_MS = 10_000;

/**
 * The page's shared websocket, which reconnects automatically. It dispatches the events `state`, `$hello` (on every
 * connection), `$activity` and `$sessionsChanged`.
 */
class Inbox extends EventTarget {
  /** @type {"idle" | "connecting" | "open" | "lost" | "signed-out"} */
  state = "idle";
  #socket;
  #pendingCalls = new Map();
  #lastId = 0;
  #failureCount = 0;
  #timer;

  constructor() {
    super();
    addEventListener("offline", () => this.state === "open" && this.#handleDisconnect());
    addEventListener("online", () => this.state === "lost" && this.#connect());
  }

  /** Call `listener` for each event of `type` until `signal` aborts. The first listener opens the socket. */
  on(type, listener, signal) {
    this.addEventListener(type, (event) => listener(event.detail), { signal });
    if (this.state !== "idle") return;
    this.state = "connecting";
    this.#connect();
  }

  /**
   * Send `op` to `target` once connected, and resolve to its result. Rejects with the code `disconnected` if the
   * connection closes between the send and the reply.
   */
  call(target, op, payload = {}) {
    return new Promise((resolve, reject) => {
      const id = String(++this.#lastId);
      const call = { message: JSON.stringify({ id, target, op, payload }), resolve, reject };
      if (new Blob([call.message]).size > MAX_MESSAGE_BYTES) {
        throw new MatrixError({ code: "too_large", message: gettext("That is too long to send.") });
      }
      this.#pendingCalls.set(id, call);
      if (this.state === "open") this.#sendCall(call);
    });
  }

  #sendCall(call) {
    call.sent = true;
    this.#socket.send(call.message);
  }

  #connect() {
    this.#closeSocket();
    const url = new URL(siteConfig.socketUrl, location.href.replace(/^http/, "ws"));
    this.#socket = new WebSocket(url);
    this.#socket.onmessage = ({ data }) => this.#handleMessage(JSON.parse(data));
    this.#socket.onclose = ({ code }) => this.#handleDisconnect(code);
    this.#setTimer(IDLE_TIMEOUT_MS, () => this.#handleDisconnect());
  }

  #handleMessage({ op, id, payload }) {
    this.#setTimer(IDLE_TIMEOUT_MS, () => this.#sendPing());
    if (op === "$reply") return this.#settleCall(id, payload);
    if (op === "$hello") {
      this.#failureCount = 0;
      this.#pendingCalls.forEach((call) => this.#sendCall(call));
      this.#setState("open");
    }
    this.dispatchEvent(new CustomEvent(op, { detail: payload }));
  }

  #settleCall(id, payload) {
    const call = this.#pendingCalls.get(id);
    this.#pendingCalls.delete(id);
    if (payload.ok === false) call?.reject(new MatrixError(payload.error));
    else call?.resolve("result" in payload ? payload.result : payload); // a `$prompt` reply has no `result`
  }

  /** Detect a half-open connection, as after system sleep. Any received message cancels the timeout. */
  #sendPing() {
    this.call(ROUTER, "$ping").catch(() => {});
    this.#setTimer(PING_TIMEOUT_MS, () => this.#handleDisconnect());
  }

  #handleDisconnect(code) {
    this.#closeSocket();
    for (const [id, call] of this.#pendingCalls) {
      if (!call.sent) continue;
      this.#pendingCalls.delete(id);
      call.reject(createDisconnectedError());
    }
    if (code === SIGNED_OUT_CLOSE_CODE) return this.#setState("signed-out");
    this.#setState("lost");
    // Jitter prevents all tabs from reconnecting simultaneously after a deployment.
    const delayMs = Math.min(INITIAL_RETRY_DELAY_MS * 2 ** this.#failureCount++, MAX_RETRY_DELAY_MS);
    this.#setTimer(delayMs * (0.5 + Math.random()), () => this.#connect());
    // Browsers do not expose the status of a failed handshake, so check authentication over HTTP.
    if (this.#failureCount % FAILURES_PER_AUTH_CHECK) return;
    api.get("me").catch((error) => error.code === "unauthenticated" && this.#handleDisconnect(SIGNED_OUT_CLOSE_CODE));
  }

  #closeSocket() {
    clearTimeout(this.#timer);
    if (!this.#socket) return;
    this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close();
  }

  #setTimer(delayMs, callback) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(callback, delayMs);
  }

  #setState(state) {
    this.state = state;
    this.dispatchEvent(new CustomEvent("state", { detail: state }));
  }
}

export const inbox = new Inbox();
