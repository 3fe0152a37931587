import { declareBinding, deleteBinding } from "../actions/amqp.js";
import { call } from "../lib/api.js";
import { filters, nameFilter } from "../lib/form.js";
import { badge, button, card, inline, link, mono } from "../lib/parts.js";
import { parameter } from "../lib/route.js";
import { pagedTable } from "../lib/table.js";

export const currentVhost = () => parameter("vhost") || "/";

export const vhostFilters = (name = nameFilter) =>
  filters([
    name,
    { name: "vhost", label: "Virtual host", type: "search", placeholder: "/", suggest: async () => (await call("AmqpService/ListVirtualHosts", {})).vhosts.map(({ name }) => name) },
  ]);

/** @param {"exchange" | "queue"} kind @param {string} name */
export const amqpLink = (kind, name) => link(name, kind, { vhost: parameter("vhost"), name });

/** @param {string} json */
export const argumentsOf = (json) => json !== "" && json !== "{}" && mono(json);

/** @param {Partial<api.Exchange & api.AmqpQueue>} thing */
export function traitsOf({ builtIn, durable, exclusive, autoDelete, internal }) {
  const traits = { "built in": builtIn, transient: !durable, exclusive, "auto-delete": autoDelete, internal };
  return inline(Object.entries(traits).flatMap(([name, has]) => (has ? [badge("plain", name)] : [])));
}

/** @param {{exchange: string} | {queue: string}} of @param {AbortSignal} signal */
export async function bindingsCard(of, signal) {
  const vhost = currentVhost();
  const { bindings } = await call("AmqpService/ListBindings", { vhost, ...of }, signal);
  const rows = pagedTable(
    "bindings",
    bindings,
    [
      ["From", ({ source }) => amqpLink("exchange", source)],
      ["To", ({ destination, toExchange }) => [amqpLink(toExchange ? "exchange" : "queue", destination), " ", toExchange && badge("plain", "exchange")]],
      ["Routing key", ({ key }) => key && mono(key)],
      ["Arguments", ({ argumentsJson }) => argumentsOf(argumentsJson)],
      ["Actions", (binding) => button("Unbind", () => deleteBinding(vhost, binding), "danger"), "actions"],
    ],
    "It has no bindings.",
  );
  return card("Bindings", rows, button("New binding", () => declareBinding(vhost, "queue" in of ? { destination: of.queue } : { source: of.exchange })));
}
