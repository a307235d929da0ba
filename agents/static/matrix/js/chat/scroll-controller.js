const AUTO_SCROLL_THRESHOLD_PX = 40;
const LOAD_OLDER_THRESHOLD_PX = 600;

/** Keeps the transcript scrolled to its end as it grows, unless the user has scrolled up. */
export class ScrollController {
  autoScroll = true;
  #chat;
  #pane;
  #lastScrollTop = 0;

  constructor(chat) {
    this.#chat = chat;
  }

  /** Observe the scroll position and size of `pane`. */
  attach(pane) {
    this.#pane = pane;
    pane.addEventListener("scroll", () => this.#onScroll(), { passive: true });
    pane.addEventListener("click", ({ target }) => target.closest("summary") && this.#suspendAutoScroll());
    const resizeObserver = new ResizeObserver(
      () => (this.autoScroll || this.#distanceToEnd <= 1) && this.scrollToEnd(),
    );
    resizeObserver.observe(pane);
    resizeObserver.observe(pane.firstElementChild);
  }

  /** Scroll to the end and enable auto-scroll. */
  scrollToEnd() {
    this.#setAutoScroll(true);
    if (!this.#pane) return;
    this.#pane.scrollTop = this.#pane.scrollHeight;
    this.#lastScrollTop = this.#pane.scrollTop;
  }

  /** Run `prependTurns`, then restore the scroll offset from the end so that the visible content does not move. */
  async preserveScrollPosition(prependTurns) {
    const offsetFromEnd = this.#pane.scrollHeight - this.#pane.scrollTop;
    await prependTurns();
    this.#lastScrollTop = this.#pane.scrollTop = this.#pane.scrollHeight - offsetFromEnd;
  }

  get #distanceToEnd() {
    return this.#pane.scrollHeight - this.#pane.scrollTop - this.#pane.clientHeight;
  }

  /** Disable auto-scroll for one animation frame, so that an expanded `<details>` stays under the pointer. */
  #suspendAutoScroll() {
    this.autoScroll = false;
    requestAnimationFrame(() => {
      this.autoScroll = this.#distanceToEnd < AUTO_SCROLL_THRESHOLD_PX;
      this.#chat.requestUpdate();
    });
  }

  #onScroll() {
    const { scrollTop } = this.#pane;
    // New content also increases `#distanceToEnd`, so only an upward scroll disables auto-scroll.
    const scrolledUp = scrollTop < this.#lastScrollTop && this.#distanceToEnd > 1;
    this.#lastScrollTop = scrollTop;
    if (scrolledUp) this.#setAutoScroll(false);
    else if (this.#distanceToEnd < AUTO_SCROLL_THRESHOLD_PX) this.#setAutoScroll(true);
    if (scrolledUp && scrollTop < LOAD_OLDER_THRESHOLD_PX) this.#chat.loadOlder();
  }

  #setAutoScroll(autoScroll) {
    if (autoScroll !== this.autoScroll) this.#chat.requestUpdate();
    this.autoScroll = autoScroll;
  }
}
