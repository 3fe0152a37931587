import { call } from "../lib/api.js";
import { ask, propose } from "../lib/dialog.js";
import { count } from "../lib/format.js";
import { facts, mono, notice } from "../lib/parts.js";
import { go } from "../lib/route.js";

/** @import { Field } from "../lib/form.js" */

/** @type {Field} */
const nameField = { name: "name", label: "Name", required: true };

/** @param {string} placeholder @returns {Field} */
const argumentsField = (placeholder) => ({ name: "argumentsJson", label: "Arguments", placeholder, hint: "A JSON object, or nothing." });

/** @param {api.DeclareResponse} response @param {string} what */
const declared = ({ created }, what) => (created ? `Created ${what}.` : `There already is ${what}.`);

/** @param {string} vhost */
export function declareExchange(vhost) {
  /** @type {Field} */
  const type = { name: "type", label: "Type", options: ["direct", "topic", "fanout", "headers"].map((name) => [name, name]) };
  ask({ title: "New exchange", verb: "Create", fields: [nameField, type, argumentsField('{"alternate-exchange": "unrouted"}')] }, async (values) =>
    declared(await call("AmqpService/DeclareExchange", { vhost, ...values }), `the exchange ${values.name}`),
  );
}

/** @param {string} vhost */
export function declareQueue(vhost) {
  ask({ title: "New queue", verb: "Create", fields: [nameField, argumentsField('{"x-max-length": 1000}')] }, async (values) =>
    declared(await call("AmqpService/DeclareQueue", { vhost, ...values }), `the queue ${values.name}`),
  );
}

/** @param {string} vhost @param {{source?: string, destination?: string}} known */
export function declareBinding(vhost, { source, destination }) {
  /** @type {Field[]} */
  const fields = [
    { name: "source", label: "From the exchange", value: source, required: true },
    { name: "destination", label: "To", value: destination, required: true },
    { name: "toExchange", label: "That is an exchange, not a queue", type: "checkbox" },
    { name: "key", label: "Routing key", placeholder: "Such as order.#" },
    argumentsField('{"x-match": "all", "region": "eu"}'),
  ];
  ask({ title: "New binding", verb: "Bind", fields }, async (values) =>
    declared(await call("AmqpService/DeclareBinding", { vhost, binding: { ...values, toExchange: Boolean(values.toExchange) } }), "the binding"),
  );
}

/** @param {string} vhost @param {api.Binding} binding */
export function deleteBinding(vhost, binding) {
  propose({ title: "Delete the binding", verb: "Unbind", danger: true }, async (_, signal) => {
    await call("AmqpService/DeleteBinding", { vhost, binding, preview: true }, signal);
    return {
      view: [
        facts([["From", binding.source], ["To", binding.destination], ["Routing key", binding.key && mono(binding.key)]]),
        notice("warn", "Messages that only this binding routes will be dropped, unless the exchange has an alternate."),
      ],
      apply: () => call("AmqpService/DeleteBinding", { vhost, binding }).then(() => "Deleted the binding."),
    };
  });
}

/** @param {string} vhost @param {string} name */
export function deleteExchange(vhost, name) {
  propose({ title: `Delete ${name}`, verb: "Delete", danger: true }, async (_, signal) => {
    const { exchange } = await call("AmqpService/DeleteExchange", { vhost, name, preview: true }, signal);
    return {
      view: notice("bad", `This deletes the exchange with its ${count(exchange?.bindings ?? 0, "binding")}${exchange?.topic ? ", and the messages that it delays" : ""}.`),
      apply: async () => {
        await call("AmqpService/DeleteExchange", { vhost, name });
        go("exchanges", { vhost });
        return `Deleted ${name}.`;
      },
    };
  });
}

/** @param {string} vhost @param {string} name */
export function purgeQueue(vhost, name) {
  propose({ title: `Purge ${name}`, verb: "Purge", danger: true }, async (_, signal) => {
    const { messages } = await call("AmqpService/PurgeQueue", { vhost, name, preview: true }, signal);
    return {
      view: notice("bad", `This drops the messages that are ready, ${count(messages, "message")} at present. Those that consumers have stay. It cannot be undone.`),
      apply: async () => `Dropped ${count((await call("AmqpService/PurgeQueue", { vhost, name })).messages, "message")}.`,
    };
  });
}

/** @param {string} vhost @param {string} name */
export function deleteQueue(vhost, name) {
  propose({ title: `Delete ${name}`, verb: "Delete", danger: true }, async (_, signal) => {
    const { queue } = await call("AmqpService/DeleteQueue", { vhost, name, preview: true }, signal);
    const messages = !queue || queue.problem ? "messages" : count(Number(queue.ready) + Number(queue.unacked), "message");
    const fate = queue?.group ? "The topic that it stands for keeps its messages." : `Its ${messages} go with it. This cannot be undone.`;
    return {
      view: notice("bad", `This deletes the queue and its bindings, and cancels ${count(queue?.consumers ?? 0, "consumer")}. ${fate}`),
      apply: async () => {
        await call("AmqpService/DeleteQueue", { vhost, name });
        go("queues", { vhost });
        return `Deleted ${name}.`;
      },
    };
  });
}
