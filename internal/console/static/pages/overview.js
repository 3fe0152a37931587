import { failures } from "../actions/nodes.js";
import { remedyList } from "../actions/remedies.js";
import { call, optional } from "../lib/api.js";
import { chart } from "../lib/chart.js";
import { show } from "../lib/dialog.js";
import { div, h } from "../lib/dom.js";
import { capitalized, count, number, relative, rough, seconds, size, speed } from "../lib/format.js";
import { live } from "../lib/live.js";
import { badge, button, card, heading, link, notice, tile } from "../lib/parts.js";
import { session } from "../lib/session.js";
import { table } from "../lib/table.js";
import { groupTable } from "../views/groups.js";

const alertRows = 4;

/** @param {api.Finding} finding */
function alertOf({ state, sentence, remedies }) {
  const tone = state === "problem" ? "bad" : "warn";
  const explain = () => show("What to do", [notice(tone, capitalized(sentence)), remedyList(remedies)]);
  return notice(tone, capitalized(sentence), remedies.length > 0 && button("What to do", explain));
}

/** @param {AbortSignal} signal */
async function alerts(signal) {
  const report = await call("DiagnosisService/Doctor", {}, signal);
  const findings = report.checks.flatMap((check) => check.findings).sort((a, b) => Number(b.state === "problem") - Number(a.state === "problem"));
  const showChecks = () =>
    show("Checks", [
      findings.map(alertOf),
      div("card", table(report.checks, [
        ["Check", ({ name }) => capitalized(name), "tight"],
        ["State", ({ state }) => badge(state === "ok" ? "good" : state === "problem" ? "bad" : "warn", state)],
        ["Summary", ({ summary }) => summary, "wide"],
      ])),
    ]);
  return h(
    "section",
    { class: "stack close", "aria-label": "Alerts" },
    findings.length === 0 && notice("good", `All ${count(report.checks.length, "check")} pass.`, button("Show the checks", showChecks)),
    findings.slice(0, findings.length > alertRows ? alertRows - 1 : alertRows).map(alertOf),
    findings.length > alertRows && notice("plain", `There are ${count(findings.length, "alert")} in all.`, button("Show all", showChecks)),
  );
}

/** @param {AbortSignal} signal */
async function tiles(signal) {
  const soon = AbortSignal.any([signal, AbortSignal.timeout(3000)]);
  const [status, cluster, timers, transactions] = await Promise.all([
    optional(call("NodeService/GetStatus", {}, signal)),
    optional(call("ClusterService/GetClusterStatus", {}, signal)),
    // Without a quorum these have no answer, and the rest is needed most.
    call("TimerService/ListTimers", { maxTimers: 1 }, soon).catch(() => undefined),
    call("TransactionService/ListTransactions", { maxTransactions: 1 }, soon).catch(() => undefined),
  ]);
  const [usage, next, oldest] = [status?.usage, timers?.timers[0]?.deliverAt, transactions?.transactions[0]?.startedAt];
  return [
    status?.problem && notice("bad", `This node is not ready: ${status.problem}`),
    div(
      "tiles",
      cluster && tile("Nodes up", `${cluster.nodes.filter(({ up }) => up).length} of ${cluster.nodes.length}`, `can take ${failures(cluster.tolerates)}`, "nodes"),
      usage && [
        tile("Topics", number(usage.topics), count(usage.groups, "group"), "topics"),
        tile("This node's disk", `${Math.round(usage.diskUsedRatio * 100)}% full`, `${size(usage.logBytes)} of messages`, "disk"),
      ],
      timers && tile("Timers and retries", number(timers.total), next ? `the next ${relative(next)}` : "none is pending", "timers"),
      transactions && tile("Open transactions", number(transactions.total), oldest ? `the oldest began ${relative(oldest)}` : "all are decided", "transactions"),
    ),
  ];
}

function charts() {
  const messages = chart({ title: "Messages each second", names: ["In", "Out"], format: rough });
  const bytes = chart({ title: "Bytes each second", names: ["In", "Out"], format: speed, base: 1024 });
  const element = div("pair", messages.element, bytes.element);
  const poller = live(async (signal) => {
    const status = await optional(call("NodeService/GetStatus", { history: true }, signal));
    const { steps = [], step } = status?.history ?? {};
    element.hidden = !step;
    if (step) {
      messages.update([steps.map((s) => s.messagesIn), steps.map((s) => s.messagesOut)], seconds(step));
      bytes.update([steps.map((s) => s.bytesIn), steps.map((s) => s.bytesOut)], seconds(step));
    }
    return false;
  }, 2);
  return [element, poller];
}

/** @param {AbortSignal} signal */
async function furthestBehind(signal) {
  const { groups } = await call("GroupService/ListGroups", { byLag: true, page: { count: 5 } }, signal);
  return card("Furthest behind", groupTable(groups, "No group has read anything yet."), link("All groups", "groups"));
}

export const overviewPage = () => [
  heading("Overview", session.monitor ? "The whole cluster, as it is now." : "What your grants let you see."),
  session.monitor && live(alerts, 10),
  live(tiles, 5),
  session.monitor && charts(),
  live(furthestBehind, 5),
];
