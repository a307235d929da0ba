import { describeError } from "../core/errors.js";
import { gettext } from "../core/i18n.js";
import { parseBlocks, sanitizeHtml } from "./render-markdown.js";

/** Return the screen reader text for a turn: its status, or the complete reply. Tokens are not announced. */
export function getAnnouncement({ status, error, text, approvalIds }) {
  if (status === "running") return gettext("Replying");
  if (error) return describeError(error);
  if (status === "cancelled") return gettext("Stopped");
  const markups = parseBlocks(text).map(({ markup }) => markup);
  const plainText = sanitizeHtml(markups.join("")).textContent;
  return approvalIds.length ? `${plainText} ${gettext("Needs approval")}` : plainText;
}
