import { call } from "../lib/api.js";
import { ask, propose } from "../lib/dialog.js";
import { div } from "../lib/dom.js";
import { timeOf } from "../lib/form.js";
import { count, fromNow, number, sum } from "../lib/format.js";
import { ago, button, command, notice } from "../lib/parts.js";
import { currentPage, go } from "../lib/route.js";
import { firstRows } from "../lib/table.js";

/** @import { Plan } from "../lib/dialog.js" */
/** @import { Field, Values } from "../lib/form.js" */

/** @param {api.Pause} pause */
const describePause = ({ by, reason, since, until }) => [
  ["Paused ", ago(since), by && ` by ${by}`, reason ? `: “${reason}”. ` : ". "],
  until ? ["It lapses ", ago(until), "."] : "It lasts until it is resumed.",
];

/** @param {string} name @param {string} [vhost] Of an AMQP queue. */
function pauseGroup(name, vhost) {
  /** @type {Field[]} */
  const fields = [
    { name: "reason", label: "Reason", placeholder: "Everyone who looks will see it" },
    { name: "duration", label: "For", options: [["", "Until it is resumed"], ["900s", "15 minutes"], ["3600s", "1 hour"], ["14400s", "4 hours"], ["86400s", "1 day"]] },
  ];
  propose({ title: `Pause ${name}`, verb: "Pause", fields }, async ({ reason, duration }, signal) => {
    const request = { name, vhost, reason, duration: duration || undefined };
    const { replaced } = await call("GroupService/PauseGroup", { ...request, preview: true }, signal);
    return {
      view: [
        notice("plain", "Its members stay connected and get no more messages. No retries are used up."),
        replaced && notice("warn", ["This replaces another pause. ", describePause(replaced)]),
      ],
      apply: () => call("GroupService/PauseGroup", request).then(() => `Paused ${name}.`),
    };
  });
}

/** @param {string} name @param {string} [vhost] Of an AMQP queue. */
export function resumeGroup(name, vhost) {
  propose({ title: `Resume ${name}`, verb: "Resume" }, async (_, signal) => {
    const { ended } = await call("GroupService/ResumeGroup", { name, vhost, preview: true }, signal);
    return {
      view: notice("plain", ended ? describePause(ended) : "It is not paused."),
      apply: ended && (() => call("GroupService/ResumeGroup", { name, vhost }).then(() => `Resumed ${name}.`)),
    };
  });
}

/** @param {api.Group | api.AmqpQueue} reader @param {string} [vhost] Of an AMQP queue. */
export const pauseButton = ({ name, pause }, vhost) => (pause ? button("Resume", () => resumeGroup(name, vhost)) : button("Pause", () => pauseGroup(name, vhost)));

/** Fields that choose a place in every queue. @param {string} label @param {string} value @returns {Field[]} */
export const pointFields = (label, value) => [
  {
    name: "point",
    label,
    value,
    options: [["900", "15 minutes ago"], ["3600", "1 hour ago"], ["86400", "1 day ago"], ["604800", "7 days ago"], ["time", "A time…"], ["first", "The oldest message"], ["last", "The end"]],
  },
  { name: "time", label: "Time", type: "datetime-local", required: true, when: ({ point }) => point === "time" },
];

/** @param {Values} values @returns {api.Point} */
export function pointOf({ point, time }) {
  if (point === "first" || point === "last") return { [point]: true };
  return { time: point === "time" ? timeOf(time) : fromNow(-Number(point)) };
}

/** @param {api.CursorMove[]} moves @param {string} tense */
function describeMoves(moves, tense) {
  const [replayed, skipped] = [sum(moves, (move) => move.replayed), sum(moves, (move) => move.skipped)];
  return [
    notice(skipped > 0 ? "warn" : "plain", `${count(replayed, "message")} ${tense} read again, and ${number(skipped)} skipped.`),
    firstRows(moves, [
      ["Queue", (move) => `Queue ${move.queue}`],
      ["Offset", (move) => `${move.from ? number(move.from) : "none"} → ${number(move.to)}`, "number"],
      ["Replayed", (move) => number(move.replayed), "number"],
      ["Skipped", (move) => number(move.skipped), "number"],
    ]),
  ];
}

