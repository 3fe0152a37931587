import { call } from "../lib/api.js";
import { propose } from "../lib/dialog.js";
import { number } from "../lib/format.js";
import { ago, button, inline, notice } from "../lib/parts.js";
import { Tally } from "./outcomes.js";

/** @import { Column } from "../lib/table.js" */

/** @type {Column<api.TransactionOutcome>[]} */
const columns = [
  ["Transaction", ({ transaction, name }) => transaction?.message?.keys.join(" ") || transaction?.id || name],
  ["Topics", ({ transaction }) => inline(transaction?.topics ?? [], 3)],
  ["Began", ({ transaction }) => ago(transaction?.startedAt), "tight"],
];

const actions = {
  recheck: { verb: "Re-check", about: "The producers are asked for their verdict now, and each message gets all its checks again." },
  commit: { verb: "Commit", about: "Consumers get the messages, whatever became of the producer's own transaction. The first verdict is final." },
  rollBack: { verb: "Roll back", about: "No consumer that reads committed messages will see them. The first verdict is final." },
};

/** @param {keyof typeof actions} action @param {api.Sparse<api.SettleTransactionsRequest>} which */
export function settle(action, which) {
  const { verb, about } = actions[action];
  const title = `${verb} ${which.names ? "the transaction" : "all that match"}`;
  propose({ title, verb, about, danger: action !== "recheck" }, async (_, signal) => {
    const { outcomes, remaining } = await call("TransactionService/SettleTransactions", { ...which, [action]: true, preview: true }, signal);
    const shown = outcomes.flatMap(({ ok, transaction }) => (ok && transaction ? [transaction] : []));
    // By their ids, since the filter would by now also match transactions that the preview did not show.
    const apply = async () => {
      const tally = new Tally(outcomes.filter(({ ok }) => !ok));
      for (const kind of ["half", "kafka"]) {
        const ids = shown.filter((transaction) => transaction.kind === kind).map(({ id }) => id);
        while (ids.length > 0) {
          tally.add((await call("TransactionService/SettleTransactions", { [action]: true, names: ids.splice(0, 1000), filter: { kind } })).outcomes);
        }
      }
      return tally.view(columns, "done");
    };
    const rest = Number(remaining) > 0 && notice("warn", `${number(remaining)} more match. Repeat this for them.`);
    return { view: [new Tally(outcomes).view(columns, "preview"), rest], apply: shown.length > 0 && apply };
  });
}

/** @param {{id: string, kind: string}} transaction */
export function transactionButtons({ id, kind }) {
  const which = { names: [id], filter: { kind } };
  return [
    kind === "half" && [button("Re-check", () => settle("recheck", which)), button("Commit", () => settle("commit", which))],
    button("Roll back", () => settle("rollBack", which), "danger"),
  ];
}
