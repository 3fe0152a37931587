import { createUser, describeGrant } from "../actions/users.js";
import { call } from "../lib/api.js";
import { div } from "../lib/dom.js";
import { filters, nameFilter } from "../lib/form.js";
import { live } from "../lib/live.js";
import { ago, badge, button, heading, link, muted, notice } from "../lib/parts.js";
import { session } from "../lib/session.js";
import { pagedTable, passesFilter } from "../lib/table.js";

const mostGrants = 3;

/** @param {api.User} user */
function allowed({ admin, grants }) {
  if (admin) return badge("warn", "admin");
  if (grants.length === 0) return muted("nothing");
  return [grants.slice(0, mostGrants).map((grant) => div("", describeGrant(grant))), grants.length > mostGrants && muted(`and ${grants.length - mostGrants} more`)];
}

/** @param {AbortSignal} signal */
async function load(signal) {
  const { users } = await call("UserService/ListUsers", {}, signal);
  const rows = pagedTable(
    "skip",
    users.filter(({ name }) => passesFilter(name)),
    [
      ["User", ({ name }) => link(name, "user", { name })],
      ["May", allowed, "roomy"],
      ["Tokens", ({ tokens }) => tokens.length, "number"],
      ["Created", ({ createdAt }) => ago(createdAt), "number"],
    ],
    users.length > 0 ? "No user has that in its name." : "There are no users.",
  );
  return div("card", rows);
}

export const usersPage = () => [
  heading("Users", "One password and one set of grants for every protocol.", button("New user", createUser, "primary")),
  !session.loginRequired && notice("plain", "Login is off, so anyone who can reach this broker may do everything. Start it with --auth on to make users count."),
  filters([nameFilter]),
  live(load, 10),
];