/** @param {string} group @param {string} topic @param {{to?: api.Point, positions?: api.Position[]}} target @param {AbortSignal} signal @returns {Promise<Plan>} */
async function planSeek(group, topic, target, signal) {
  const preview = await call("GroupService/ResetOffsets", { group, topic, ...target, preview: true }, signal);
  // The offsets that were shown, so that nothing which has come since is skipped unseen.
  const positions = preview.moves.map(({ queue, to }) => ({ queue, offset: to }));
  const apply = async () => {
    const { moves, undo } = await call("GroupService/ResetOffsets", { group, topic, positions });
    const offsets = undo.map(({ queue, offset }) => `${queue}=${offset}`).join(",");
    return [
      notice("good", "The group has moved.", button("Undo", () => undoSeek(group, topic, undo))),
      div("muted", "To undo it later:"),
      command(["group", "seek", "--offsets", offsets, "--yes", "--", group, topic]),
      describeMoves(moves, "will be"),
    ];
  };
  return { view: describeMoves(preview.moves, "would be"), apply };
}

/** @param {string} group @param {string} topic @param {api.Position[]} positions */
function undoSeek(group, topic, positions) {
  propose({ title: `Undo the seek of ${group}`, verb: "Seek", danger: true }, (_, signal) => planSeek(group, topic, { positions }, signal));
}

/** @param {string} group @param {string[]} topics */
export function seekGroup(group, topics, point = "3600") {
  const retriesLast = topics.toSorted((a, b) => Number(a.startsWith("%RETRY%")) - Number(b.startsWith("%RETRY%")));
  /** @type {Field} */
  const topic = { name: "topic", label: "Topic", required: true, options: retriesLast.map((name) => [name, name]) };
  propose({ title: `Seek ${group}`, verb: "Seek", danger: true, fields: [topic, ...pointFields("To", point)] }, (values, signal) =>
    planSeek(group, values.topic, { to: pointOf(values) }, signal),
  );
}

/** @param {string} name */
export async function editGroup(name) {
  const { retryMax, retryDelays, fifo, strictLast } = (await call("GroupService/GetGroup", { name })).group ?? {};
  /** @type {Field[]} */
  const fields = [
    { name: "retryMax", label: "Retries before a dead letter", type: "number", value: retryMax, placeholder: "As its consumers say" },
    { name: "retryDelays", label: "Waits before retries", value: retryDelays, placeholder: "Such as 1s,10s,5m" },
    { name: "fifo", label: "Keep the order of each key", type: "checkbox", value: fifo },
    { name: "strictLast", label: "Starting from last never reads a young topic from its start", type: "checkbox", value: strictLast },
  ];
  ask({ title: `Settings of ${name}`, verb: "Save", fields }, async (values) => {
    const settings = { retryMax: Number(values.retryMax || -1), retryDelays: values.retryDelays, fifo: Boolean(values.fifo), strictLast: Boolean(values.strictLast) };
    await call("GroupService/UpdateGroup", { name, settings });
    return `Saved ${name}.`;
  });
}

/** @param {string} name */
export function deleteGroup(name) {
  propose({ title: `Delete ${name}`, verb: "Delete", danger: true }, async (_, signal) => {
    const { group, members, queues } = await call("GroupService/GetGroup", { name }, signal);
    return {
      view: [
        notice("bad", `It loses its place in ${count(queues.length, "queue")}, and its ${count(group?.lag ?? 0, "unread message")} may then expire. This cannot be undone.`),
        members.length > 0 && notice("warn", `It has ${count(members.length, "member")}.`),
      ],
      apply: async () => {
        await call("GroupService/DeleteGroup", { name });
        if (currentPage() === "group") go("groups");
        return `Deleted ${name}.`;
      },
    };
  });
}
