import { html, nothing } from "../../vendor/lit.js";
import { api } from "../core/api.js";
import { BaseElement } from "../core/base-element.js";
import { interpolate, gettext, formatDateTime } from "../core/i18n.js";
import { renderIcon } from "../core/icons.js";
import { ROUTER } from "../core/inbox.js";

const STATUS_BADGES = {
  pending: [gettext("Needs approval"), "warning"],
  approved: [gettext("Approved"), "success"],
  rejected: [gettext("Rejected"), "danger"],
  withdrawn: [gettext("Withdrawn"), ""],
  expired: [gettext("Expired"), ""],
};

/** Return `value` unchanged if it is a string, and otherwise as indented JSON. */
export const formatValue = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

/** `<matrix-approval .approval>` shows an op call that requires approval, and emits `matrix-decided`. */
class Approval extends BaseElement {
  static properties = { approval: { attribute: false }, submitting: { state: true } };

  async #submitDecision(approved) {
    const payload = { approvalId: this.approval.approvalId, approved, note: this.querySelector("input").value };
    this.submitting = true;
    await this.runAction(() => api.post("invoke", { target: ROUTER, op: "$approve", payload }));
    this.submitting = false;
    this.emit("matrix-decided");
  }

  #renderDecisionForm() {
    if (!this.approval.canDecide) {
      return html`<p class="muted small">${gettext("Someone else has to decide this. You can keep chatting.")}</p>`;
    }
    const note = gettext("Add a note (optional)");
    return html`<div class="row wrap end">
      <input placeholder=${note} aria-label=${note} />
      <div class="row">
        <button ?disabled=${this.submitting} @click=${() => this.#submitDecision(false)}>${gettext("Reject")}</button>
        <button class="primary" ?disabled=${this.submitting}
          @click=${() => this.#submitDecision(true)}>${gettext("Approve")}</button>
      </div>
    </div>`;
  }

  render() {
    const { target, op, summary, status, note, requestedBy, expiresAt } = this.approval;
    const [label, tone] = STATUS_BADGES[status];
    const argumentEntries = Object.entries(this.approval.arguments ?? {});
    const pending = status === "pending";
    const requesterAndExpiry = interpolate(gettext("For %(user)s, until %(time)s"), {
      user: requestedBy,
      time: formatDateTime(expiresAt),
    });
    return html`<div class="approval card stack ${tone}" role="group" aria-label=${gettext("Approval")}>
      <div class="row">
        ${renderIcon("ShieldCheck")}<strong class="grow">${summary || op}</strong><span class="badge">${label}</span>
      </div>
      ${
        argumentEntries.length
          ? html`<dl>${argumentEntries.map(([name, value]) => html`<dt>${name}</dt><dd class="pre-wrap">${formatValue(value)}</dd>`)}</dl>`
          : nothing
      }
      <p class="muted small">${target} · ${op}${pending ? ` · ${requesterAndExpiry}` : nothing}</p>
      ${note ? html`<p class="small pre-wrap">${note}</p>` : nothing}
      ${pending ? this.#renderDecisionForm() : nothing} ${this.renderActionError()}
    </div>`;
  }
}

customElements.define("matrix-approval", Approval);
