import { deleteQueue, purgeQueue } from "../actions/amqp.js";
import { pauseButton } from "../actions/groups.js";
import { call } from "../lib/api.js";
import { number } from "../lib/format.js";
import { live } from "../lib/live.js";
import { ago, backLink, button, card, facts, groupLink, heading, link, linkButton } from "../lib/parts.js";
import { parameter } from "../lib/route.js";
import { argumentsOf, bindingsCard, currentVhost, traitsOf } from "../views/amqp.js";
import { why } from "../views/why.js";

export function queuePage() {
  const [vhost, name] = [currentVhost(), parameter("name")];
  /** @param {AbortSignal} signal */
  const load = async (signal) => {
    const queue = await call("AmqpService/GetQueue", { vhost, name }, signal);
    const about = facts([
      ["Type", [queue.type, " ", traitsOf(queue)]],
      ["Virtual host", vhost],
      ["Messages", queue.problem || `${number(queue.ready ?? 0)} ready, ${number(queue.unacked ?? 0)} unacked`],
      ["Arguments", argumentsOf(queue.argumentsJson)],
      ["Reads as the group", queue.group && groupLink(queue.group)],
      ["Created", ago(queue.createdAt)],
    ]);
    return [card("Queue", about, queue.topic && link("Browse its messages", "topic", { name: queue.topic })), await bindingsCard({ queue: name }, signal)];
  };
  /** @param {AbortSignal} signal */
  const pausing = (signal) => call("AmqpService/GetQueue", { vhost, name }, signal).then((queue) => pauseButton(queue, vhost), () => undefined); // the rest of the page says why
  return [
    heading(
      name,
      backLink("All queues", "queues", { vhost: parameter("vhost") }),
      live(pausing, 5),
      linkButton("Dead letters", "dead-letters", { group: name, vhost }),
      button("Purge", () => purgeQueue(vhost, name), "danger"),
      button("Delete", () => deleteQueue(vhost, name), "danger"),
    ),
    live((signal) => why({ name, vhost }, signal)),
    live(load),
  ];
}
