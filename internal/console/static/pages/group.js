import { deleteGroup, editGroup, pauseButton, seekGroup } from "../actions/groups.js";
import { call } from "../lib/api.js";
import { div } from "../lib/dom.js";
import { count, duration, number, seconds } from "../lib/format.js";
import { live } from "../lib/live.js";
import { backLink, badge, button, card, heading, link, linkButton, mono, muted, notice, topicLink } from "../lib/parts.js";
import { parameter } from "../lib/route.js";
import { pagedTable } from "../lib/table.js";
import { why } from "../views/why.js";

/** @param {api.Member} member */
function readsOf({ assignments, subscriptions }) {
  if (assignments.length > 0) return assignments.map(({ topic, queues }) => div("", topic, muted(` queues ${queues.join(", ")}`)));
  return Object.entries(subscriptions).map(([topic, filter]) => div("", topic, " ", filter !== "*" && mono(filter)));
}

/** @param {api.Member[]} members */
const memberTable = (members) =>
  pagedTable(
    "members",
    members,
    [
      [
        "Client",
        ({ clientId, memberId, standby, broadcast, awaitedFor }) => [
          [clientId || memberId, " "],
          [standby && badge("warn", "standby"), broadcast && badge("plain", "broadcast"), awaitedFor && badge("warn", `awaited: ${awaitedFor}`)],
        ],
      ],
      ["Address", ({ address }) => address, "tight"],
      ["Protocol", ({ protocol, language, version }) => [protocol, muted(` ${language} ${version}`)]],
      ["Reads", readsOf, "wide"],
    ],
    "No consumer is connected.",
  );

/** @param {api.QueueProgress[]} queues */
const queueTable = (queues) =>
  pagedTable(
    "queues",
    queues,
    [
      ["Topic", ({ topic }) => topicLink(topic)],
      ["Queue", ({ queue }) => queue, "number"],
      [
        "Cursor",
        ({ topic, queue, cursor, lag }) => (!cursor ? muted("none") : Number(lag) > 0 ? link(number(cursor), "topic", { name: topic, queue, offset: cursor }) : number(cursor)),
        "number",
      ],
      ["End", ({ end }) => number(end), "number"],
      ["Lag", ({ lag }) => number(lag), "number"],
      ["On lease", ({ leased }) => Number(leased) > 0 && number(leased), "number"],
      ["Oldest unread", ({ lag, lagAge }) => Number(lag) > 0 && duration(seconds(lagAge)), "number"],
    ],
    "It reads no topic yet.",
  );

export function groupPage() {
  const name = parameter("name");
  /** @param {AbortSignal} signal */
  const get = (signal) => call("GroupService/GetGroup", { name }, signal);
  /** @param {AbortSignal} signal */
  const actions = async (signal) => {
    const { group, queues = [] } = await get(signal).catch(() => ({ group: undefined, queues: undefined })); // the rest of the page says why
    const topics = [...new Set(queues.map(({ topic }) => topic))];
    return div(
      "actions",
      group && [
        pauseButton(group),
        topics.length > 0 && button("Seek", () => seekGroup(name, topics)),
        linkButton("Dead letters", "dead-letters", { group: name }),
        button("Settings", () => editGroup(name)),
        button("Delete", () => deleteGroup(name), "danger"),
      ],
    );
  };
  /** @param {AbortSignal} signal */
  const details = async (signal) => {
    const { group, members, queues } = await get(signal);
    return [
      Object.entries(group?.lost ?? {}).map(([topic, lost]) => notice("warn", `${count(lost, "message")} of ${topic} went before it had read them.`)),
      card("Members", memberTable(members)),
      card("Queues", queueTable(queues)),
    ];
  };
  return [heading(name, backLink("All groups", "groups"), live(actions, 5)), live((signal) => why({ name }, signal)), live(details)];
}
