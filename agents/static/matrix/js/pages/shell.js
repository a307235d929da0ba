/** Behaviour shared by all authenticated pages: the sidebar, the theme switch and keyboard shortcuts. */
import { BaseElement } from "../core/base-element.js";
import { gettext } from "../core/i18n.js";
import { renderIcon } from "../core/icons.js";
import { renderIconButton } from "../shared/buttons.js";
import "./sessions.js";

const root = document.documentElement;
const sidebar = document.querySelector(".sidebar");
const main = document.querySelector("main");
const narrowScreenQuery = matchMedia("(max-width: 800px)");

/** `<matrix-icon name>` renders an icon in a Django template. */
class Icon extends BaseElement {
  static properties = { name: {} };

  render() {
    return renderIcon(this.name);
  }
}

class ThemeSwitch extends BaseElement {
  #setTheme(theme) {
    localStorage.setItem("matrix-theme", (root.dataset.theme = theme));
    this.requestUpdate();
  }

  render() {
    const renderThemeButton = (theme, name, label) =>
      renderIconButton(name, label, () => this.#setTheme(theme), { pressed: root.dataset.theme === theme });
    return [
      renderThemeButton("system", "Monitor", gettext("System theme")),
      renderThemeButton("light", "Sun", gettext("Light theme")),
      renderThemeButton("dark", "Moon", gettext("Dark theme")),
    ];
  }
}

customElements.define("matrix-icon", Icon);
customElements.define("matrix-theme", ThemeSwitch);

/** Open or close the sidebar. On a narrow screen it is a modal drawer, closed by default. */
export function setSidebarOpen(isOpen) {
  root.dataset.sidebar = isOpen ? "open" : "closed";
  main.inert = isOpen && narrowScreenQuery.matches;
}

/** Close the sidebar if the screen is narrow. */
export const closeDrawer = () => narrowScreenQuery.matches && setSidebarOpen(false);

document.addEventListener("click", ({ target }) => {
  const toggle = target.closest("[data-show-sidebar]");
  if (!toggle) return;
  const isOpen = toggle.dataset.showSidebar === "true";
  setSidebarOpen(isOpen);
  (isOpen ? sidebar : main).querySelector("[data-show-sidebar]").focus();
});

narrowScreenQuery.addEventListener("change", () => setSidebarOpen(!narrowScreenQuery.matches));

document.addEventListener("keydown", (event) => {
  const hasModifier = event.ctrlKey || event.metaKey;
  const key = event.key?.toLowerCase();
  if (hasModifier && key === "k") {
    event.preventDefault();
    setSidebarOpen(true);
    sidebar.querySelector("input").focus();
  } else if (hasModifier && event.shiftKey && key === "o") {
    event.preventDefault();
    sidebar.querySelector("[data-session='']").click();
  } else if (key === "escape" && main.inert && !event.defaultPrevented) {
    sidebar.querySelector("[data-show-sidebar]").click();
  }
});
