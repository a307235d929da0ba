import DOMPurify from "../../vendor/dompurify.js";
import { Marked } from "../../vendor/marked.js";
import { gettext } from "../core/i18n.js";

const SANITIZER_CONFIG = {
  ALLOWED_TAGS:
    "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre span strong table tbody td th thead tr ul".split(" "),
  ALLOWED_ATTR: ["align", "class", "href", "start", "title"],
  ALLOWED_URI_REGEXP: /^(?:https?:|mailto:|[^:]*$)/i,
  RETURN_DOM_FRAGMENT: true,
};

const markdown = new Marked({
  breaks: true,
  // These tokenizers never match, so HTML in a reply is rendered as text.
  tokenizer: { html() {}, tag() {} },
  renderer: {
    // Render a link, because loading an image would send model-controlled data in its URL to a remote server.
    image({ href, title, text }) {
      const label = `${gettext("Image")}: ${text || href}`;
      return this.link({ href, title, text: label, tokens: [{ type: "text", text: label }] });
    },
    checkbox: ({ checked }) => `<span class="task">${checked ? "☑" : "☐"}</span> `,
  },
});

const createBlock = (token) => ({ raw: token.raw, markup: markdown.parser([token]) });

/** Parse `text` into top-level blocks, each with its `raw` source and its unsanitized `markup`. */
export function parseBlocks(text) {
  try {
    return markdown.lexer(text).map(createBlock);
  } catch {
    // Deep nesting, such as thousands of `>` characters, overflows the parser's stack.
    return [createBlock({ type: "code", raw: text, text })];
  }
}

/** Convert `markup` to a sanitized DocumentFragment whose links open in a new tab. */
export function sanitizeHtml(markup) {
  const fragment = DOMPurify.sanitize(markup, SANITIZER_CONFIG);
  for (const link of fragment.querySelectorAll("a[href]")) {
    Object.assign(link, { target: "_blank", rel: "noopener noreferrer" });
  }
  return fragment;
}
