import { LitElement, html, nothing } from "../../vendor/lit.js";
import { describeError } from "./errors.js";
import { renderIcon } from "./icons.js";

/** Base class for elements that render into the light DOM, and so share the styles of the enclosing tree. */
export class BaseElement extends LitElement {
  static properties = { actionError: { state: true } };
  #abortController;

  /** Return an AbortSignal that aborts when the element is removed from the DOM. Pass it to event listeners. */
  get signal() {
    return this.#abortController.signal;
  }

  connectedCallback() {
    super.connectedCallback();
    this.#abortController = new AbortController();
  }

  disconnectedCallback() {
    super.disconnectedCallback();
    this.#abortController.abort();
  }

  createRenderRoot() {
    return this;
  }

  /** Run `action` and return its result. An error with a string `code` is stored in `actionError`, not thrown. */
  async runAction(action) {
    this.actionError = null;
    try {
      return await action();
    } catch (error) {
      if (typeof error.code !== "string") throw error;
      this.actionError = error;
    }
  }

  /** Render `actionError` as an alert, if it is set. */
  renderActionError() {
    if (!this.actionError) return nothing;
    return html`<p class="notice danger" role="alert">
      ${renderIcon("CircleAlert")}<span>${describeError(this.actionError)}</span>
    </p>`;
  }

  /** Wait for the pending render, then focus the first element that matches `selector`. */
  async focusAfterUpdate(selector) {
    await this.updateComplete;
    this.renderRoot.querySelector(selector)?.focus();
  }

  /** Dispatch a CustomEvent that bubbles and crosses shadow boundaries. */
  emit(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail, bubbles: true, composed: true }));
  }
}
