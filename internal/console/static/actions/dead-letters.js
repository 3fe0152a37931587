import { call, stream } from "../lib/api.js";
import { bodyView, snippet } from "../lib/body.js";
import { propose } from "../lib/dialog.js";
import { span } from "../lib/dom.js";
import { count, duration, fromNow, number } from "../lib/format.js";
import { bar, facts, muted, notice } from "../lib/parts.js";
import { firstRows } from "../lib/table.js";
import { Tally } from "./outcomes.js";

/** @import { Plan } from "../lib/dialog.js" */
/** @import { Field } from "../lib/form.js" */
/** @import { Column } from "../lib/table.js" */
/** @typedef {api.Sparse<api.DeadLetterFilter>} Filter */

/** @param {api.DeadLetter | undefined} letter */
const nameOf = (letter) => letter?.message?.keys.join(" ") || `${letter?.queue}:${letter?.offset}`;

/** @type {Column<api.DeadLetterOutcome>[]} */
const columns = [["Message", ({ letter }) => nameOf(letter)], ["Topic", ({ letter }) => letter?.topic]];

/**
 * @param {Filter} wanted @param {AbortSignal} signal @param {(total: number) => Node} describe
 * @param {(filter: Filter, signal: AbortSignal) => AsyncGenerator<api.DeadLetterProgress>} begin
 * @returns {Promise<Plan>}
 */
async function plan(wanted, signal, describe, begin) {
  const filter = { ...wanted, until: wanted.until ?? fromNow(0) }; // none that comes after the preview
  const listed = await call("DeadLetterService/ListDeadLetters", { filter, maxSamples: 5 }, signal);
  const total = Number(listed.total);
  if (total === 0) return { view: notice("plain", "No dead letter matches.") };
  const samples = firstRows(
    listed.samples,
    [["Message", nameOf], ["Reason", (letter) => letter.reason, "tight"], ["Body", (letter) => span("snippet", snippet(letter.message?.body ?? "")), "wide"]],
    total,
  );
  return {
    view: [describe(total), samples],
    apply: async (run) => {
      const tally = new Tally(/** @type {api.DeadLetterOutcome[]} */ ([]));
      for await (const { outcomes } of begin({ ...filter, limit: total }, run.signal)) {
        tally.add(outcomes);
        run.progress([bar(tally.total / total, "Progress"), muted(`${number(tally.total)} of ${number(total)}. Closing this stops the work, and what is done stays done.`)]);
      }
      return tally.view(columns, "done");
    },
  };
}

/** @param {Filter} filter */
export function redrive(filter) {
  /** @type {Field[]} */
  const fields = [{ name: "rate", label: "Messages a second", type: "number", value: 100, hint: "0 is as fast as it can." }];
  propose({ title: `Redrive to ${filter.group}`, verb: "Redrive", fields }, (values, signal) => {
    const rate = Number(values.rate);
    /** @param {number} total */
    const describe = (total) =>
      notice("plain", [`This gives ${count(total, "dead letter")} to ${filter.group} alone, with all their tries.`, rate > 0 && total > rate && ` It takes about ${duration(total / rate)}.`]);
    return plan(filter, signal, describe, (filter, signal) => stream("DeadLetterService/RedriveDeadLetters", { filter, rate }, signal));
  });
}

/** @param {Filter} filter */
export function drop(filter) {
  /** @param {number} total */
  const describe = (total) => notice("bad", `This gives up ${count(total, "dead letter")}. They cannot be redriven afterwards.`);
  propose({ title: `Drop dead letters of ${filter.group}`, verb: "Drop", danger: true }, (_, signal) =>
    plan(filter, signal, describe, (filter, signal) => stream("DeadLetterService/DropDeadLetters", { filter }, signal)),
  );
}

/** Gives up the message that holds a reader up. @param {api.Sparse<api.AddDeadLetterRequest>} request */
export function addDeadLetter(request) {
  const about = "It becomes a dead letter, which can be redriven later, and the reader goes on with the next.";
  propose({ title: `Set a message of ${request.name} aside`, verb: "Set aside", about, danger: true }, async (_, signal) => {
    const { message } = await call("DeadLetterService/AddDeadLetter", { ...request, preview: true }, signal);
    return {
      view: [facts([["Offset", request.offset], ["Keys", message?.keys.join(" ")]]), message && bodyView(message.body, Number(message.bodyBytes))],
      apply: () => call("DeadLetterService/AddDeadLetter", request).then(() => "It is a dead letter now."),
    };
  });
}
