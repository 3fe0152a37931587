// The menu and the top bar.

import { div, h, replace } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { button, link, muted } from "../lib/parts.js";
import { href } from "../lib/route.js";
import { logOut, session } from "../lib/session.js";
import { routes } from "../routes.js";
import { search } from "./search.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Icon } from "../lib/icons.js" */

const root = document.documentElement;

// A browser may refuse storage, and the choice then lasts for as long as the page.
try {
  root.dataset.theme = localStorage.getItem("theme") ?? "";
} catch {
  root.dataset.theme = "";
}

/** Going back to the system's choice follows the system again. */
function switchTheme() {
  const opposite = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
  root.dataset.theme = root.dataset.theme === opposite ? "" : opposite;
  try {
    localStorage.setItem("theme", root.dataset.theme);
  } catch {
    // as above
  }
}

/** @param {Icon} name @param {string} label @param {() => void} onclick */
const iconButton = (name, label, onclick) => h("button", { type: "button", class: `button quiet ${name}`, "aria-label": label, title: label, onclick }, icon(name));

/** @param {() => void} onLogout */
export function shell(onLogout) {
  const { user } = session;
  const items = routes.map(({ path, menu }) =>
    menu && (!menu.needs || session[menu.needs]) && [menu.part && div("part", menu.part), h("a", { class: "item", href: href(path) }, icon(menu.icon), menu.label)],
  );
  const brand = h("a", { class: "brand", href: href("") }, h("img", { src: "console/icon.svg", alt: "" }), "plaitmq");
  const account = user ? [link(user, "user", { name: user }), button("Log out", () => logOut().then(onLogout))] : muted("Login is off");
  const nav = h("nav", { "aria-label": "Pages", onclick: () => setMenu(false) }, brand, items, h("footer", {}, account));
  const [main, side] = [h("main", {}), div("side", nav)];
  const opener = iconButton("menu", "Menu", () => setMenu(opener.ariaExpanded !== "true"));
  const element = div(
    "shell",
    h("button", { type: "button", class: "button skip", onclick: () => main.querySelector("h1")?.focus() }, "Skip to the page"),
    side,
    h("header", { class: "top" }, opener, search(), iconButton("theme", "Switch between light and dark", switchTheme)),
    main,
    h("div", { id: "toasts", role: "status" }),
  );

  /** On a narrow screen the menu lies over the page. @param {boolean} open */
  function setMenu(open) {
    opener.ariaExpanded = String(open);
    element.classList.toggle("open", open);
    if (open) /** @type {HTMLElement} */ (nav.querySelector("[aria-current]") ?? brand).focus();
  }
  element.onpointerdown = ({ target }) => {
    if (target instanceof Node && !side.contains(target) && !opener.contains(target)) setMenu(false);
  };
  nav.onkeydown = ({ key }) => {
    if (key !== "Escape") return;
    setMenu(false);
    opener.focus();
  };

  return {
    element,
    /** @param {string} path Of the menu item. @param {Child} page */
    show(path, page) {
      for (const item of nav.querySelectorAll(".item")) item.ariaCurrent = item.getAttribute("href") === href(path) ? "page" : null;
      setMenu(false);
      replace(main, page);
    },
  };
}
