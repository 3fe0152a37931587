import { describeRates, halfOf, removeLimit, throttle } from "../actions/limits.js";
import { call } from "../lib/api.js";
import { div } from "../lib/dom.js";
import { number, speed } from "../lib/format.js";
import { live } from "../lib/live.js";
import { badge, button, card, heading, muted, topicLink } from "../lib/parts.js";
import { pagedTable } from "../lib/table.js";

/** @param {api.Flow | undefined} flow */
function describeFlow(flow) {
  if (!flow || (flow.bytesPerSecond === "0" && !flow.slowed)) return false;
  return [flow.slowed && badge("warn", "slowed"), ` ${speed(flow.bytesPerSecond)}`, div("muted", `${number(flow.messagesPerSecond)} messages/s`)];
}

/** @param {AbortSignal} signal */
async function load(signal) {
  const { limits, clients } = await call("LimitService/ListLimits", {}, signal);
  const limited = pagedTable(
    "limits",
    limits,
    [
      ["On", ({ kind, name }) => [muted(`${kind} `), kind === "topic" ? topicLink(name) : name]],
      ["Limit", ({ rates }) => describeRates(rates)],
      ["Sends", ({ traffic }) => describeFlow(traffic?.send), "number"],
      ["Reads", ({ traffic }) => describeFlow(traffic?.read), "number"],
      ["Actions", (limit) => [button("Change", () => throttle(limit)), button("Lift", () => removeLimit(limit))], "actions"],
    ],
    "Nothing is limited.",
  );
  const active = pagedTable(
    "clients",
    clients,
    [
      ["Client", ({ name }) => name],
      ["Sends", ({ traffic }) => describeFlow(traffic?.send), "number"],
      ["Reads", ({ traffic }) => describeFlow(traffic?.read), "number"],
      ["Actions", ({ name, traffic }) => button("Throttle", () => throttle({ kind: "client", name }, Number(traffic?.send?.bytesPerSecond) > 0 ? halfOf(Number(traffic?.send?.bytesPerSecond)) : "")), "actions"],
    ],
    "No client is sending or reading.",
  );
  return [card("Limits", limited), card("Active clients", active)];
}

export const limitsPage = () => [
  heading("Clients and limits", "A limit holds for the whole cluster, in every protocol.", button("New limit", () => throttle(), "primary")),
  live(load),
];
