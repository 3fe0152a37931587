import { call, optional } from "../lib/api.js";
import { toBase64 } from "../lib/body.js";
import { ask, propose } from "../lib/dialog.js";
import { count, duration, number, parseDuration, parseSize, size, sum } from "../lib/format.js";
import { notice } from "../lib/parts.js";
import { currentPage, go } from "../lib/route.js";
import { firstRows } from "../lib/table.js";
import { pointFields, pointOf } from "./groups.js";

/** @import { Field, Values } from "../lib/form.js" */

/** An estimate, as offsets also count what compaction took. @param {api.QueueStatus[]} queues */
export const messagesIn = (queues) => sum(queues, ({ start, end }) => BigInt(end) - BigInt(start));

/** @param {Record<string, string>} attributes */
function limitsOf({ "retention.ms": ms = "", "retention.bytes": bytes = "" }) {
  return { age: ms === "-1" ? "unlimited" : ms && duration(Number(ms) / 1000), size: bytes && bytes !== "-1" ? size(bytes) : "" };
}

/** @param {Record<string, string>} attributes */
export function describeRetention(attributes) {
  if (attributes["cleanup.policy"] === "compact") return "compacted";
  const { age, size } = limitsOf(attributes);
  return [age || "default", size && `${size} a queue`, attributes["retention.keep.unread"] === "true" && "keeps unread"].filter(Boolean).join(", ");
}

/** @param {api.Topic} [topic] @returns {(Field & {value: string | number | boolean})[]} */
function settingFields(topic) {
  const attributes = topic?.attributes ?? {};
  const { age, size } = limitsOf(attributes);
  return [
    { name: "queues", label: "Queues", type: "number", value: topic?.writeQueues ?? 4, required: true },
    { name: "age", label: "Retention", value: age, placeholder: "The broker's", hint: "Such as 12h, 7d or unlimited." },
    { name: "size", label: "Size of each queue", value: size, placeholder: "Unlimited", hint: "Such as 10GiB." },
    { name: "keepUnread", label: "Keep what a group has not read, whatever the limits", type: "checkbox", value: attributes["retention.keep.unread"] === "true" },
  ];
}

/** Only what differs from before, since the fields show rounded values. @param {Values} values @param {api.Topic} [topic] */
function settingsOf(values, topic) {
  const changed = new Set(settingFields(topic).filter(({ name, value }) => values[name] !== String(value === true ? "on" : value || "")).map(({ name }) => name));
  /** @type {Record<string, string>} */
  const attributes = {};
  if (changed.has("age")) attributes["retention.ms"] = values.age === "unlimited" ? "-1" : values.age && String(parseDuration(values.age) * 1000);
  if (changed.has("size")) attributes["retention.bytes"] = values.size && String(parseSize(values.size));
  if (changed.has("keepUnread")) attributes["retention.keep.unread"] = values.keepUnread && "true";
  const queues = changed.has("queues") ? Number(values.queues) : undefined;
  // Consumers go on reading the queues that producers no longer get.
  return { attributes, writeQueues: queues, readQueues: queues && Math.max(queues, topic?.readQueues ?? 0) };
}

export function createTopic() {
  const fields = [{ name: "name", label: "Name", required: true }, ...settingFields()];
  ask({ title: "New topic", verb: "Create", fields }, async (values) => {
    await call("TopicService/CreateTopic", { name: values.name, settings: settingsOf(values) });
    go("topic", { name: values.name });
    return `Created ${values.name}.`;
  });
}

