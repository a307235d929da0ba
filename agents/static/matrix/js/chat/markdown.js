import { html, render } from "../../vendor/lit.js";
import { gettext } from "../core/i18n.js";
import "../shared/buttons.js";
import { parseBlocks, sanitizeHtml } from "./render-markdown.js";

/** Trailing blocks to reparse: appended text can change the last block and merge it with the previous one. */
const MUTABLE_BLOCK_COUNT = 3;
/** The delay between renders as a multiple of the last render's duration, so a large block cannot block the page. */
const THROTTLE_FACTOR = 4;
const MAX_HIGHLIGHT_LENGTH = 50_000;
const MAX_STREAMING_HIGHLIGHT_LENGTH = 6_000;

let highlighter;

/**
 * `<matrix-markdown .source=${{text, streaming}}>` renders Markdown. While streaming, it reparses only the last
 * blocks.
 */
class Markdown extends HTMLElement {
  #source;
  #blocks = [];
  #stablePrefix = { blockCount: 0, length: 0 };
  #nextRenderTime = 0;
  #timer;

  /** Set the text to render. Renders are throttled while `source.streaming` is true. */
  set source(source) {
    if (source.text === this.#source?.text && source.streaming === this.#source.streaming) return;
    // Retracted text may include part of the stable prefix.
    if (!source.text.startsWith(this.#source?.text ?? "")) this.#stablePrefix = { blockCount: 0, length: 0 };
    this.#source = source;
    clearTimeout(this.#timer);
    const delayMs = source.streaming ? this.#nextRenderTime - performance.now() : 0;
    if (delayMs > 0) this.#timer = setTimeout(() => this.#renderBlocks(), delayMs);
    else this.#renderBlocks();
  }

  #renderBlocks() {
    const startTime = performance.now();
    const { text, streaming } = this.#source;
    // The final render reparses all the text, because a link definition may follow its reference.
    if (!streaming) this.#stablePrefix = { blockCount: 0, length: 0 };
    const parsedBlocks = parseBlocks(text.replace(/\r\n?/g, "\n").slice(this.#stablePrefix.length));
    const startIndex = this.#stablePrefix.blockCount;
    parsedBlocks.forEach(({ markup }, index) => this.#renderBlock(startIndex + index, markup, streaming));
    this.#blocks.splice(startIndex + parsedBlocks.length).forEach(({ node }) => node.remove());
    for (const { raw } of parsedBlocks.slice(0, -MUTABLE_BLOCK_COUNT)) {
      this.#stablePrefix.blockCount++;
      this.#stablePrefix.length += raw.length;
    }
    this.#nextRenderTime = performance.now() + (performance.now() - startTime) * THROTTLE_FACTOR;
  }

  #renderBlock(index, markup, streaming) {
    const maxLength = streaming ? MAX_STREAMING_HIGHLIGHT_LENGTH : MAX_HIGHLIGHT_LENGTH;
    const highlighted = markup.length <= maxLength;
    const previousBlock = this.#blocks[index];
    if (previousBlock?.markup === markup && previousBlock.highlighted === highlighted) return;

    const node = previousBlock?.node ?? document.createElement("div");
    node.dir = "auto";
    node.replaceChildren(markup && sanitizeHtml(markup));
    node.querySelectorAll("pre > code").forEach((code) => decorateCodeBlock(code, highlighted));
    node.querySelectorAll("table").forEach((table) => (table.tabIndex = 0)); // for keyboard scrolling
    if (markup && !node.parentNode) this.insertBefore(node, this.#findNextAttachedNode(index));
    if (!markup) node.remove();
    this.#blocks[index] = { markup, highlighted, node };
  }

  #findNextAttachedNode(index) {
    return this.#blocks.slice(index + 1).find(({ node }) => node.parentNode)?.node ?? null;
  }
}

function decorateCodeBlock(code, highlighted) {
  const pre = code.parentNode;
  const language = code.className.replace("language-", "");
  code.removeAttribute("class"); // model output, which could match a class in the stylesheet
  const text = code.textContent.replace(/\n$/, "");
  const wrapper = Object.assign(document.createElement("div"), { className: "code" });
  pre.replaceWith(wrapper);
  pre.tabIndex = 0;
  render(
    html`<div class="row">
        <span class="grow truncated">${language}</span>
        <matrix-copy label=${gettext("Copy code")} .text=${text}></matrix-copy>
      </div>
      ${pre}`,
    wrapper,
  );
  if (language && highlighted) highlightCode(code, text, language);
}

async function highlightCode(code, text, language) {
  highlighter ??= (await import("../../vendor/highlight.js")).default;
  if (highlighter.getLanguage(language))
    code.replaceChildren(sanitizeHtml(highlighter.highlight(text, { language }).value));
}

customElements.define("matrix-markdown", Markdown);
