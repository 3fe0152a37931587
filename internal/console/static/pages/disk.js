import { halfOf, throttle } from "../actions/limits.js";
import { remedyList } from "../actions/remedies.js";
import { call } from "../lib/api.js";
import { div, h } from "../lib/dom.js";
import { capitalized, duration, number, seconds, size, speed } from "../lib/format.js";
import { live } from "../lib/live.js";
import { badge, bar, button, card, groupLink, heading, link, muted, notice, topicLink } from "../lib/parts.js";
import { table } from "../lib/table.js";

const day = 86400;

/** @param {api.NodeDisk} node */
function volume({ address, answered, totalBytes, freeBytes, logBytes, full, bytesPerSecond, timeLeft }) {
  if (!answered) return div("tile", muted(address), h("strong", {}, "No answer"));
  const used = 1 - Number(freeBytes) / Number(totalBytes);
  const tone = full || (timeLeft && seconds(timeLeft) < day) ? "bad" : used > 0.85 ? "warn" : "plain";
  return div(
    "tile",
    muted(address),
    h("strong", {}, full ? "Full: sends are refused" : timeLeft ? `Full in ${duration(seconds(timeLeft))}` : "Not filling"),
    bar(used, `Disk of ${address}`, tone),
    muted(`${size(freeBytes)} free of ${size(totalBytes)} · ${size(logBytes)} of messages`, timeLeft && !full && ` · losing ${speed(bytesPerSecond)}`),
  );
}

/** @param {string} kind @param {{name: string, bytesPerSecond: string}} subject */
const throttleButton = (kind, { name, bytesPerSecond }) => button("Throttle", () => throttle({ kind, name }, halfOf(Number(bytesPerSecond))));

/** @param {api.Pin} pin */
function holderOf({ kind, group, topic, owner }) {
  if (kind === "group") return ["The group ", groupLink(group)];
  if (kind === "dead letters") return link(`Dead letters of ${group}`, "dead-letters", { group });
  if (kind === "queue") return ["The queue ", link(owner?.queue, "queue", { vhost: owner?.vhost, name: owner?.queue })];
  return [link("Timers", "timers", { topic }), " and ", link("half messages", "transactions", { topic })];
}

/** @param {AbortSignal} signal */
async function load(signal) {
  const { nodes, growingTopics, largestTopics, clients, pins, remedies, problems } = await call("DiskService/GetDisk", { count: 6 }, signal);
  const growing = table(
    growingTopics,
    [["Topic", ({ name }) => topicLink(name)], ["Growth", ({ bytesPerSecond }) => speed(bytesPerSecond), "number"], ["Actions", (topic) => throttleButton("topic", topic), "actions"]],
    "No topic is growing.",
  );
  const sending = table(
    clients,
    [
      ["Client", ({ name, slowed }) => [name, " ", slowed && badge("warn", "slowed")]],
      ["Sends", ({ bytesPerSecond }) => speed(bytesPerSecond), "number"],
      ["Actions", (client) => throttleButton("client", client), "actions"],
    ],
    "No client is sending.",
  );
  const largest = table(
    largestTopics,
    [
      ["Topic", ({ name }) => topicLink(name)],
      ["Messages", ({ messages }) => number(messages), "number"],
      ["Size", ({ bytes }) => size(bytes), "number"],
      ["Beside the largest", ({ name, bytes }) => bar(Number(bytes) / Number(largestTopics[0].bytes), `Size of ${name}`), "wide"],
    ],
    "Nothing is stored.",
  );
  const held = table(
    pins,
    [
      ["Held by", holderOf],
      ["Topic", ({ topic }) => topicLink(topic)],
      ["Messages", ({ messages }) => number(messages), "number"],
      ["Size", ({ bytes }) => size(bytes), "number"],
      ["Past its retention", ({ oldBytes }) => Number(oldBytes) > 0 && badge("warn", size(oldBytes)), "number"],
    ],
    "Nothing holds data back.",
  );
  return [
    problems.map((problem) => notice("warn", capitalized(problem))),
    div("tiles", nodes.map(volume)),
    div("pair", card("Growing topics", growing), card("Busiest senders", sending)),
    card("Largest topics", largest),
    card("What retention waits for", held),
    remedies.length > 0 && card("Remedies", remedyList(remedies), muted("Those that lose least come first")),
  ];
}

export const diskPage = () => [heading("Disk", "Who is filling it, and how long is left. Sizes are those of one copy."), live(load, 5)];
