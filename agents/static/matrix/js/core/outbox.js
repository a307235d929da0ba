import { inbox } from "./inbox.js";
import { tabStorage } from "./tab-storage.js";

const RETRYABLE_ERROR_CODES = ["disconnected", "unavailable"];
const RETRY_DELAY_MS = 500;

/**
 * Queue of prompts that the server has not acknowledged. Each is retried in order, across reloads, with the same
 * `requestId`, so the server runs it only once.
 */
export class Outbox {
  #storageKey;
  #lastDelivery = Promise.resolve();

  constructor(name) {
    this.#storageKey = `outbox:${name}`;
  }

  /** Return the unacknowledged prompts, oldest first. */
  get pendingPrompts() {
    return tabStorage.get(this.#storageKey) ?? [];
  }

  /** Store `prompt`, send it after the earlier prompts, and resolve to the server's acknowledgement. */
  send(prompt) {
    const getOtherPrompts = () => this.pendingPrompts.filter(({ requestId }) => requestId !== prompt.requestId);
    tabStorage.set(this.#storageKey, [...getOtherPrompts(), prompt]);
    const delivery = this.#lastDelivery
      .then(() => deliverPrompt(prompt))
      .finally(() => tabStorage.set(this.#storageKey, getOtherPrompts()));
    this.#lastDelivery = delivery.catch(() => {});
    return delivery;
  }
}

async function deliverPrompt({ target, ...payload }) {
  for (;;) {
    try {
      return await inbox.call(target, "$prompt", payload);
    } catch (error) {
      // The server may not support `timeZone`. If another field is invalid, the retry fails with the same error.
      if (error.code === "invalid" && payload.timeZone != null)
        return deliverPrompt({ target, ...payload, timeZone: null });
      if (!RETRYABLE_ERROR_CODES.includes(error.code)) throw error;
      await new Promise((resolve) => setTimeout(resolve, RETRY_DELAY_MS));
    }
  }
}
