import { drainNode, failures, removeNode, resumeNode } from "../actions/nodes.js";
import { call } from "../lib/api.js";
import { div } from "../lib/dom.js";
import { capitalized, duration, number, seconds } from "../lib/format.js";
import { live } from "../lib/live.js";
import { badge, bar, button, card, heading, inline, mono, muted, notice } from "../lib/parts.js";
import { table } from "../lib/table.js";

/** @param {api.GetClusterStatusResponse} status */
function summary({ healthy, problems, tolerates, groups }) {
  const margin = tolerates < 0 ? "Some shards are stopped." : `The cluster can take ${failures(tolerates)}.`;
  if (!healthy) return notice(tolerates < 0 ? "bad" : "warn", [margin, problems.map((problem) => div("", `${capitalized(problem)}.`))]);
  return notice("good", `Everything is in place${groups.every(({ agreed }) => agreed) ? ", and the replicas agree" : ""}. ${margin}`);
}

/** @param {api.Node} node */
function nodeActions({ address, state, up }) {
  if (state !== "active") return button("Resume", () => resumeNode(address));
  return [up && button("Drain", () => drainNode(address)), button("Remove", () => removeNode(address), "danger")];
}

/** Without the lanes, which RocketMQ's clients find by themselves. @param {api.Node} node */
function portsOf({ endpoints }) {
  const served = Object.entries(endpoints).filter(([name]) => !/^(peer|rocketmq-broker.*)$/.test(name));
  return inline(served.sort().map(([name, address]) => [muted(name), " ", mono(address.replace(/.*:/, ""))]));
}

/** @param {api.Node[]} nodes */
const nodeTable = (nodes) =>
  table(nodes, [
    ["Node", ({ address, self }) => [address, self && muted(" (this one)")], "tight"],
    ["State", ({ up, state }) => inline([badge(up ? "good" : "bad", up ? "up" : "down"), ...(state === "active" ? [] : [badge("warn", state)])])],
    ["Shards", ({ replicas }) => replicas, "number"],
    ["Leads", ({ leads }) => leads, "number"],
    ["Clock", ({ up, self, clockOffset }) => up && !self && `${Math.round(seconds(clockOffset) * 1000) || 0} ms`, "number"],
    ["Ports", portsOf, "wide"],
    ["Actions", (node) => nodes.length > 1 && nodeActions(node), "actions"],
  ]);

/** @param {api.Replica} replica @param {api.ReplicaGroup} group */
function describeReplica({ address, role, up, doubtful, applied, copying }, { leader }) {
  if (copying) {
    const { doneSegments, totalSegments, timeLeft } = copying;
    const text = ` ${doneSegments} of ${totalSegments} segments${timeLeft ? `, ${duration(seconds(timeLeft))} left` : ""}`;
    return div("", address, " ", badge("warn", "copying"), muted(text), bar(doneSegments / totalSegments, `Copy to ${address}`));
  }
  const state = !up ? badge("bad", "down") : doubtful ? badge("warn", "catching up") : address === leader ? badge("good", "leader") : role !== "voter" && badge("warn", role);
  return div("", address, " ", up && muted(`at ${number(applied)} `), state);
}

/** @param {api.ReplicaGroup} group */
function stateOf({ leader, diverged, settled, agreed }) {
  if (diverged) return badge("bad", "replicas differ");
  if (!leader) return badge("bad", "no leader");
  return settled ? badge("good", agreed ? "replicas agree" : "settled") : badge("warn", "unsettled");
}

/** @param {AbortSignal} signal */
async function load(signal) {
  const status = await call("ClusterService/GetClusterStatus", {}, signal);
  const shards = table(status.groups, [
    ["Shard", ({ name }) => name, "tight"],
    ["State", stateOf],
    ["Can take", ({ tolerates }) => (tolerates < 0 ? badge("bad", "stopped") : failures(tolerates))],
    ["Term", ({ term }) => number(term), "number"],
    ["Replicas", (group) => group.replicas.map((replica) => describeReplica(replica, group)), "wide"],
  ]);
  return [summary(status), card("Nodes", nodeTable(status.nodes), muted("Cluster ", mono(status.clusterId))), card("Shards", shards)];
}

export const nodesPage = () => [heading("Nodes", "To replace a dead node, start its successor and then remove it."), live(load, 1)];
