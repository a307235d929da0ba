// Progressive enhancement: every page works without this script.

document.addEventListener("change", ({ target }) => {
  if (target.matches("[data-submit-on-change] select")) target.form.requestSubmit();
  const list = target.closest(".mx-list");
  if (!list) return;
  const checkboxes = [...list.querySelectorAll(".action-select")];
  if (target.id === "action-toggle") for (const checkbox of checkboxes) checkbox.checked = target.checked;
  list.querySelector("output").textContent = `${checkboxes.filter((checkbox) => checkbox.checked).length} selected`;
});

// Selecting a span replaces only the panel, so that the waterfall keeps its scroll position.
let latestLink;
async function showSpan(link) {
  latestLink = link;
  const response = await fetch(link.href).catch(() => null);
  const page = new DOMParser().parseFromString((await response?.text()) ?? "", "text/html");
  if (latestLink !== link) return;
  const panel = page.querySelector(".mx-panel");
  if (!panel) return location.assign(link.href);
  document.querySelector(".mx-panel").replaceWith(panel);
  for (const span of document.querySelectorAll("a.mx-span")) span.ariaCurrent = span.href === link.href || null;
  history.replaceState(null, "", link.href);
  if (!link.isConnected) panel.focus({ preventScroll: true });
  const { top } = panel.getBoundingClientRect();
  if (top < 0 || top > innerHeight / 2) panel.scrollIntoView();
}

document.querySelector(".mx-trace")?.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="?span="]');
  if (!link || event.metaKey || event.ctrlKey || event.shiftKey) return;
  event.preventDefault();
  showSpan(link);
});

document.querySelector(".mx-waterfall")?.addEventListener("keydown", (event) => {
  const spans = [...event.currentTarget.querySelectorAll("a")];
  const nextSpan = spans[spans.indexOf(event.target) + { ArrowDown: 1, ArrowUp: -1 }[event.key]];
  if (!nextSpan) return;
  event.preventDefault();
  nextSpan.focus();
  showSpan(nextSpan);
});

for (const container of document.querySelectorAll(".mx-waterfall, .mx-menu")) {
  const currentRect = container.querySelector("[aria-current]")?.getBoundingClientRect();
  const containerRect = container.getBoundingClientRect();
  if (currentRect?.bottom > containerRect.bottom || currentRect?.right > containerRect.right) {
    container.scrollBy(currentRect.left - containerRect.left - containerRect.width / 3, currentRect.top - containerRect.top - containerRect.height / 2);
  }
}
