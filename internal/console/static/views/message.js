import { bodyView, download, snippet } from "../lib/body.js";
import { show } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { button, facts, inline, link, linkButton, moment, mono, notice, topicLink } from "../lib/parts.js";

/** @import { Child } from "../lib/dom.js" */

/** Each key leads to its trace. @param {{keys: string[]} | undefined} message */
export const keysOf = (message) => inline((message?.keys ?? []).map((key) => link(key, "trace", { key })), 3);

/** @param {api.Message | api.Sample} message @param {[string, Child][]} more */
function details(message, more) {
  const headers = Object.entries(message.headers).sort();
  return [
    facts([...more, ["Id", message.id && mono(message.id)], ["Keys", keysOf(message)], ["Tag", message.tag]]),
    headers.length > 0 && [h("h3", {}, "Headers"), facts(headers.map(([name, value]) => [name, mono(value)]))],
  ];
}

/** @param {api.Message | api.Sample} message */
function traceButton(message) {
  const key = message.id || message.keys[0];
  return key && linkButton("Trace", "trace", { key });
}

/** @param {api.Message} message */
export function showMessage(message) {
  const { topic, queue, offset, body, decodeError } = message;
  show(
    "Message",
    [
      decodeError && notice("warn", `It cannot be decoded, and is shown as it is stored: ${decodeError}`),
      details(message, [["Topic", topicLink(topic)], ["Place", `queue ${queue}, offset ${offset}`], ["Stored", moment(message.storedAt)], ["Born", moment(message.bornAt)]]),
      message.nullBody ? notice("plain", "The body is null: this is a tombstone.") : bodyView(body),
    ],
    traceButton(message),
    body && button("Download body", () => download(body, `${topic}-${queue}-${offset}.bin`)),
  );
}

/** The start of a body, which opens the message. @param {string} body @param {() => void} onclick */
export const bodyButton = (body, onclick) => h("button", { type: "button", class: "snippet", onclick }, snippet(body) || "(empty)");

/** @param {api.Sample | undefined} sample @param {[string, Child][]} more */
export const sampleButton = (sample, more) =>
  sample && bodyButton(sample.body, () => show("Message", [details(sample, more), bodyView(sample.body, Number(sample.bodyBytes))], traceButton(sample)));
