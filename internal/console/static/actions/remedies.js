// The broker gives a remedy as a command. Where the console can do the same, it offers that too.

import { div, span } from "../lib/dom.js";
import { capitalized, size } from "../lib/format.js";
import { badge, button, command, linkButton } from "../lib/parts.js";
import { deleteQueue, purgeQueue } from "./amqp.js";
import { addDeadLetter, drop, redrive } from "./dead-letters.js";
import { deleteGroup, resumeGroup, seekGroup } from "./groups.js";
import { liftReadLimit, throttle } from "./limits.js";
import { trimTopic } from "./topics.js";
import { settle } from "./transactions.js";

/** @import { Child } from "../lib/dom.js" */

const switches = ["yes", "keep-unread", "parked", "readable"];

/** @param {string[]} words */
function parse(words) {
  /** @type {Map<string, string>} */
  const flags = new Map();
  /** @type {string[]} */
  const names = [];
  const left = [...words];
  for (let word; (word = left.shift()) !== undefined; ) {
    if (word === "--") names.push(...left.splice(0));
    else if (!word.startsWith("--")) names.push(word);
    else flags.set(word.slice(2), switches.includes(word.slice(2)) ? "" : (left.shift() ?? ""));
  }
  return { flags, names };
}

/** @param {string[]} words @returns {Child} */
function buttonFor(words) {
  const { flags, names: [noun, verb, name, second, ...rest] } = parse(words);
  /** A flag that the dialog would not carry out makes it another remedy. @param {string[]} known */
  const only = (...known) => rest.length === 0 && [...flags.keys()].every((flag) => flag === "yes" || known.includes(flag));
  const vhost = flags.get("vhost");
  if (noun === "why") return vhost ? linkButton("Why?", "queue", { name: verb, vhost }) : linkButton("Why?", "group", { name: verb });
  if (noun === "trace") return linkButton("Trace", "trace", { key: verb, topic: flags.get("topic") });
  switch (`${noun} ${verb}`) {
    case "limit set":
      if (only("read", "read-messages") && flags.get("read") === "0") return button("Lift", () => liftReadLimit({ kind: name, name: second }));
      return only("send") && button("Throttle", () => throttle({ kind: name, name: second }, flags.get("send")));
    case "topic trim":
      return only("before", "keep-unread") && flags.get("before") === "last" && button("Trim", () => trimTopic(name, "last", flags.has("keep-unread")));
    case "topic update":
      return linkButton("Open the topic", "topic", { name });
    case "group resume":
    case "queue resume":
      return only("vhost") && button("Resume", () => resumeGroup(name, vhost));
    case "group seek":
      return only("to") && flags.get("to") === "last" && button("Seek", () => seekGroup(name, [second], "last"));
    case "group delete":
      return only() && button("Delete", () => deleteGroup(name), "danger");
    case "queue purge":
      return only("vhost") && button("Purge", () => purgeQueue(vhost ?? "", name), "danger");
    case "queue delete":
      return only("vhost") && button("Delete", () => deleteQueue(vhost ?? "", name), "danger");
    case "dlq add": {
      const place = { topic: flags.get("topic"), queue: Number(flags.get("queue") ?? 0), offset: flags.get("offset") };
      return only("vhost", "topic", "queue", "offset") && button("Set aside", () => addDeadLetter({ name, vhost, ...place }));
    }
    case "dlq redrive":
      return only("vhost") && button("Redrive", () => redrive({ group: name, vhost }));
    case "dlq drop":
      return only("vhost") && button("Drop", () => drop({ group: name, vhost }), "danger");
    case "txn rollback":
      return only("kind") && name && button("Roll back", () => settle("rollBack", { names: [name], filter: { kind: flags.get("kind") } }), "danger");
    case "dlq list":
      return linkButton("Show", "dead-letters", { group: name, vhost });
    case "timer list":
      return linkButton("Show", "timers", { topic: flags.get("topic") });
    case "txn list":
      return linkButton("Show", "transactions", { topic: flags.get("topic"), parked: flags.has("parked") ? "on" : "" });
    case "cluster status":
    case "node replace":
    case "node resume":
      return linkButton("Open the nodes", "nodes");
    case "limit list":
      return linkButton("Show", "limits");
    case "group list":
      return linkButton("Show", "groups");
    case "queue list":
      return linkButton("Show", "queues");
  }
  return noun === "disk" && linkButton("Show", "disk");
}

/** @param {api.Remedy[]} remedies */
export const remedyList = (remedies) =>
  remedies.length > 0 &&
  div(
    "remedies",
    remedies.map(({ command: words, effect, freesBytes }) =>
      div(
        "remedy",
        div("text", span("", capitalized(effect), " ", Number(freesBytes) > 0 && badge("good", `frees ${size(freesBytes)}`)), words.length > 0 && command(words)),
        div("actions", buttonFor(words)),
      ),
    ),
  );
