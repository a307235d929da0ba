import { html, nothing } from "../../vendor/lit.js";
import { BaseElement } from "../core/base-element.js";
import { formatDuration, interpolate, gettext, ngettext } from "../core/i18n.js";
import { renderIcon, renderSpinner } from "../core/icons.js";
import { ROUTER, inbox } from "../core/inbox.js";
import { formatValue } from "../shared/approval.js";
import { Turn } from "./turn.js";

const SUB_AGENT_POLL_INTERVAL_MS = 1000;
const BUILT_IN_OP_TITLES = new Map([
  ["$repl", gettext("Run code")],
  ["$searchTools", gettext("Search for tools")],
]);

const isSubAgent = (step) => step.op === "$prompt";
const isRunning = (step, turn) => !turn.ended && step.kind !== "notice" && step.durationMs === undefined;

function getStepTitle(step) {
  if (step.kind === "thinking") return gettext("Thinking");
  if (isSubAgent(step)) return interpolate(gettext("Ask %(agent)s"), { agent: step.target });
  if (BUILT_IN_OP_TITLES.has(step.op)) return BUILT_IN_OP_TITLES.get(step.op);
  return step.op ? `${step.target} · ${step.op}` : step.summary;
}

function renderSummary(turn) {
  const running = turn.steps.findLast((step) => isRunning(step, turn));
  if (turn.steps.every(({ kind }) => kind === "notice")) return turn.steps[0].text;
  if (running) return html`<span class="truncated shimmer">${getStepTitle(running)}</span>`;
  const count = turn.steps.length;
  const finishedAt = Math.max(...turn.steps.map((step) => step.ts + (step.durationMs ?? 0)));
  const time = formatDuration(finishedAt - turn.startedAt);
  const isOnlyThinking = turn.steps.every(({ kind }) => kind === "thinking");
  const text = isOnlyThinking
    ? gettext("Thought for %(time)s")
    : ngettext("%(count)s step in %(time)s", "%(count)s steps in %(time)s", count);
  return interpolate(text, { count, time });
}

const renderField = (label, value) =>
  value === undefined
    ? nothing
    : html`<div><p class="muted">${label}</p><pre class="pre-wrap" tabindex="0">${formatValue(value)}</pre></div>`;

function renderStepDetails(step, turn) {
  if (step.kind === "thinking") return html`<p class="pre-wrap muted" dir="auto">${step.text}</p>`;
  const { result, error } = step.outcome ?? {};
  if (isSubAgent(step) && !step.outcome?.approvalId) {
    return html`<matrix-sub-agent .traceId=${step.traceId} .spanId=${step.spanId} .running=${isRunning(step, turn)}>
      </matrix-sub-agent>${renderField(gettext("Error"), error?.message)}`;
  }
  return [
    renderField(gettext("Arguments"), step.arguments),
    renderField(gettext("Result"), result),
    renderField(gettext("Error"), error?.message),
  ];
}

function renderBadge({ outcome }) {
  if (outcome?.approvalId) return html`<span class="badge warning">${gettext("Asked for approval")}</span>`;
  if (!outcome?.error) return nothing;
  const isUnknown = outcome.error.code === "outcome_unknown";
  return html`<span class="badge danger">${isUnknown ? gettext("Outcome unknown") : gettext("Failed")}</span>`;
}

function renderStep(step, turn) {
  if (step.kind === "notice") return html`<li class="row muted">${renderIcon("Info")}${step.text}</li>`;
  const iconName = step.kind === "thinking" ? "Lightbulb" : isSubAgent(step) ? "Bot" : "Wrench";
  const onToggle = ({ target }) => target.querySelector("matrix-sub-agent")?.setVisible(target.open);
  return html`<li>
    <details @toggle=${onToggle}>
      <summary class="row">
        ${isRunning(step, turn) ? renderSpinner() : renderIcon(iconName)}
        <span class="truncated">${getStepTitle(step)}</span>${renderBadge(step)}
        <span class="duration">${step.durationMs === undefined ? nothing : formatDuration(step.durationMs)}</span>
      </summary>
      <div class="stack">${renderStepDetails(step, turn)}</div>
    </details>
  </li>`;
}

const renderSteps = (turn) => html`<ol class="steps plain">${turn.steps.map((step) => renderStep(step, turn))}</ol>`;

/** Render the steps of `turn`: thinking, tool calls and sub-agents. */
export const renderTimeline = (turn) =>
  turn.steps.length
    ? html`<details class="timeline">
        <summary class="row disclosure">${renderSummary(turn)}${renderIcon("ChevronRight", "chevron")}</summary>
        ${renderSteps(turn)}
      </details>`
    : nothing;

/**
 * `<matrix-sub-agent>` shows a sub-agent's turn. That runs in a separate session, so its frames are read from the
 * trace.
 */
class SubAgent extends BaseElement {
  static properties = { turn: { state: true } };
  #timer;

  /** Load the sub-agent's frames if `visible`, and poll for more while it is running. */
  async setVisible(visible) {
    this.visible = visible;
    clearTimeout(this.#timer);
    if (!visible || !this.isConnected || this.turn?.ended) return;
    const running = this.running;
    await this.runAction(async () => {
      const { frames } = await inbox.call(ROUTER, "$traceQuery", { traceId: this.traceId });
      const acceptedFrame = frames.find((frame) => frame.phase === "accepted" && frame.parentSpanId === this.spanId);
      const requestFrames = frames.filter((frame) => frame.requestId === acceptedFrame?.requestId);
      if (acceptedFrame) this.turn = new Turn({}, requestFrames);
    });
    if (running) this.#timer = setTimeout(() => this.setVisible(this.visible), SUB_AGENT_POLL_INTERVAL_MS);
  }

  render() {
    const { turn } = this;
    if (!turn) return this.renderActionError();
    return html`<div class="stack">
      ${renderField(gettext("Prompt"), turn.prompt)} ${turn.steps.length ? renderSteps(turn) : nothing}
      ${renderField(gettext("Reply"), turn.text || undefined)}
    </div>`;
  }
}

customElements.define("matrix-sub-agent", SubAgent);
