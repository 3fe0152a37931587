import { call } from "../lib/api.js";
import { div } from "../lib/dom.js";
import { filters, nameFilter } from "../lib/form.js";
import { live } from "../lib/live.js";
import { heading } from "../lib/parts.js";
import { parameter } from "../lib/route.js";
import { pager, wantedPage } from "../lib/table.js";
import { groupTable } from "../views/groups.js";

/** @param {AbortSignal} signal */
async function load(signal) {
  const { groups, total } = await call("GroupService/ListGroups", { page: wantedPage(), byLag: parameter("order") !== "name" }, signal);
  return div("card", groupTable(groups, parameter("filter") ? "No group has that in its name." : "There are no groups yet. A consumer makes its own."), pager(total));
}

export const groupsPage = () => [
  heading("Groups", "Who reads, and how far behind they are."),
  filters([nameFilter, { name: "order", label: "Order", options: [["", "Largest lag first"], ["name", "By name"]] }]),
  live(load, 5),
];
