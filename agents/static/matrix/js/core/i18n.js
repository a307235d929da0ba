/** Translation functions from Django's JavaScript catalog. */
export const { gettext, ngettext } = window.django;

/** Replace the `%(name)s` placeholders in `text` with `values`. */
export const interpolate = (text, values) => window.django.interpolate(text, values, true);

const language = document.documentElement.lang || undefined;

/** Format `value` in the page's language, with `Intl.NumberFormat` options. */
export const formatNumber = (value, options) => new Intl.NumberFormat(language, options).format(value);

/** Format `timestamp` in the page's language, with `Intl.DateTimeFormat` options. */
export const formatDate = (timestamp, options = { dateStyle: "medium" }) =>
  new Intl.DateTimeFormat(language, options).format(new Date(timestamp));

/** Format `timestamp` as a date and a time. */
export const formatDateTime = (timestamp) => formatDate(timestamp, { dateStyle: "medium", timeStyle: "short" });

/** Format `milliseconds` as milliseconds if below 1000, and otherwise as seconds. */
export function formatDuration(milliseconds) {
  const [value, unit] =
    milliseconds < 1000 ? [Math.round(milliseconds), "millisecond"] : [milliseconds / 1000, "second"];
  return formatNumber(value, { style: "unit", unit, unitDisplay: "narrow", maximumFractionDigits: 1 });
}
