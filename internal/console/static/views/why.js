import { remedyList } from "../actions/remedies.js";
import { call } from "../lib/api.js";
import { div, h } from "../lib/dom.js";
import { capitalized, duration, number, rough, seconds } from "../lib/format.js";
import { ago, facts, link, notice, tile } from "../lib/parts.js";

const wellKinds = ["caught_up", "keeping_up"];

/** @param {api.Cause} cause */
function describeCause({ kind, sentence, stalls, member, message, remedies }) {
  const involved = facts([
    ["Member", member && [member.name, member.address, member.protocol].filter(Boolean).join(" · ")],
    [
      "Message",
      message && [
        link(`${message.topic}, queue ${message.queue}, offset ${message.offset}`, "topic", { name: message.topic, queue: message.queue, offset: message.offset }),
        message.storedAt && [" · stored ", ago(message.storedAt)],
        message.tries > 0 && ` · try ${message.tries}`,
        (message.id || message.key) && [" · ", link(`trace ${message.key || "it"}`, "trace", { key: message.id || message.key })],
      ],
    ],
  ]);
  return notice(stalls ? "bad" : wellKinds.includes(kind) ? "good" : "plain", [h("strong", {}, capitalized(sentence)), involved, remedyList(remedies)]);
}

/** How a group or an AMQP queue is getting on, and what holds it up. @param {{name: string, vhost?: string}} reader @param {AbortSignal} signal */
export async function why(reader, signal) {
  const { causes, lag, lagAge, members, donePerSecond, arrivedPerSecond, timeToDrain } = await call("DiagnosisService/Why", reader, signal);
  const behind = Number(lag) > 0;
  return [
    h("section", { class: "stack", "aria-label": "Diagnosis" }, causes.map(describeCause)),
    div(
      "tiles",
      tile("Lag", number(lag), behind ? `the oldest is ${duration(seconds(lagAge))} old` : "nothing to read"),
      tile(reader.vhost ? "Consumers" : "Members", number(members)),
      tile("Done each second", rough(donePerSecond), `${rough(arrivedPerSecond)} arrive`),
      tile("Time to drain", !behind ? "–" : timeToDrain ? duration(seconds(timeToDrain)) : "never", behind && "at this pace"),
    ),
  ];
}
