import { isTerminalPhase } from "../core/frames.js";
import { interpolate, gettext } from "../core/i18n.js";

const describeNotice = ({ notice, model }, summary) =>
  notice === "model_fallback" ? interpolate(gettext("Switched to a backup model, %(model)s"), { model }) : summary;

/** The display state of one request, computed from its frames. */
export class Turn {
  /** @type {"sending" | "waiting" | "running" | "done" | "error" | "cancelled"} */
  status = "sending";
  prompt = "";
  /** Whether `prompt` repeats that of the previous turn, which got no reply. */
  isRetry = false;
  text = "";
  feedback = 0;
  steps = [];
  memories = [];
  approvalIds = [];
  /** Incremented on each change, so that unchanged turns are not re-rendered. */
  version = 0;

  constructor(fields, frames = []) {
    Object.assign(this, fields);
    frames.forEach((frame) => this.applyFrame(frame));
  }

  /** Return whether the turn has reached a terminal phase. */
  get ended() {
    return isTerminalPhase(this.status);
  }

  /** Return whether the turn has a prompt that is not a retry. */
  get hasOwnPrompt() {
    return Boolean(this.prompt) && !this.isRetry;
  }

  /** Assign `fields` and increment `version`. */
  update(fields) {
    Object.assign(this, fields);
    this.version++;
  }

  /** Update the turn from `frame`. */
  applyFrame(frame) {
    const { phase, data, ts } = frame;
    this.version++;
    const lastStep = this.steps.at(-1);
    if (lastStep?.kind === "thinking" && phase !== "thinking") lastStep.durationMs ??= ts - lastStep.ts;

    if (phase === "accepted") this.#onAccepted(frame);
    else if (phase === "started") this.update({ status: "running", startedAt: ts, memories: data.memories ?? [] });
    else if (phase === "token") this.text += data;
    else if (phase === "thinking") this.#onThinking(frame);
    else if (phase === "tool-start") this.steps.push({ ...frame, kind: "tool", arguments: data.arguments });
    else if (phase === "tool-result") this.#onToolResult(frame);
    else if (phase === "output") this.#onOutput(frame);
    else if (isTerminalPhase(phase)) this.#onTerminalFrame(frame);
  }

  #onAccepted({ data, ts, resumeId }) {
    this.update({ status: "waiting", prompt: data.prompt, origin: data.origin, acceptedAt: ts, resumeId });
  }

  #onThinking({ data, ts }) {
    const lastStep = this.steps.at(-1);
    if (lastStep?.kind === "thinking" && lastStep.durationMs === undefined) lastStep.text += data;
    else this.steps.push({ kind: "thinking", text: data, ts });
  }

  #onToolResult(frame) {
    const { data, spanId, ts } = frame;
    const step = this.steps.findLast((candidate) => candidate.spanId === spanId);
    Object.assign(step, { outcome: data, durationMs: frame.durationMs ?? ts - step.ts });
    if (data.approvalId) this.approvalIds.push(data.approvalId);
    else if (step.op === "$prompt") this.approvalIds.push(...(data.result?.approvalIds ?? []));
  }

  #onOutput({ kind, data, summary, ts }) {
    if (kind !== "system") this.truncated = data.truncated;
    // `characters` counts code points. The same text follows as thinking, so the notice needs no step.
    else if (data.notice === "text_retracted") this.text = [...this.text].slice(0, -data.characters).join("");
    else this.steps.push({ kind: "notice", text: describeNotice(data, summary), ts });
  }

  #onTerminalFrame({ phase, data }) {
    this.update({ status: phase, text: data.text ?? this.text, error: phase === "error" ? data : null });
  }
}
