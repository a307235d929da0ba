import { html, nothing } from "../../vendor/lit.js";
import { api } from "../core/api.js";
import { BaseElement } from "../core/base-element.js";
import { interpolate, gettext } from "../core/i18n.js";
import { renderIcon } from "../core/icons.js";

const renderStep = ({ text, done }) =>
  html`<li class="row ${done ? "done" : ""}">
    ${renderIcon(done ? "CircleCheck" : "Circle")}<span class="grow pre-wrap" dir="auto">${text}</span>
    <span class="visually-hidden">${done ? gettext("Done") : gettext("To do")}</span>
  </li>`;

/** `<matrix-plan .target>` shows the actor's active plan as a checklist. */
class Plan extends BaseElement {
  static properties = { target: { attribute: false }, plan: { state: true } };
  #latestRequest;

  willUpdate(changed) {
    if (!changed.has("target")) return;
    this.plan = null;
    this.refresh();
  }

  /** Fetch the active plan of `target`, ignoring the response if a newer request has started. */
  async refresh() {
    const request = (this.#latestRequest = this.target && api.get("plans", { target: this.target, status: "active" }));
    const page = await request?.catch(() => null); // retried on the turn's next step
    if (page && request === this.#latestRequest) this.plan = page.items[0];
  }

  render() {
    if (!this.plan) return nothing;
    const { title, steps } = this.plan;
    const counts = { done: steps.filter(({ done }) => done).length, total: steps.length };
    return html`<details class="plan">
      <summary class="row">
        ${renderIcon("ListChecks")}<span class="grow truncated" dir="auto">${title}</span>
        <span class="muted">${interpolate(gettext("%(done)s of %(total)s"), counts)}</span>
        <progress aria-hidden="true" max=${counts.total} value=${counts.done}></progress>${renderIcon("ChevronRight", "chevron")}
      </summary>
      <ol class="plain" tabindex="0" aria-label=${gettext("Plan")}>${steps.map(renderStep)}</ol>
    </details>`;
  }
}

customElements.define("matrix-plan", Plan);
