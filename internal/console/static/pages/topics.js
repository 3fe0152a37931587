import { createTopic, describeRetention } from "../actions/topics.js";
import { call } from "../lib/api.js";
import { div } from "../lib/dom.js";
import { filters, nameFilter } from "../lib/form.js";
import { number } from "../lib/format.js";
import { live } from "../lib/live.js";
import { ago, badge, button, heading, inline, topicLink } from "../lib/parts.js";
import { parameter } from "../lib/route.js";
import { pager, table, wantedPage } from "../lib/table.js";

/** @param {api.Topic} topic */
export function notesOn({ readable, writable, owner, attributes }) {
  const notes = [
    !readable && badge("warn", "not readable"),
    !writable && badge("warn", "not writable"),
    owner && badge("plain", owner.queue ? `AMQP queue ${owner.queue}` : `AMQP exchange ${owner.exchange}`),
    attributes["dedup.window.ms"] && badge("plain", "deduplicates"),
  ];
  return inline(notes.filter(Boolean));
}

/** @param {AbortSignal} signal */
async function load(signal) {
  const { topics, total } = await call("TopicService/ListTopics", { page: wantedPage(), ordinary: !parameter("all"), contents: true }, signal);
  const rows = table(
    topics,
    [
      ["Topic", (topic) => [topicLink(topic.name), " ", notesOn(topic)]],
      ["Queues", ({ readQueues, writeQueues }) => Math.max(readQueues, writeQueues), "number"],
      ["Messages", ({ contents }) => contents && number(contents.messages), "number"],
      ["Last message", ({ contents }) => ago(contents?.lastStoredAt), "tight"],
      ["Retention", ({ attributes }) => describeRetention(attributes)],
    ],
    parameter("filter") ? "No topic has that in its name." : "There are no topics yet. A first send makes one.",
  );
  return div("card", rows, pager(total));
}

export const topicsPage = () => [
  heading("Topics", "Every protocol sends to and reads from the same ones.", button("New topic", createTopic, "primary")),
  filters([nameFilter, { name: "all", label: "Also retries, dead letters and AMQP queues", type: "checkbox" }]),
  live(load, 10),
];
