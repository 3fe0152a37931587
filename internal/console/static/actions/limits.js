import { call } from "../lib/api.js";
import { propose } from "../lib/dialog.js";
import { number, parseSize, size, speed } from "../lib/format.js";
import { facts, notice } from "../lib/parts.js";

/** @import { Field } from "../lib/form.js" */

/** @param {api.Rates} [rates] */
export function describeRates({ sendBytes, sendMessages, readBytes, readMessages } = {}) {
  const parts = [
    sendBytes && `send ${speed(sendBytes)}`,
    sendMessages && `send ${number(sendMessages)} messages/s`,
    readBytes && `read ${speed(readBytes)}`,
    readMessages && `read ${number(readMessages)} messages/s`,
  ];
  return parts.filter(Boolean).join(", ") || "no limit";
}

/** @param {api.ChangeLimitResponse} change */
const describeChange = ({ before, after }) => [
  facts([["Now", describeRates(before)], ["Afterwards", describeRates(after)]]),
  notice("plain", "It applies at once, in every protocol. Clients are slowed, and nothing stored is lost."),
];

/** @param {number} bytesPerSecond @returns {string} Half of that, for a field. */
export const halfOf = (bytesPerSecond) => size(Math.max(bytesPerSecond / 2, 1024));

/** Without a subject it asks for one. @param {{kind: string, name: string}} [subject] */
export function throttle(subject, send = "") {
  /** @type {Field[]} */
  const choice = [
    { name: "kind", label: "Limit a", options: [["topic", "Topic"], ["client", "Client"], ["user", "User"]] },
    { name: "name", label: "Name", required: true },
  ];
  /** @type {Field[]} */
  const fields = [
    ...(subject ? [] : choice),
    { name: "send", label: "Sending, each second", value: send, placeholder: "As it is", hint: "Such as 10MiB. 0 lifts the limit." },
    { name: "read", label: "Reading, each second", placeholder: "As it is" },
  ];
  propose({ title: subject ? `Throttle ${subject.name}` : "New limit", verb: "Throttle", fields }, async (values, signal) => {
    if (!values.send && !values.read) return {};
    const [sendBytes, readBytes] = [values.send, values.read].map((text) => (text ? String(parseSize(text)) : undefined));
    const request = { kind: subject?.kind ?? values.kind, name: subject?.name ?? values.name, rates: { sendBytes, readBytes } };
    return {
      view: describeChange(await call("LimitService/SetLimit", { ...request, preview: true }, signal)),
      apply: async () => `${request.name}: ${describeRates((await call("LimitService/SetLimit", request)).after)}.`,
    };
  });
}

/** @param {{kind: string, name: string}} subject */
export function removeLimit({ kind, name }) {
  propose({ title: `Lift the limit on ${name}`, verb: "Lift" }, async (_, signal) => ({
    view: describeChange(await call("LimitService/RemoveLimit", { kind, name, preview: true }, signal))[0],
    apply: () => call("LimitService/RemoveLimit", { kind, name }).then(() => `Lifted the limit on ${name}.`),
  }));
}

/** @param {{kind: string, name: string}} subject */
export function liftReadLimit({ kind, name }) {
  const request = { kind, name, rates: { readBytes: "0", readMessages: "0" } };
  propose({ title: `Lift the limit on reading of ${name}`, verb: "Lift" }, async (_, signal) => ({
    view: describeChange(await call("LimitService/SetLimit", { ...request, preview: true }, signal))[0],
    apply: () => call("LimitService/SetLimit", request).then(() => `Lifted the limit on reading of ${name}.`),
  }));
}
