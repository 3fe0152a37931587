import { div, h, replace } from "../lib/dom.js";
import { form } from "../lib/form.js";
import { failure } from "../lib/parts.js";
import { logIn } from "../lib/session.js";

/** @param {() => void} onLogin */
export function loginPage(onLogin) {
  document.title = "Log in · plaitmq";
  const { rows, read } = form([
    { name: "user", label: "User", required: true, autocomplete: "username", when: ({ byToken }) => !byToken },
    { name: "password", label: "Password", type: "password", required: true, autocomplete: "current-password", when: ({ byToken }) => !byToken },
    { name: "token", label: "Token", type: "password", required: true, when: ({ byToken }) => Boolean(byToken) },
    { name: "byToken", label: "Log in with a token", type: "checkbox" },
  ]);
  const trouble = div("trouble");
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    replace(trouble);
    const { user, password, token, byToken } = read();
    logIn(byToken ? { token } : { user, password }).then(onLogin, (error) => replace(trouble, failure(error)));
  };
  return h(
    "form",
    { class: "card login", method: "post", onsubmit, onchange: read },
    div("brand", h("img", { src: "console/icon.svg", alt: "" }), "plaitmq"),
    h("h1", {}, "Log in to the console"),
    div("fields", rows),
    trouble,
    h("button", { class: "button primary" }, "Log in"),
  );
}