/** @param {string} name */
export async function editTopic(name) {
  const { topic, queues } = await call("TopicService/GetTopic", { name });
  if (!topic) return;
  const stored = messagesIn(queues);
  propose({ title: `Settings of ${name}`, verb: "Save", fields: settingFields(topic) }, async (values) => {
    const settings = settingsOf(values, topic);
    const [before, after] = [topic.attributes, { ...topic.attributes, ...settings.attributes }].map(describeRetention);
    const [limits, resized] = [Object.keys(settings.attributes).length > 0, settings.writeQueues !== undefined];
    const risk = stored > 0 && ` Of its ${count(stored, "message")}, any beyond the new limits go at once${values.keepUnread ? ", if every group has read them" : ", read or not"}.`;
    return {
      view: [
        limits && notice(risk ? "warn" : "plain", [`Retention changes from “${before}” to “${after}”.`, risk]),
        resized && notice("warn", `Producers get ${count(values.queues, "queue")} instead of ${topic.writeQueues}. A key may move to another queue, and its new messages overtake its old ones.`),
      ],
      apply: (limits || resized) && (() => call("TopicService/UpdateTopic", { name, settings }).then(() => `Saved ${name}.`)),
    };
  });
}

/** @param {string} name */
export function trimTopic(name, point = "86400", keepUnread = true) {
  /** @type {Field[]} */
  const fields = [...pointFields("Delete what lies before", point), { name: "keepUnread", label: "Keep what a group has not read", type: "checkbox", value: keepUnread }];
  propose({ title: `Trim ${name}`, verb: "Trim", danger: true, fields }, async (values, signal) => {
    const request = { name, keepUnread: Boolean(values.keepUnread) };
    const { queues, unread } = await call("TopicService/TrimTopic", { ...request, before: pointOf(values), preview: true }, signal);
    /** @param {api.QueueTrim[]} trims */
    const amount = (trims) => `${count(sum(trims, ({ from, to }) => BigInt(to) - BigInt(from)), "message")}, about ${size(sum(trims, ({ bytes }) => bytes))}`;
    const positions = queues.filter(({ from, to }) => from !== to).map(({ queue, to }) => ({ queue, offset: to }));
    if (positions.length === 0) return { view: notice("plain", "No message would be deleted.") };
    return {
      view: [
        notice("bad", `This deletes ${amount(queues)}. It cannot be undone.`),
        firstRows(Object.entries(unread), [["Group", ([group]) => group], ["Unread messages lost", ([, lost]) => number(lost), "number"]]),
      ],
      apply: async () => `Deleted ${amount((await call("TopicService/TrimTopic", { ...request, positions })).queues)}.`,
    };
  });
}

/** @param {string} name */
export function deleteTopic(name) {
  propose({ title: `Delete ${name}`, verb: "Delete", danger: true }, async (_, signal) => {
    const [{ queues }, readers, timers] = await Promise.all([
      call("TopicService/GetTopic", { name }, signal),
      call("GroupService/ListGroups", { topic: name, page: { count: 8 } }, signal),
      optional(call("TimerService/ListTimers", { topic: name, maxTimers: 1 }, signal)),
    ]);
    const held = Number(timers?.total) > 0 ? ` and ${count(timers?.total ?? 0, "pending timer")}` : "";
    return {
      view: [
        notice("bad", `This deletes the topic with its ${count(messagesIn(queues), "message")}${held}. It cannot be undone.`),
        firstRows(readers.groups, [["Group that reads it", (group) => group.name], ["Members", (group) => group.memberCount, "number"]], readers.total),
      ],
      apply: async () => {
        await call("TopicService/DeleteTopic", { name });
        if (currentPage() === "topic") go("topics");
        return `Deleted ${name}.`;
      },
    };
  });
}

/** @param {string} topic */
export function sendMessage(topic) {
  /** @type {Field[]} */
  const fields = [
    { name: "body", label: "Body", type: "area" },
    { name: "key", label: "Key" },
    { name: "tag", label: "Tag" },
    { name: "delay", label: "Delay", placeholder: "None", hint: "Such as 30s or 2h." },
  ];
  ask({ title: `Send to ${topic}`, verb: "Send", fields }, async ({ body, key, tag, delay }) => {
    const message = { body: toBase64(body), keys: key ? [key] : [], tag, delay: delay ? `${parseDuration(delay)}s` : undefined };
    const [{ queue, offset }] = (await call("MessageService/Send", { topic, messages: [message] })).receipts;
    return offset === undefined ? "Scheduled." : `Stored in queue ${queue}, at offset ${offset}.`;
  });
}
