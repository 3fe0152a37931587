import { throttle } from "../actions/limits.js";
import { deleteTopic, describeRetention, editTopic, messagesIn, sendMessage, trimTopic } from "../actions/topics.js";
import { call } from "../lib/api.js";
import { div } from "../lib/dom.js";
import { count, number, relative } from "../lib/format.js";
import { live } from "../lib/live.js";
import { ago, backLink, button, card, facts, heading, link, mono, tile } from "../lib/parts.js";
import { parameter } from "../lib/route.js";
import { pagedTable, pager, pageSize, skipped } from "../lib/table.js";
import { browser } from "../views/browser.js";
import { groupTable } from "../views/groups.js";
import { notesOn } from "./topics.js";

/** @param {api.GetTopicResponse} answer */
function summary({ topic, queues }) {
  const last = queues.map(({ lastStoredAt }) => lastStoredAt).filter((time) => time !== undefined).sort((a, b) => Date.parse(b) - Date.parse(a))[0];
  const [retention, ...more] = describeRetention(topic?.attributes ?? {}).split(", ");
  return div(
    "tiles",
    tile("Messages", number(messagesIn(queues)), topic && notesOn(topic)),
    tile("Queues", number(queues.length), `on ${count(new Set(queues.map(({ shard }) => shard)).size, "shard")}`),
    tile("Last message", last ? relative(last) : "none"),
    tile("Retention", retention, more.join(", ")),
  );
}

/** @param {api.GetTopicResponse} answer */
function details({ topic, queues }) {
  const attributes = Object.entries(topic?.attributes ?? {}).sort();
  const rows = pagedTable("queues", queues, [
    ["Queue", ({ queue }) => link(`Queue ${queue}`, "topic", { name: topic?.name, queue })],
    ["Shard", ({ shard }) => shard, "number"],
    ["First offset", ({ start }) => number(start), "number"],
    ["Next offset", ({ end }) => number(end), "number"],
    ["Last message", ({ lastStoredAt }) => ago(lastStoredAt), "number"],
  ]);
  return [card("Queues", rows), attributes.length > 0 && card("Attributes", facts(attributes.map(([name, value]) => [name, mono(value)])))];
}

export function topicPage() {
  const name = parameter("name");
  /** @param {AbortSignal} [signal] */
  const get = (signal) => call("TopicService/GetTopic", { name }, signal);
  /** @param {AbortSignal} signal */
  const readers = async (signal) => {
    const { groups, total } = await call("GroupService/ListGroups", { topic: name, page: { skip: skipped("groups"), count: pageSize } }, signal);
    return card("Groups that read it", [groupTable(groups, "No group reads it."), pager(total, "groups")]);
  };
  return [
    heading(
      name,
      backLink("All topics", "topics"),
      button("Send", () => sendMessage(name), "primary"),
      button("Settings", () => editTopic(name)),
      button("Throttle", () => throttle({ kind: "topic", name })),
      button("Trim", () => trimTopic(name), "danger"),
      button("Delete", () => deleteTopic(name), "danger"),
    ),
    live(async (signal) => summary(await get(signal))),
    browser(name),
    live(readers, 5),
    live(async (signal) => details(await get(signal)), 5),
  ];
}
