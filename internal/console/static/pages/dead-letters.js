import { drop, redrive } from "../actions/dead-letters.js";
import { call, optional } from "../lib/api.js";
import { div } from "../lib/dom.js";
import { filters, nameFilter, timeOf, topicFilter } from "../lib/form.js";
import { count, number, size } from "../lib/format.js";
import { live } from "../lib/live.js";
import { backLink, badge, button, card, heading, link, moment, muted, topicLink } from "../lib/parts.js";
import { parameter } from "../lib/route.js";
import { pagedTable, passesFilter, table } from "../lib/table.js";
import { keysOf, sampleButton } from "../views/message.js";

const prefix = "%DLQ%";
const mostPins = 1000;

/** The disk's report has the counts at hand. Without it, each group that ever had a dead letter is listed. @param {AbortSignal} signal */
async function groupsWithLetters(signal) {
  const disk = await optional(call("DiskService/GetDisk", { count: mostPins }, signal));
  const counted = disk?.pins.filter(({ kind }) => kind === "dead letters") ?? [];
  if (disk && disk.pins.length < mostPins && disk.problems.length === 0) return counted;
  const { topics } = await call("TopicService/ListTopics", { page: { contains: prefix } }, signal);
  const groups = topics.filter(({ name }) => name.startsWith(prefix)).map(({ name }) => name.slice(prefix.length));
  return groups.map((group) => counted.find((pin) => pin.group === group) ?? { group, messages: "", bytes: "" });
}

/** @param {AbortSignal} signal */
async function loadGroups(signal) {
  const groups = (await groupsWithLetters(signal)).filter(({ group }) => passesFilter(group));
  const rows = pagedTable(
    "skip",
    groups.sort((a, b) => Number(b.messages) - Number(a.messages)),
    [
      ["Group", ({ group }) => link(group, "dead-letters", { group })],
      ["Dead letters", ({ messages }) => messages && number(messages), "number"],
      ["Size", ({ bytes }) => bytes && size(bytes), "number"],
      ["Actions", ({ group }) => [button("Redrive", () => redrive({ group })), button("Drop", () => drop({ group }), "danger")], "actions"],
    ],
    parameter("filter") ? "No group with dead letters has that in its name." : "No group has dead letters.",
  );
  return div("card", rows);
}

/** @param {AbortSignal} signal */
async function loadLetters(signal) {
  const [group, vhost, key, reason, topic, where] = ["group", "vhost", "key", "reason", "topic", "where"].map(parameter);
  const filter = { group, vhost, key, reason, topic, where, since: timeOf(parameter("since")), until: timeOf(parameter("until")) };
  const { samples, total } = await call("DeadLetterService/ListDeadLetters", { filter, maxSamples: 50 }, signal);
  const rows = table(
    samples,
    [
      ["Given up", ({ storedAt }) => moment(storedAt), "tight"],
      ["Topic", ({ topic }) => topic && topicLink(topic)],
      ["Keys", ({ message }) => keysOf(message)],
      ["Reason", ({ reason }) => badge("plain", reason)],
      ["Tries", ({ tries }) => tries, "number"],
      ["Body", ({ message, topic, reason }) => sampleButton(message, [["Topic", topic && topicLink(topic)], ["Reason", reason]]), "wide"],
      ["Actions", ({ message }) => message?.id && button("Redrive", () => redrive({ ...filter, key: message.id })), "actions"],
    ],
    "No dead letter matches.",
  );
  const more = Number(total) > samples.length && div("pager", muted(`These are the first ${samples.length}. Narrow the search to see others.`));
  const actions = samples.length > 0 && [button("Redrive these", () => redrive(filter), "primary"), button("Drop these", () => drop(filter), "danger")];
  return card(count(total, "dead letter"), [rows, more], actions);
}

export function deadLettersPage() {
  const [group, vhost] = [parameter("group"), parameter("vhost")];
  if (!group) return [heading("Dead letters", ["Messages that a group has given up on. Those of an AMQP queue are on ", link("its own page", "queues"), "."]), filters([nameFilter]), live(loadGroups, 10)];
  const reasons = vhost ? ["rejected", "expired", "maxlen", "delivery_limit"] : ["retries-exhausted", "rejected", "unsubscribed"];
  return [
    heading(`Dead letters of ${group}`, [backLink("All dead letters", "dead-letters"), " · ", vhost ? link("The queue", "queue", { vhost, name: group }) : link("The group", "group", { name: group })]),
    filters([
      { name: "key", label: "Key or id", type: "search" },
      { name: "reason", label: "Reason", options: ["", ...reasons].map((reason) => [reason, reason || "Any"]) },
      topicFilter,
      { name: "since", label: "Since", type: "datetime-local" },
      { name: "until", label: "Until", type: "datetime-local" },
      { name: "where", label: "Where", type: "search", placeholder: "amount > 100" },
    ]),
    live(loadLetters, 10),
  ];
}
