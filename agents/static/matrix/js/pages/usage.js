import { html, nothing, svg } from "../../vendor/lit.js";
import { BaseElement } from "../core/base-element.js";
import { formatDate, interpolate, gettext, formatNumber } from "../core/i18n.js";

const DAY_COUNT = 30;
const DAY_MS = 86_400_000;

const formatCost = (cost) =>
  formatNumber(cost, { style: "currency", currency: "USD", maximumFractionDigits: cost < 1 ? 4 : 2 });
const formatShortDate = (day) => formatDate(day, { month: "short", day: "numeric", timeZone: "UTC" });
const sumField = (days, field) => days.reduce((total, day) => total + day[field], 0);

/** Return one entry for each of the last `DAY_COUNT` days, oldest first, with zeros for days without usage. */
function buildDailySeries(usage) {
  return Array.from({ length: DAY_COUNT }, (_, index) => {
    const day = new Date(Date.now() - (DAY_COUNT - 1 - index) * DAY_MS).toISOString().slice(0, 10);
    const { inputTokens = 0, outputTokens = 0, cost = 0 } = usage.find((entry) => entry.day === day) ?? {};
    return { day, tokens: inputTokens + outputTokens, cost };
  });
}

function renderChart(days) {
  const maxTokens = Math.max(1, ...days.map(({ tokens }) => tokens));
  const renderBar = ({ day, tokens }, index) => {
    const height = Math.max(3, (100 * tokens) / maxTokens);
    return svg`<rect class=${tokens ? "" : "idle"} rx="2" x="${(100 * (index + 0.12)) / DAY_COUNT}%" width="${76 / DAY_COUNT}%"
      y="${100 - height}%" height="${height}%"><title>${formatShortDate(day)}: ${formatNumber(tokens)}</title></rect>`;
  };
  return html`<div>
    <svg class="chart" role="img" aria-label=${gettext("Tokens per day")}>${days.map(renderBar)}</svg>
    <p class="row muted small"><span class="grow">${formatShortDate(days[0].day)}</span>${gettext("Today")}</p>
  </div>`;
}

const renderMetric = (label, value, limit, format = formatNumber) =>
  html`<div>
    <dt class="muted small">${label}</dt>
    <dd>
      ${format(value)} ${limit ? html`<span>${interpolate(gettext("of %(limit)s"), { limit: format(limit) })}</span>` : nothing}
    </dd>
  </div>`;

/** `<matrix-usage .currentUser>` shows the user's usage and daily budget. */
class Usage extends BaseElement {
  static properties = { currentUser: { attribute: false } };

  render() {
    if (!this.currentUser) return this.renderActionError();
    const { usage, budget } = this.currentUser;
    const days = buildDailySeries(usage);
    const today = days.at(-1);
    const hasCost = budget.cost || sumField(days, "cost");
    return html`<div class="card stack">
      <dl class="metrics">
        ${renderMetric(gettext("Tokens today"), today.tokens, budget.tokens)}
        ${renderMetric(gettext("Tokens in 30 days"), sumField(days, "tokens"))}
        ${hasCost ? renderMetric(gettext("Cost today"), today.cost, budget.cost, formatCost) : nothing}
        ${hasCost ? renderMetric(gettext("Cost in 30 days"), sumField(days, "cost"), 0, formatCost) : nothing}
      </dl>
      ${renderChart(days)}
    </div>`;
  }
}

customElements.define("matrix-usage", Usage);
