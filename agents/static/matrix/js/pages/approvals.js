import { html, nothing, repeat } from "../../vendor/lit.js";
import { gettext } from "../core/i18n.js";
import "../shared/approval.js";
import { PagedList } from "./paged-list.js";

/** `<matrix-approvals>` lists the pending approvals that the user may decide. */
class Approvals extends PagedList {
  path = "approvals";

  get filters() {
    return { status: "pending" };
  }

  render() {
    const decidableApprovals = this.items?.filter(({ canDecide }) => canDecide);
    // The reload removes the card, so show its error here, for example when another user decided first.
    const onDecided = async ({ target }) => {
      await this.reload();
      this.actionError ??= target.actionError;
    };
    const renderApproval = (approval) =>
      html`<matrix-approval .approval=${approval} @matrix-decided=${onDecided}></matrix-approval>`;
    return html`${this.renderActionError()} ${repeat(decidableApprovals ?? [], ({ approvalId }) => approvalId, renderApproval)}
    ${
      decidableApprovals?.length === 0 && !this.nextCursor
        ? html`<p class="empty-state">${gettext("Nothing is waiting for you.")}</p>`
        : nothing
    }
    ${this.renderMoreButton()}`;
  }
}

customElements.define("matrix-approvals", Approvals);
