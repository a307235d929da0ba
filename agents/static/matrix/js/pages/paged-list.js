import { html, nothing } from "../../vendor/lit.js";
import { api } from "../core/api.js";
import { BaseElement } from "../core/base-element.js";
import { gettext } from "../core/i18n.js";
import { renderIcon } from "../core/icons.js";

const PAGE_SIZE = 50;
const MAX_PAGE_SIZE = 1000;
const SEARCH_DEBOUNCE_MS = 200;

/** Base class for elements that show a paginated API list. A subclass sets `path` and may override `filters`. */
export class PagedList extends BaseElement {
  static properties = { items: { state: true }, nextCursor: { state: true } };
  searchQuery = "";
  #latestRequest;
  #debounceTimer;

  /** Return the query parameters that filter the list. */
  get filters() {
    return { q: this.searchQuery };
  }

  connectedCallback() {
    super.connectedCallback();
    this.reload();
  }

  /** Refetch as many items as are displayed, so that the scroll position is preserved. */
  reload() {
    return this.#loadPage([], { limit: Math.min(Math.max(this.items?.length ?? 0, PAGE_SIZE), MAX_PAGE_SIZE) });
  }

  #loadPage(existingItems, pagination) {
    return this.runAction(async () => {
      const request = (this.#latestRequest = api.get(this.path, { ...this.filters, ...pagination }));
      const { items, next } = await request;
      if (request === this.#latestRequest)
        Object.assign(this, { items: [...existingItems, ...items], nextCursor: next });
    });
  }

  /** Run `action`, and reload the list if it succeeds. Resolves to whether it succeeded. */
  async mutateAndReload(action) {
    const succeeded = await this.runAction(() => action().then(() => true));
    if (succeeded) await this.reload();
    return succeeded;
  }

  /** Render a debounced search input that sets `searchQuery`. */
  renderSearchBox(label) {
    const onInput = ({ target }) => {
      this.searchQuery = target.value.trim();
      clearTimeout(this.#debounceTimer);
      this.#debounceTimer = setTimeout(() => this.#loadPage([], { limit: PAGE_SIZE }), SEARCH_DEBOUNCE_MS);
    };
    return html`<div class="search">
      ${renderIcon("Search")}<input type="search" placeholder=${label} aria-label=${label} @input=${onInput} />
    </div>`;
  }

  /** Render the button that loads the next page, if there is one. */
  renderMoreButton() {
    if (!this.nextCursor) return nothing;
    const loadMore = () => this.#loadPage(this.items, { limit: PAGE_SIZE, cursor: this.nextCursor });
    return html`<button class="quiet more" @click=${loadMore}>${gettext("Show more")}</button>`;
  }
}
