import { html, live, nothing } from "../../vendor/lit.js";
import { gettext } from "../core/i18n.js";
import { renderIcon } from "../core/icons.js";

const PROFILE_LABELS = {
  default: gettext("Default"),
  explain: gettext("Explain"),
  monitor: gettext("Monitor"),
  propose: gettext("Propose"),
  edit: gettext("Edit"),
};

/** Assign `options` to `chat` and open a new chat, because a session's actor, profile and memory flag are immutable. */
function setSessionOptions(chat, options) {
  Object.assign(chat, options);
  if (chat.sessionId) chat.open(null);
}

const renderPicker = ({ label, values, value, getLabel = (key) => key, onChange }) =>
  html`<span class="picker">
    <select aria-label=${label} title=${label} @change=${({ target }) => onChange(target.value)}>
      ${values.map((key) => html`<option value=${key} .selected=${live(key === value)}>${getLabel(key)}</option>`)}
    </select>
    ${renderIcon("ChevronDown")}
  </span>`;

/** Render the actor selector, or only the actor's name in an embedded chat. */
export function renderActorPicker(chat) {
  const mounts = chat.actors.map(({ mount }) => mount);
  if (!chat.page || !mounts.length) return html`<span class="name truncated">${chat.target}</span>`;
  // System actors are promptable but rarely used, so they sort last.
  const values = [...new Set([...mounts, chat.target])].sort(
    (a, b) => a.startsWith("system.") - b.startsWith("system."),
  );
  const onChange = (target) => setSessionOptions(chat, { target, profile: undefined });
  return renderPicker({ label: gettext("Actor"), values, value: chat.target, onChange });
}

function renderProfilePicker(chat) {
  const values = chat.actor?.profiles ?? [];
  if (values.length < 2 || !chat.page) return nothing;
  const getLabel = (key) => (Object.hasOwn(PROFILE_LABELS, key) ? PROFILE_LABELS[key] : key);
  const onChange = (profile) => setSessionOptions(chat, { profile });
  return renderPicker({ label: gettext("Profile"), values, value: chat.profile ?? values[0], getLabel, onChange });
}

function renderMemoryToggle(chat) {
  if (!chat.actor?.promptable) return nothing;
  const enabled = chat.usesMemory;
  const tooltip = enabled ? gettext("Start a chat without memory") : gettext("Start a chat with memory");
  return html`<button type="button" class="chip ${enabled ? "" : "warning"}" title=${tooltip}
    @click=${() => setSessionOptions(chat, { usesMemory: !enabled })}>
    ${renderIcon(enabled ? "Brain" : "EyeOff")}${enabled ? gettext("Memory on") : gettext("Memory off")}
  </button>`;
}

/** Render the profile selector and the memory toggle. */
export const renderChatOptions = (chat) => html`${renderProfilePicker(chat)}${renderMemoryToggle(chat)}`;
