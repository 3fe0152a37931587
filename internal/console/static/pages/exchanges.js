import { declareExchange } from "../actions/amqp.js";
import { call } from "../lib/api.js";
import { div } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { live } from "../lib/live.js";
import { button, heading } from "../lib/parts.js";
import { pagedTable, passesFilter } from "../lib/table.js";
import { amqpLink, argumentsOf, currentVhost, traitsOf, vhostFilters } from "../views/amqp.js";

/** @param {AbortSignal} signal */
async function load(signal) {
  const { exchanges } = await call("AmqpService/ListExchanges", { vhost: currentVhost() }, signal);
  const rows = pagedTable(
    "skip",
    exchanges.filter(({ name }) => passesFilter(name)).sort((a, b) => Number(a.builtIn) - Number(b.builtIn)),
    [
      ["Exchange", (exchange) => [exchange.name ? amqpLink("exchange", exchange.name) : "(default)", " ", traitsOf(exchange)]],
      ["Type", ({ type }) => type],
      ["Bindings", ({ name, bindings }) => name && number(bindings), "number"],
      ["Arguments", ({ argumentsJson }) => argumentsOf(argumentsJson)],
    ],
    "No exchange matches.",
  );
  return div("card", rows);
}

export const exchangesPage = () => [
  heading("Exchanges", "Where AMQP clients publish.", button("New exchange", () => declareExchange(currentVhost()), "primary")),
  vhostFilters(),
  live(load, 10),
];
