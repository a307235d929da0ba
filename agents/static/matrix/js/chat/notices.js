import { html, nothing } from "../../vendor/lit.js";
import { gettext } from "../core/i18n.js";
import { renderIcon, renderSpinner } from "../core/icons.js";
import { inbox } from "../core/inbox.js";
import { getSignInUrl } from "../core/site-config.js";
import "../shared/buttons.js";

const MODEL_CONFIG_EXAMPLES = [
  ["Ollama", "OPENAI_BASE_URL=http://localhost:11434/v1 MATRIX_MODEL=openai:qwen3:8b"],
  [gettext("A larger local model"), "MATRIX_MODEL=local:~/models/my-model.gguf"],
  [gettext("A hosted model"), "ANTHROPIC_API_KEY=... MATRIX_MODEL=anthropic:NAME"],
];

/** Render a warning if the connection is lost or the user is signed out. */
export function renderConnectionNotice() {
  if (inbox.state === "lost") {
    return html`<p class="notice warning">
      ${renderSpinner()}${gettext("Connection lost. Reconnecting, and nothing will be missed.")}
    </p>`;
  }
  if (inbox.state !== "signed-out") return nothing;
  return html`<p class="notice warning">
    ${renderIcon("LogOut")}<span class="grow">${gettext("You have been signed out.")}</span>
    <a class="button" href=${getSignInUrl()}>${gettext("Sign in")}</a>
  </p>`;
}

const renderConfigExample = ([name, environment]) =>
  html`<div>
    <dt>${name}</dt>
    <dd class="row">
      <code class="grow pre-wrap">${environment}</code><matrix-copy label=${gettext("Copy")} .text=${environment}></matrix-copy>
    </dd>
  </div>`;

/** Render the starter model's notice, with example settings for other models. */
export const renderStarterNotice = ({ tools }) =>
  html`<details class="starter">
    <summary>
      ${
        tools
          ? gettext("This is the small starter model.")
          : gettext("This is the small starter model, and its tools are off.")
      }
      <span>${gettext("Use a stronger one")}</span>
    </summary>
    <div class="card stack">
      <p>${gettext("It runs locally, and often makes things up. To replace it, start the server with one of these:")}</p>
      <dl class="stack">${MODEL_CONFIG_EXAMPLES.map(renderConfigExample)}</dl>
    </div>
  </details>`;
