// Shows the login or the page that the address names.

import { events } from "./lib/api.js";
import { closeDialogs } from "./lib/dialog.js";
import { div, replace } from "./lib/dom.js";
import { stopAll } from "./lib/live.js";
import { button, failure, heading, link } from "./lib/parts.js";
import { currentPage } from "./lib/route.js";
import { loadSession } from "./lib/session.js";
import { loginPage } from "./pages/login.js";
import { routes } from "./routes.js";
import { shell } from "./views/shell.js";

/** @type {ReturnType<typeof shell> | undefined} Absent while nobody is logged in. */
let frame;

function showPage() {
  if (!frame) return;
  stopAll();
  closeDialogs();
  const route = routes.find(({ path }) => path === currentPage());
  frame.show(route?.under ?? currentPage(), route?.page() ?? heading("No such page", link("Go to the overview", "")));
}

async function start() {
  frame = undefined;
  stopAll();
  closeDialogs();
  try {
    const session = await loadSession();
    if (session.loginRequired && !session.user) {
      replace(document.body, loginPage(start));
      document.querySelector("input")?.focus();
      return;
    }
    frame = shell(start);
    replace(document.body, frame.element);
    showPage();
  } catch (error) {
    replace(document.body, div("card login", failure(error), button("Try again", start)));
  }
}

window.addEventListener("hashchange", () => {
  showPage();
  window.scrollTo(0, 0);
  document.querySelector("h1")?.focus({ preventScroll: true });
});
events.addEventListener("unauthenticated", () => frame && void start());
void start();
