// Every change goes through a dialog, and one that can do harm first shows what it would do.

import { hasCode } from "./api.js";
import { div, h, patch, replace } from "./dom.js";
import { form, typingPauseMs } from "./form.js";
import { refresh } from "./live.js";
import { button, failure, muted, toast } from "./parts.js";

/** @import { Child } from "./dom.js" */
/** @import { Field, Values } from "./form.js" */
/** @typedef {{signal: AbortSignal, progress: (view: Child) => void}} Run Closing the dialog aborts the signal. */
/** @typedef {(run: Run) => Promise<Child>} Apply A string closes the dialog; anything else stays in it to be read. */
/** @typedef {{view?: Child, apply?: Apply | false}} Plan Without apply there is nothing to do. */
/** @typedef {{title: string, verb: string, dismiss?: string, about?: Child, danger?: boolean, fields?: Field[]}} Question */

/** @param {string} title @param {Child} content */
function open(title, content) {
  closeDialogs();
  const dialog = h("dialog", { "aria-label": title }, h("h2", {}, title), content);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export const closeDialogs = () => document.querySelectorAll("dialog").forEach((dialog) => dialog.close());

/** @param {string} title @param {Child} content @param {Child[]} actions */
export function show(title, content, ...actions) {
  const close = button("Close", () => dialog.close());
  const dialog = open(title, [div("content", content), h("footer", { class: "actions" }, actions, close)]);
  close.focus();
}

/**
 * Shows a preview whenever the fields change. The button then does what that preview showed.
 * @param {Question} question @param {(values: Values, signal: AbortSignal) => Promise<Plan>} makePlan
 */
export function propose({ title, verb, dismiss = "Cancel", about, danger, fields = [] }, makePlan, pauseMs = typingPauseMs) {
  const { rows, read } = form(fields);
  const inputs = h("fieldset", { class: "fields", hidden: rows.length === 0 }, rows);
  const [view, trouble] = [h("div", { class: "stack", "aria-live": "polite" }), div("trouble")];
  const cancel = button(dismiss, () => dialog.close());
  const confirm = h("button", { class: `button ${danger ? "danger solid" : "primary"}`, disabled: true }, verb);
  const content = div("content", typeof about === "string" ? muted(about) : about, inputs, view, trouble);
  const whole = h("form", { oninput: () => replan(pauseMs), onsubmit }, content, h("footer", { class: "actions" }, cancel, confirm));
  const dialog = open(title, whole);
  let [attempt, timer] = [new AbortController(), 0];
  /** @type {Plan} */
  let plan = {};

  /** @param {number} delayMs */
  function replan(delayMs) {
    attempt.abort();
    clearTimeout(timer);
    [attempt, confirm.disabled] = [new AbortController(), true];
    view.classList.add("stale");
    if (delayMs > 0) timer = window.setTimeout(preview, delayMs, read(), attempt.signal);
    else void preview(read(), attempt.signal);
  }

  /** @param {Values} values @param {AbortSignal} signal */
  async function preview(values, signal) {
    const complete = whole.checkValidity() || pauseMs === 0;
    /** @type {Plan} */
    const made = complete ? await makePlan(values, signal).catch((error) => ({ view: failure(error) })) : {};
    if (signal.aborted) return;
    [plan, confirm.disabled] = [made, !made.apply];
    replace(view, plan.view);
    view.classList.remove("stale");
  }

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (!plan.apply || confirm.disabled) return;
    const { signal } = attempt;
    inputs.disabled = confirm.disabled = true;
    cancel.focus();
    replace(trouble);
    try {
      const outcome = await plan.apply({ signal, progress: (shown) => finish(shown, "Stop") });
      if (typeof outcome === "string") {
        dialog.close();
        toast(outcome);
      } else finish(outcome, "Close");
    } catch (error) {
      const unsure = hasCode(error, "unreachable", "unknown", "deadline_exceeded");
      replace(trouble, failure(error), unsure && muted("The change may have been made. Check before you repeat it."));
      if (confirm.hidden) replace(cancel, "Close");
      else inputs.disabled = confirm.disabled = false;
    }
    refresh();
  }

  /** @param {Child} shown @param {string} exit */
  function finish(shown, exit) {
    inputs.hidden = confirm.hidden = true;
    patch(view, shown);
    replace(cancel, exit);
  }

  dialog.addEventListener("close", () => attempt.abort());
  replan(0);
}

/**
 * For a change that loses nothing, and so needs no preview.
 * @param {Question} question @param {(values: Values) => Promise<Child>} apply
 */
export const ask = (question, apply) => propose(question, async (values) => ({ apply: () => apply(values) }), 0);
