import { deleteExchange } from "../actions/amqp.js";
import { call } from "../lib/api.js";
import { live } from "../lib/live.js";
import { backLink, button, card, facts, heading, link } from "../lib/parts.js";
import { parameter } from "../lib/route.js";
import { argumentsOf, bindingsCard, currentVhost, traitsOf } from "../views/amqp.js";

export function exchangePage() {
  const [vhost, name] = [currentVhost(), parameter("name")];
  /** @param {AbortSignal} signal */
  const load = async (signal) => {
    const exchange = await call("AmqpService/GetExchange", { vhost, name }, signal);
    const about = facts([
      ["Type", [exchange.type, " ", traitsOf(exchange)]],
      ["Virtual host", vhost],
      ["Arguments", argumentsOf(exchange.argumentsJson)],
      ["Delayed messages", exchange.topic && link("Show their timers", "timers", { topic: exchange.topic })],
    ]);
    return [card("Exchange", about, !exchange.builtIn && button("Delete", () => deleteExchange(vhost, name), "danger")), await bindingsCard({ exchange: name }, signal)];
  };
  return [heading(name, backLink("All exchanges", "exchanges", { vhost: parameter("vhost") })), live(load, 10)];
}
