import { declareQueue } from "../actions/amqp.js";
import { pauseButton } from "../actions/groups.js";
import { call } from "../lib/api.js";
import { div } from "../lib/dom.js";
import { nameFilter } from "../lib/form.js";
import { number } from "../lib/format.js";
import { live } from "../lib/live.js";
import { badge, button, heading, muted } from "../lib/parts.js";
import { parameter } from "../lib/route.js";
import { pagedTable } from "../lib/table.js";
import { amqpLink, currentVhost, traitsOf, vhostFilters } from "../views/amqp.js";

/** @param {AbortSignal} signal */
async function load(signal) {
  const { queues, nextPage } = await call("AmqpService/ListQueues", { vhost: currentVhost(), prefix: parameter("filter") }, signal);
  const rows = pagedTable(
    "skip",
    queues,
    [
      ["Queue", (queue) => [amqpLink("queue", queue.name), " ", traitsOf(queue), queue.pause && badge("warn", "paused"), queue.problem && badge("bad", queue.problem)]],
      ["Type", ({ type }) => type],
      ["Ready", ({ ready }) => ready && number(ready), "number"],
      ["Unacked", ({ unacked }) => unacked && number(unacked), "number"],
      ["Consumers", ({ consumers }) => consumers && number(consumers), "number"],
      ["Actions", (queue) => !queue.exclusive && pauseButton(queue, currentVhost()), "actions"],
    ],
    parameter("filter") ? "No queue's name begins with that." : "There are no queues here yet.",
  );
  return div("card", rows, nextPage && div("pager", muted(`These are the first ${number(queues.length)}. Filter to see others.`)));
}

export const queuesPage = () => [
  heading("Queues", "Where AMQP clients consume.", button("New queue", () => declareQueue(currentVhost()), "primary")),
  vhostFilters({ ...nameFilter, placeholder: "The start of a name" }),
  live(load, 5),
];
