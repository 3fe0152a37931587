import { settle, transactionButtons } from "../actions/transactions.js";
import { call } from "../lib/api.js";
import { div } from "../lib/dom.js";
import { filters, topicFilter } from "../lib/form.js";
import { number } from "../lib/format.js";
import { live } from "../lib/live.js";
import { ago, badge, button, card, groupLink, heading, inline, mono, muted, topicLink } from "../lib/parts.js";
import { parameter } from "../lib/route.js";
import { pageSize, table } from "../lib/table.js";
import { keysOf, sampleButton } from "../views/message.js";

/** @import { Values } from "../lib/form.js" */

/** @param {api.Transaction} transaction */
function stateOf({ state, parked, disputed, decidedBy }) {
  if (state === "undecided") return parked ? badge("bad", "parked") : badge("warn", state);
  return [badge(state === "committed" ? "good" : "plain", state), decidedBy && muted(` by the ${decidedBy} `), disputed && badge("bad", "disputed")];
}

/** @param {api.Transaction} transaction */
const nameOf = ({ id, kind, message, owner }) =>
  kind === "kafka" ? [id, " ", badge("plain", "Kafka")] : [keysOf(message), sampleButton(message, [["Transaction", mono(id)], ["Producer group", owner]])];

/** @param {api.Transaction[]} transactions @param {string} whenEmpty */
const transactionTable = (transactions, whenEmpty) =>
  table(
    transactions,
    [
      ["Transaction", nameOf, "wide"],
      ["State", stateOf],
      ["Began", ({ startedAt }) => ago(startedAt), "tight"],
      ["Owner", ({ owner }) => owner],
      ["Topics", ({ topics }) => inline(topics.map(topicLink), 3)],
      ["Checks", ({ kind, checks }) => kind === "half" && checks, "number"],
      ["Holds up", ({ blockedGroups }) => inline(blockedGroups.map(groupLink), 3)],
      ["Actions", (transaction) => transaction.state === "undecided" && transactionButtons(transaction), "actions"],
    ],
    whenEmpty,
  );

/** @param {AbortSignal} signal */
async function load(signal) {
  const [name, topic, kind, age] = ["key", "topic", "kind", "age"].map(parameter);
  if (name) {
    const { transactions, truncated } = await call("TransactionService/FindTransactions", { name, topic, maxTransactions: pageSize }, signal);
    return card("Found", [transactionTable(transactions, "No transaction has that key or id."), truncated && div("pager", muted("More have that key."))]);
  }
  const filter = { topic, kind, olderThan: age || undefined, parked: Boolean(parameter("parked")) };
  const { transactions, total } = await call("TransactionService/ListTransactions", { filter, maxTransactions: pageSize }, signal);
  const halves = { filter: { ...filter, kind: "half" } };
  return card(
    `${number(total)} open`,
    [transactionTable(transactions, "No open transaction matches."), Number(total) > transactions.length && div("pager", muted(`These are the oldest ${transactions.length}.`))],
    transactions.some(({ kind }) => kind === "half") && [button("Re-check all", () => settle("recheck", halves)), button("Commit all", () => settle("commit", halves))],
    transactions.length > 0 && button("Roll back all", () => settle("rollBack", { filter }), "danger"),
  );
}

/** @param {Values} values */
const listing = ({ key }) => !key;

export const transactionsPage = () => [
  heading("Transactions", "Half messages and Kafka transactions that have no verdict, oldest first."),
  filters([
    { name: "key", label: "Key or id", type: "search" },
    topicFilter,
    { name: "kind", label: "Kind", options: [["", "Any"], ["half", "Half messages"], ["kafka", "Kafka"]], when: listing },
    { name: "age", label: "Older than", options: [["", "Any age"], ["60s", "1 minute"], ["900s", "15 minutes"], ["3600s", "1 hour"], ["86400s", "1 day"]], when: listing },
    { name: "parked", label: "Only parked", type: "checkbox", when: listing },
  ]),
  live(load, 5),
];
