// A topic's messages, newest first. Looking at them moves no cursor.

import { call } from "../lib/api.js";
import { sizeOf } from "../lib/body.js";
import { div } from "../lib/dom.js";
import { filters, timeOf } from "../lib/form.js";
import { size } from "../lib/format.js";
import { live } from "../lib/live.js";
import { badge, button, card, moment, muted } from "../lib/parts.js";
import { parameter } from "../lib/route.js";
import { table, turner } from "../lib/table.js";
import { bodyButton, keysOf, showMessage } from "./message.js";

const [perPage, mostByKey] = [15, 100];
const endOfAnyQueue = "9223372036854775807";

/** @param {api.Message[]} messages @param {string} whenEmpty */
const messageTable = (messages, whenEmpty) =>
  table(
    messages,
    [
      ["Stored", ({ storedAt }) => moment(storedAt), "tight"],
      ["Queue", ({ queue }) => queue, "number"],
      ["Offset", ({ offset }) => offset, "number"],
      ["Keys", keysOf],
      ["Tag", ({ tag }) => tag],
      ["Size", ({ body, nullBody }) => (nullBody ? badge("plain", "tombstone") : size(sizeOf(body))), "number"],
      ["Body", (message) => bodyButton(message.body, () => showMessage(message)), "wide"],
    ],
    whenEmpty,
  );

/** @param {string} topic */
export function browser(topic) {
  const pages = turner(/** @type {api.Position[] | undefined} */ (undefined));

  /** @param {AbortSignal} signal */
  async function load(signal) {
    const wanted = ["key", "queue", "offset", "until"].map(parameter);
    const [key, queue, offset, until] = wanted;
    const request = { topic, until: timeOf(until) };
    if (key) {
      const find = (/** @type {{key: string} | {id: string}} */ by) => call("MessageService/Query", { ...request, ...by, maxMessages: mostByKey }, signal);
      const byKey = await find({ key });
      const { messages, truncated } = byKey.messages.length > 0 ? byKey : await find({ id: key });
      return [messageTable(messages, "No message has that key or id."), truncated && div("pager", muted("There are older ones. Set a time to see them."))];
    }
    const start = queue ? [{ queue: Number(queue), offset: offset ? String(BigInt(offset) + 1n) : endOfAnyQueue }] : [];
    const { messages, before } = await call("MessageService/Query", { ...request, newest: { before: pages.place(wanted) ?? start }, maxMessages: perPage }, signal);
    return [messageTable(messages, wanted.some(Boolean) ? "No message matches." : "It has no messages."), pages.pager(before.length > 0 && before)];
  }

  const form = filters([
    { name: "key", label: "Key or id", type: "search" },
    { name: "until", label: "Up to the time", type: "datetime-local" },
    { name: "queue", label: "Queue", type: "number", placeholder: "All", when: ({ key }) => !key },
    { name: "offset", label: "Up to the offset", type: "number", when: ({ key, queue }) => !key && queue !== "" },
  ]);
  return card("Messages", [form, live(load, 0)], button("Show the newest", pages.restart));
}
