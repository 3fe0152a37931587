import { timerButtons } from "../actions/timers.js";
import { call } from "../lib/api.js";
import { div } from "../lib/dom.js";
import { filters, topicFilter } from "../lib/form.js";
import { number } from "../lib/format.js";
import { live } from "../lib/live.js";
import { ago, badge, card, heading, moment, mono, muted, topicLink } from "../lib/parts.js";
import { parameter } from "../lib/route.js";
import { pageSize, table } from "../lib/table.js";
import { keysOf, sampleButton } from "../views/message.js";

/** @param {api.Timer} timer */
function stateOf({ state, kind, deliverAt, endedAt, cancelledBy }) {
  if (state === "pending") return [ago(deliverAt), " ", kind !== "timer" && badge("plain", kind)];
  return [badge(state === "delivered" ? "good" : "warn", state), " ", ago(endedAt), cancelledBy && ` by the ${cancelledBy}`];
}

/** @param {api.Timer[]} timers @param {string} whenEmpty */
const timerTable = (timers, whenEmpty) =>
  table(
    timers,
    [
      ["Due", ({ deliverAt }) => moment(deliverAt), "tight"],
      ["State", stateOf, "tight"],
      ["Topic", ({ topic }) => topicLink(topic)],
      ["Keys", ({ message }) => keysOf(message)],
      ["Body", ({ message, id, topic, storedAt }) => sampleButton(message, [["Topic", topicLink(topic)], ["Timer", mono(id)], ["Set", moment(storedAt)]]), "wide"],
      ["Actions", ({ id, state }) => state === "pending" && timerButtons(id), "actions"],
    ],
    whenEmpty,
  );

/** @param {AbortSignal} signal */
async function load(signal) {
  const [name, request] = [parameter("key"), { topic: parameter("topic"), maxTimers: pageSize }];
  if (name) {
    const { timers, truncated } = await call("TimerService/FindTimers", { name, ...request }, signal);
    return card("Found", [timerTable(timers, "No timer has that key or id."), truncated && div("pager", muted("Older timers have that key too."))]);
  }
  const { timers, total } = await call("TimerService/ListTimers", request, signal);
  const more = Number(total) > timers.length && div("pager", muted(`These are the next ${timers.length}. Find others by their key.`));
  return card(`${number(total)} pending`, [timerTable(timers, "No timer is pending."), more]);
}

export const timersPage = () => [
  heading("Timers", "Messages that wait for their time, and retries."),
  filters([{ name: "key", label: "Key or id", type: "search" }, topicFilter]),
  live(load, 5),
];
