import { gettext } from "./i18n.js";

/** A protocol error with `code` and `message`. Only the code `disconnected` originates in the client. */
export class MatrixError extends Error {
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

/** Create the error for a request that received no response. */
export const createDisconnectedError = () =>
  new MatrixError({ code: "disconnected", message: gettext("The server could not be reached.") });

const HINTS_BY_CODE = {
  disconnected: gettext("Check your connection, then try again."),
  unavailable: gettext("Try again in a moment."),
  unauthenticated: gettext("Reload the page to sign in again."),
  forbidden: gettext("Ask an administrator if you need access."),
  rate_limited: gettext("Wait a moment, then try again."),
  too_large: gettext("Shorten it, or send it in parts."),
  budget_exceeded: gettext("Ask for less at a time, wait until tomorrow, or have an administrator raise the budget."),
  step_limit: gettext("Continue, or break the task into smaller ones."),
  internal: gettext("Try again. If it keeps happening, tell an administrator."),
};

/** Return the user-facing text for an error: its `message`, followed by the hint for its `code`, if any. */
export function describeError({ code, message }) {
  // The server's message for this code names an op, which end users do not know.
  if (code === "interrupted")
    return gettext("The server stopped during this reply. Nothing was lost, and it can continue.");
  // The server's message for this code names settings, which only an operator can change.
  if (code === "model_output_limit")
    return gettext("The model reached its length limit before it had answered. Try again, or ask for less at a time.");
  return [message, HINTS_BY_CODE[code]].filter(Boolean).join(" ");
}
