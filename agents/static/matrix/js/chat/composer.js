import { html, live, nothing } from "../../vendor/lit.js";
import { BaseElement } from "../core/base-element.js";
import { gettext } from "../core/i18n.js";
import { renderIcon } from "../core/icons.js";
import { tabStorage } from "../core/tab-storage.js";
import { isSubmitKey } from "../shared/keys.js";

/** `<matrix-composer draft-key .busy .options>` is the prompt input. It emits `send`, `stop` and `edit-last`. */
class Composer extends BaseElement {
  static properties = {
    draftKey: { attribute: "draft-key" },
    busy: { type: Boolean },
    options: { attribute: false },
    text: { state: true },
  };

  /** Focus the textarea after the pending render. */
  focus() {
    this.focusAfterUpdate("textarea");
  }

  /** Set the input to `text`, and store it as the draft under `draftKey`. */
  setText(text) {
    this.text = text;
    tabStorage.set(`draft:${this.draftKey}`, text);
  }

  willUpdate(changed) {
    if (changed.has("draftKey")) this.text = tabStorage.get(`draft:${this.draftKey}`) ?? "";
  }

  #emitLocal(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }

  #submitPrompt(event) {
    event.preventDefault();
    const text = this.text.trim();
    if (!text) return;
    this.setText("");
    this.#emitLocal("send", text);
    this.focus();
  }

  #onKeyDown(event) {
    if (isSubmitKey(event)) this.#submitPrompt(event);
    else if (event.isComposing) return;
    else if (event.key === "Escape" && this.busy) this.#emitLocal("stop");
    else if (event.key === "ArrowUp" && !this.text) this.#emitLocal("edit-last");
  }

  #renderStopButton() {
    const onClick = () => {
      this.#emitLocal("stop");
      this.focus();
    };
    return html`<button type="button" class="round stop" title=${gettext("Stop")} aria-label=${gettext("Stop")}
      @click=${onClick}>${renderIcon("Square")}</button>`;
  }

  render() {
    const isEmpty = !this.text.trim();
    return html`<form class="composer" @submit=${this.#submitPrompt}>
      <textarea rows="1" dir="auto" aria-label=${gettext("Message")} placeholder=${gettext("Ask anything")}
        .value=${live(this.text)} @input=${({ target }) => this.setText(target.value)}
        @keydown=${this.#onKeyDown}></textarea>
      <div class="row">
        <div class="row grow">${this.options}</div>
        ${this.busy ? this.#renderStopButton() : nothing}
        <button class="round primary" title=${gettext("Send")} aria-label=${gettext("Send")}
          ?disabled=${isEmpty} ?hidden=${isEmpty && this.busy}>${renderIcon("ArrowUp")}</button>
      </div>
    </form>`;
  }
}

customElements.define("matrix-composer", Composer);
