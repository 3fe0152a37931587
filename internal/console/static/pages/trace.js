import { redrive } from "../actions/dead-letters.js";
import { call } from "../lib/api.js";
import { div, h, span } from "../lib/dom.js";
import { filters, topicFilter } from "../lib/form.js";
import { capitalized, duration, localTime } from "../lib/format.js";
import { live, refresh } from "../lib/live.js";
import { badge, button, card, empty, groupLink, heading, link, linkButton, moment, mono, muted, notice, topicLink } from "../lib/parts.js";
import { parameter } from "../lib/route.js";
import { table } from "../lib/table.js";
import { sampleButton } from "../views/message.js";

/** @import { Tone } from "../lib/parts.js" */

/** @type {[Tone, string[]][]} Of steps and of outcomes. */
const tones = [
  ["good", ["done", "acked", "committed", "transaction committed"]],
  ["warn", ["undecided", "retrying", "retry set", "returned", "taken back", "lease ended", "skipped", "rewound", "cancelled", "timer cancelled", "retry cancelled", "rolled back", "aborted"]],
  ["bad", ["dead letter", "parked", "given up", "dropped"]],
];

/** @param {string} word */
const toneOf = (word) => tones.find(([, words]) => words.includes(word))?.[0] ?? "plain";

/** @param {api.TraceOutcome} outcome @param {api.TracedMessage} traced */
function nextStep({ state, group }, { topic, message }) {
  const key = message?.id || parameter("key");
  if (state === "dead letter" && group) return button("Redrive", () => redrive({ group, key, topic }));
  if (state === "scheduled") return linkButton("Move or cancel", "timers", { key, topic });
  if (state === "undecided" || state === "parked") return !group && linkButton("Settle", "transactions", { key, topic });
  return state === "not yet delivered" && group && linkButton("Why?", "group", { name: group });
}

/** @param {api.TracedMessage} traced */
const outcomesOf = (traced) =>
  traced.outcomes.map((outcome) =>
    div("outcome", div("", badge(toneOf(outcome.state), outcome.state), " ", outcome.group && groupLink(outcome.group), " ", muted(outcome.detail)), nextStep(outcome, traced)),
  );

/** @param {api.TracedMessage} traced */
const placeOf = ({ topic, amqpQueue, virtualHost }) => (amqpQueue ? link(`queue ${amqpQueue}`, "queue", { vhost: virtualHost, name: amqpQueue }) : topicLink(topic));

/** @param {api.TracedMessage} traced */
const describeMessage = (traced) => [
  div("", muted(`#${traced.number} `), placeOf(traced)),
  sampleButton(traced.message, [["Topic", placeOf(traced)], ["Stored", moment(traced.storedAt)]]) ?? muted(traced.unconfirmed ? "It is gone, and was matched by a hash." : "It is gone."),
];

/** @param {api.TraceResponse} trace */
function timeline({ steps, messages }) {
  const start = Date.parse(steps.find(({ at }) => at)?.at ?? "");
  const items = steps.map(({ message, at, atLatest, kind, topic, queue, offset, group, member, address, detail }) => {
    const traced = messages[message - 1];
    const when = at ? [span("", atLatest && "about ", localTime(at).slice(11)), muted(Date.parse(at) === start ? localTime(at).slice(0, 10) : `+${duration((Date.parse(at) - start) / 1000)}`)] : muted("time not recorded");
    const place = traced?.amqpQueue && topic === traced.topic ? `queue ${traced.amqpQueue}` : topic && `${topic}, queue ${queue}${offset ? `, offset ${offset}` : ""}`;
    return h(
      "li",
      { class: toneOf(kind) },
      h("div", { class: "when", title: at }, when),
      div(
        "what",
        div("", h("strong", {}, capitalized(kind)), group && [" · ", groupLink(group)], " ", messages.length > 1 && badge("plain", `#${message}`)),
        div("muted", [detail, place, [member, address].filter(Boolean).join(" at ")].filter(Boolean).join(" · ")),
      ),
    );
  });
  return h("ol", { class: "timeline" }, items);
}

/** @param {AbortSignal} signal */
async function load(signal) {
  const name = parameter("key");
  if (!name) return div("card", empty("Give a key, such as an order's number, or a message's id."));
  const trace = await call("TraceService/Trace", { name, topic: parameter("topic"), group: parameter("group") }, signal);
  const unknown = [...trace.notes, ...trace.messages.flatMap(({ number, notes }) => notes.map((note) => (trace.messages.length > 1 ? `#${number}: ${note}` : note)))];
  const gaps = unknown.length > 0 && notice("plain", [h("strong", {}, "What is not known"), unknown.map((note) => div("", capitalized(note)))]);
  if (trace.messages.length === 0) return [div("card", empty("No message that you may read has the key or id ", mono(name), ".")), gaps];
  const messages = table(trace.messages, [
    ["Message", describeMessage, "wide"],
    ["Where it stands", outcomesOf, "roomy"],
  ]);
  return [
    trace.truncated && notice("plain", "Older messages may have this key too. Name a topic to see more of them."),
    card("Messages", messages),
    card("Timeline", timeline(trace), button("Refresh", refresh)),
    gaps,
  ];
}

export const tracePage = () => [
  heading("Trace", "What happened to a message, in every topic and group."),
  filters([{ name: "key", label: "Key or message id", type: "search" }, topicFilter, { name: "group", label: "Group", type: "search", placeholder: "Any" }]),
  live(load, 0),
];
