import { pauseButton } from "../actions/groups.js";
import { duration, number, seconds } from "../lib/format.js";
import { badge, groupLink, inline, linkButton, topicLink } from "../lib/parts.js";
import { table } from "../lib/table.js";

/** @import { Child } from "../lib/dom.js" */

/** @param {api.Group} group */
function stateOf({ paused, memberCount, lag, disagreements }) {
  if (paused) return badge("warn", "paused");
  if (disagreements.length > 0) return badge("bad", "members disagree");
  if (memberCount > 0) return badge("good", "active");
  return Number(lag) > 0 ? badge("warn", "no members") : badge("plain", "idle");
}

/** @param {api.Group[]} groups @param {Child} whenEmpty */
export const groupTable = (groups, whenEmpty) =>
  table(
    groups,
    [
      ["Group", ({ name }) => groupLink(name)],
      ["State", (group) => inline([stateOf(group), ...(Object.keys(group.lost).length > 0 ? [badge("bad", "lost messages")] : [])])],
      ["Topics", ({ topics }) => inline(topics.filter((topic) => !topic.startsWith("%RETRY%")).map(topicLink), 2)],
      ["Members", ({ memberCount }) => number(memberCount), "number"],
      ["Lag", ({ lag }) => number(lag), "number"],
      ["Oldest unread", ({ lag, lagAge }) => Number(lag) > 0 && duration(seconds(lagAge)), "number"],
      ["Actions", (group) => [(Number(group.lag) > 0 || group.paused) && linkButton("Why?", "group", { name: group.name }), pauseButton(group)], "actions"],
    ],
    whenEmpty,
  );
