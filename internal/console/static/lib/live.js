// Keeps the parts of a page up to date.

import { hasCode } from "./api.js";
import { div, patch } from "./dom.js";
import { capitalized } from "./format.js";
import { failure, notice } from "./parts.js";

/** @import { Child } from "./dom.js" */

// A part rests this many times as long as its answer took, so an open console is never much of a load.
const restFactor = 10;
const longestRestMs = 60_000;
const patienceMs = 8000;

/** @type {Set<{run(): void, stop(): void, wake(): void}>} */
const parts = new Set();

/** Loads every part again now. */
export const refresh = () => parts.forEach((part) => part.run());

/** Ends the parts of the page that is left. */
export function stopAll() {
  parts.forEach((part) => part.stop());
  parts.clear();
}

document.addEventListener("visibilitychange", () => parts.forEach((part) => part.wake()));

/**
 * Returns an element that shows what load returns. After a failure it keeps the last answer, and says so.
 * @param {(signal: AbortSignal) => Promise<Child>} load
 * @param {number} everySeconds 0 loads it again only when the user asks for something.
 */
export function live(load, everySeconds = 3) {
  const [trouble, content] = [div("trouble"), div("stack", div("skeleton"))];
  const element = div("live", trouble, content);
  let [attempt, timer, loaded, overdue] = [new AbortController(), 0, false, false];

  function stop() {
    attempt.abort();
    clearTimeout(timer);
  }

  function wake() {
    if (overdue && !document.hidden) void run();
  }

  /** @param {unknown} error */
  function showFailure(error) {
    const lasting = hasCode(error, "permission_denied", "not_found", "invalid_argument");
    warn(hasCode(error, "permission_denied") ? notice("plain", capitalized(/** @type {Error} */ (error).message)) : failure(error));
    if (lasting || !loaded) patch(content, []);
  }

  /** A page says each thing once. @param {Element} warning */
  function warn(warning) {
    const said = [...document.querySelectorAll(".live > .trouble")].some((other) => other !== trouble && other.textContent === warning.textContent);
    patch(trouble, !said && warning);
    content.classList.add("stale");
  }

  async function run() {
    stop();
    [attempt, overdue] = [new AbortController(), false];
    const [{ signal }, began] = [attempt, performance.now()];
    if (!loaded) element.ariaBusy = "true";
    timer = window.setTimeout(() => warn(notice("warn", "The broker is slow to answer.")), patienceMs);
    try {
      const view = await load(signal);
      if (signal.aborted) return;
      patch(content, view);
      patch(trouble, []);
      content.classList.remove("stale");
      loaded = true;
    } catch (error) {
      if (signal.aborted) return;
      showFailure(error);
    }
    clearTimeout(timer);
    element.ariaBusy = null;
    if (everySeconds === 0) return;
    const rest = Math.max(everySeconds * 1000, Math.min(restFactor * (performance.now() - began), longestRestMs));
    timer = window.setTimeout(() => {
      overdue = true;
      wake();
    }, rest);
  }

  parts.add({ run, stop, wake });
  void run();
  return element;
}
