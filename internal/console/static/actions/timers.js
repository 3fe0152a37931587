import { call } from "../lib/api.js";
import { propose } from "../lib/dialog.js";
import { timeOf } from "../lib/form.js";
import { button, moment } from "../lib/parts.js";
import { Tally } from "./outcomes.js";

/** @import { Field } from "../lib/form.js" */
/** @import { Column } from "../lib/table.js" */

/** @type {Column<api.TimerOutcome>[]} */
const columns = [
  ["Timer", ({ timer, name }) => timer?.message?.keys.join(" ") || name],
  ["Topic", ({ timer }) => timer?.topic],
  ["Time", ({ timer }) => moment(timer?.state === "delivered" ? timer.endedAt : timer?.deliverAt), "roomy"],
];

/** @param {api.Sparse<api.ChangeTimersRequest>} request @param {AbortSignal} signal */
async function plan(request, signal) {
  const { outcomes } = await call("TimerService/ChangeTimers", { ...request, preview: true }, signal);
  const apply = async () => new Tally((await call("TimerService/ChangeTimers", request)).outcomes).view(columns, "done");
  return { view: new Tally(outcomes).view(columns, "preview"), apply: outcomes.some(({ ok }) => ok) && apply };
}

/** @param {string} id */
function cancelTimer(id) {
  const question = { title: "Cancel the timer", verb: "Cancel the timer", dismiss: "Keep it", danger: true, about: "Its message will never be delivered." };
  propose(question, (_, signal) => plan({ names: [id], cancel: true }, signal));
}

/** @param {string} id */
function moveTimer(id) {
  /** @type {Field[]} */
  const fields = [
    { name: "delay", label: "Deliver it", options: [["0s", "Now"], ["900s", "In 15 minutes"], ["3600s", "In 1 hour"], ["86400s", "In 1 day"], ["time", "At a time…"]] },
    { name: "time", label: "Time", type: "datetime-local", required: true, when: ({ delay }) => delay === "time" },
  ];
  propose({ title: "Move the timer", verb: "Move", fields }, ({ delay, time }, signal) =>
    plan({ names: [id], ...(delay === "time" ? { deliverAt: timeOf(time) } : { delay }) }, signal),
  );
}

/** @param {string} id */
export const timerButtons = (id) => [button("Move", () => moveTimer(id)), button("Cancel", () => cancelTimer(id), "danger")];
