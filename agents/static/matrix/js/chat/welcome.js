import { html, nothing } from "../../vendor/lit.js";
import { gettext } from "../core/i18n.js";
import { renderIcon } from "../core/icons.js";

const MEMORY_OFF_DESCRIPTION = gettext(
  "It reads no memories and makes none. It stays in your list until you delete it.",
);

const renderOp = ({ name, description, approval }) =>
  html`<li>
    <code>${name}</code>${approval ? html` <span class="badge warning">${gettext("Needs approval")}</span>` : nothing}
    <p class="muted">${description.split("\n")[0]}</p>
  </li>`;

function renderOpList({ ops }) {
  if (!ops.length) return nothing;
  return html`<details class="op-list">
    <summary class="row disclosure">${gettext("What it can do")}${renderIcon("ChevronRight", "chevron")}</summary>
    <ul class="plain stack card">${ops.map(renderOp)}</ul>
  </details>`;
}

/** Render an empty chat: the actor's purpose, its ops and its example prompts. */
export function renderWelcome(chat) {
  const { actor, usesMemory } = chat;
  if (!actor) {
    return chat.currentUser
      ? html`<p class="welcome muted">${gettext("There is no actor here that you may talk to.")}</p>`
      : nothing;
  }
  const sendExample = (text) => {
    chat.send(text);
    chat.composer.focus();
  };
  const renderExample = (text) => html`<button dir="auto" @click=${() => sendExample(text)}>${text}</button>`;
  return html`<div class="welcome">
    <span class="welcome-icon ${usesMemory ? "success" : "warning"}">
      ${renderIcon(usesMemory ? "Sparkles" : "EyeOff")}
    </span>
    <h2>${usesMemory ? gettext("How can I help?") : gettext("A chat without memory")}</h2>
    <p class="muted">${usesMemory ? actor.purpose : MEMORY_OFF_DESCRIPTION}</p>
    <div class="examples">${actor.examples.map(renderExample)}</div>
    ${chat.currentUser.model.tools ? renderOpList(actor) : nothing}
  </div>`;
}
