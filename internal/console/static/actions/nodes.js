import { call } from "../lib/api.js";
import { ask, propose } from "../lib/dialog.js";
import { count } from "../lib/format.js";
import { command, inline, notice } from "../lib/parts.js";
import { firstRows } from "../lib/table.js";

/** @param {number} tolerates */
export const failures = (tolerates) => (tolerates > 0 ? count(tolerates, "more failure") : "no failure");

/** @param {string} address @param {AbortSignal} signal */
async function survey(address, signal) {
  const { nodes, groups } = await call("ClusterService/GetClusterStatus", {}, signal);
  const others = nodes.filter((node) => node.address !== address && node.up && node.state === "active").map((node) => node.address);
  const [, ...shards] = groups; // every node has the catalog already
  const held = shards.filter(({ replicas }) => replicas.some((replica) => replica.address === address));
  const table = firstRows(held, [
    ["Holds", (group) => [group.name, group.leader === address && ", as leader"]],
    ["Could go to", (group) => inline(others.filter((other) => !group.replicas.some((replica) => replica.address === other))) || "no other node"],
  ]);
  return { others, table };
}

/** @param {string} address */
export function removeNode(address) {
  const about = "Its replicas are copied to other nodes, and it is then no member. Clients need no new settings.";
  propose({ title: `Remove ${address}`, verb: "Remove", about, danger: true }, async (_, signal) => {
    const [{ others, table }] = await Promise.all([survey(address, signal), call("ClusterService/RemoveNode", { address, preview: true }, signal)]);
    const tooFew = others.length > 0 && others.length < 3;
    return {
      view: [
        tooFew && notice("warn", `That leaves ${count(others.length, "node")}, and so fewer than three replicas. To replace it, first start its successor with an empty data directory:`),
        tooFew && command(["serve", "--host", "SUCCESSOR", "--peers", others[0]]),
        table,
      ],
      apply: () => call("ClusterService/RemoveNode", { address }).then(() => `Removing ${address}.`),
    };
  });
}

/** @param {string} address */
export function drainNode(address) {
  const about = "It hands over what it leads, and its replicas where other nodes can take them. Resuming it undoes that.";
  propose({ title: `Drain ${address}`, verb: "Drain", about }, async (_, signal) => {
    const [{ table }] = await Promise.all([survey(address, signal), call("ClusterService/DrainNode", { address, preview: true }, signal)]);
    return { view: table, apply: () => call("ClusterService/DrainNode", { address }).then(() => `Draining ${address}.`) };
  });
}

/** @param {string} address */
export function resumeNode(address) {
  ask({ title: `Resume ${address}`, verb: "Resume", about: "It takes its share of replicas and leaders again." }, () =>
    call("ClusterService/ResumeNode", { address }).then(() => `Resumed ${address}.`),
  );
}
