import { call } from "../lib/api.js";
import { div, span } from "../lib/dom.js";
import { filters } from "../lib/form.js";
import { live } from "../lib/live.js";
import { badge, heading, inline, moment, muted, notice } from "../lib/parts.js";
import { parameter } from "../lib/route.js";
import { pageSize, table, turner } from "../lib/table.js";

/** @param {api.AuditEntry[]} entries */
const entryTable = (entries) =>
  table(
    entries,
    [
      ["When", ({ at }) => moment(at), "tight"],
      ["Who", ({ user, token, remote }) => [user, token && muted(" by token"), div("muted", remote.replace(/:\d+$/, ""))], "tight"],
      ["Outcome", ({ outcome }) => badge(outcome === "done" ? "good" : outcome === "unknown" ? "warn" : "bad", outcome), "tight"],
      [
        "What",
        ({ what, details, error }) => [
          div("", what),
          inline(Object.entries(details).filter(([, value]) => value).map(([name, value]) => [muted(`${name} `), span("mono", value)])),
          error && div("muted", error),
        ],
        "roomy",
      ],
    ],
    "No change matches.",
  );

export function auditPage() {
  const pages = turner("0");
  /** @param {AbortSignal} signal */
  const load = async (signal) => {
    const filter = { contains: parameter("text"), user: parameter("user"), outcome: parameter("outcome") };
    const { entries, more, stale } = await call("UserService/ListAudit", { ...filter, count: pageSize, before: pages.place(filter) }, signal);
    return [stale && notice("warn", "The cluster has no quorum, so the latest entries may be missing."), div("card", entryTable(entries), pages.pager(more && entries.at(-1)?.number))];
  };
  return [
    heading("Audit log", "Admin changes in every protocol, and attempts at them."),
    filters([
      { name: "text", label: "Text", type: "search" },
      { name: "user", label: "User", type: "search", placeholder: "Any" },
      { name: "outcome", label: "Outcome", options: [["", "Any"], ["done", "Done"], ["denied", "Denied"], ["failed", "Failed"], ["unknown", "Unknown"]] },
    ]),
    live(load, 10),
  ];
}
