/** Initializes the account page. Sections for disabled features stay hidden. */
import { api } from "../core/api.js";
import "./approvals.js";
import "./tokens.js";
import "./transfer.js";
import "./usage.js";

const usage = document.querySelector("matrix-usage");

usage.runAction(async () => {
  usage.currentUser = await api.get("me");
  document.querySelector("matrix-tokens").closest("section").hidden = !usage.currentUser.features.tokens;
  document.querySelector("matrix-transfer").importEnabled = usage.currentUser.features.import;
});
