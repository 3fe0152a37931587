// The small pieces that pages are made of.

import { div, h, span } from "./dom.js";
import { capitalized, localTime, relative, shellCommand } from "./format.js";
import { icon } from "./icons.js";
import { href } from "./route.js";

/** @import { Child } from "./dom.js" */
/** @import { Parameters } from "./route.js" */
/** @typedef {"good" | "plain" | "warn" | "bad"} Tone */

/** @param {string} title @param {Child} about @param {Child[]} actions */
export function heading(title, about, ...actions) {
  document.title = `${title} · plaitmq`;
  return h("header", { class: "heading" }, div("", h("h1", { tabindex: -1 }, title), div("muted", about)), div("actions", actions));
}

/** @param {string} title @param {Child} content @param {Child[]} actions */
export const card = (title, content, ...actions) =>
  h("section", { class: "card", "aria-label": title }, h("header", {}, h("h2", {}, title), div("actions", actions)), content);

/** @param {Child} label @param {() => unknown} onclick @param {"" | "primary" | "danger"} kind */
export function button(label, onclick, kind = "") {
  const press = () => new Promise((resolve) => resolve(onclick())).catch((error) => toast(capitalized(error.message), "bad"));
  return h("button", { type: "button", class: `button ${kind}`, onclick: press }, label);
}

/** @param {Child} label @param {string} page @param {Parameters} [parameters] */
export const link = (label, page, parameters) => h("a", { href: href(page, parameters) }, label);

/** @param {Child} label @param {string} page @param {Parameters} [parameters] */
export const linkButton = (label, page, parameters) => h("a", { class: "button", href: href(page, parameters) }, label);

/** @param {string} label @param {string} page @param {Parameters} [parameters] */
export const backLink = (label, page, parameters) => link([h("span", { "aria-hidden": "true" }, "← "), label], page, parameters);

/** @param {string} name */
export const topicLink = (name) => link(name, "topic", { name });

/** @param {string} name */
export const groupLink = (name) => link(name, "group", { name });

/** @param {Tone} tone @param {Child} text */
export const badge = (tone, text) => span(`badge ${tone}`, text);

/** @param {Child[]} text */
export const mono = (...text) => span("mono", text);

/** @param {Child[]} text */
export const muted = (...text) => span("muted", text);

/** @param {Child[]} items @param {number} most */
export const inline = (items, most = 20) =>
  items.length > 0 && span("inline", items.slice(0, most).map((item) => span("", item)), items.length > most && muted(`+${items.length - most} more`));

/** @param {Tone} tone @param {Child} text @param {Child[]} actions */
export const notice = (tone, text, ...actions) =>
  div(`notice ${tone}`, icon(tone), div("text", text), actions.some(Boolean) && div("actions", actions));

/** @param {unknown} error */
export const failure = (error) => h("div", { role: "alert" }, notice("bad", capitalized(error instanceof Error ? error.message : String(error))));

/** @param {Child[]} text */
export const empty = (...text) => div("empty", text);

/** @param {string} label @param {Child} value @param {Child} [note] @param {string} [page] */
export const tile = (label, value, note, page) =>
  h(page ? "a" : "div", { class: "tile", href: page && href(page) }, span("muted", label), h("strong", {}, value), note && span("muted note", note));

/** @param {[string, Child][]} pairs Those without a value are left out. */
export const facts = (pairs) =>
  h("dl", { class: "facts" }, pairs.map(([name, value]) => (value || value === 0) && [h("dt", {}, name), h("dd", {}, value)]));

/** @param {number} ratio @param {string} label @param {Tone} tone */
export const bar = (ratio, label, tone = "plain") => h("progress", { class: tone, value: ratio || 0, max: 1, "aria-label": label });

/** @param {string | undefined} time */
export const ago = (time) => time && h("time", { datetime: time, title: localTime(time) }, relative(time));

/** @param {string | undefined} time */
export const moment = (time) => time && h("time", { datetime: time, title: time }, localTime(time));

/** @param {string} text @param {Tone} tone */
export function toast(text, tone = "good") {
  const shown = notice(tone, text);
  document.getElementById("toasts")?.replaceChildren(shown);
  setTimeout(() => shown.remove(), 5000);
}

/** Text to copy. A page that is not served securely has no clipboard, and a click selects it instead. @param {string} text */
export function copyable(text) {
  /** @param {{currentTarget: HTMLElement}} event */
  const onclick = ({ currentTarget }) => {
    getSelection()?.selectAllChildren(currentTarget.previousElementSibling ?? currentTarget);
    if (window.isSecureContext) void navigator.clipboard.writeText(text).then(() => toast("Copied."), () => {});
  };
  return div("copyable", h("code", {}, text), h("button", { type: "button", class: "button quiet", "aria-label": "Copy", onclick }, icon("copy")));
}

/** @param {string[]} words The arguments for plaitmq. */
export const command = (words) => copyable(shellCommand(words));
