import { addGrant, createToken, deleteUser, revokeGrant, revokeToken, setAdmin, setPassword } from "../actions/users.js";
import { call } from "../lib/api.js";
import { live } from "../lib/live.js";
import { ago, backLink, badge, button, card, facts, heading, inline, link, mono, muted } from "../lib/parts.js";
import { parameter } from "../lib/route.js";
import { session } from "../lib/session.js";
import { pagedTable } from "../lib/table.js";

/** @param {api.User} user */
function grantsCard({ name, admin, grants }) {
  const rows = pagedTable(
    "grants",
    grants,
    [
      ["On", ({ kind }) => kind],
      ["Name", (grant) => [grant.name && mono(grant.name), grant.vhost && muted(` in ${grant.vhost}`)]],
      ["May", ({ actions }) => inline(actions.map((action) => badge("plain", action)))],
      ["Actions", (grant) => session.admin && button("Revoke", () => revokeGrant(name, grant), "danger"), "actions"],
    ],
    admin ? "An admin needs none." : "It may do nothing yet.",
  );
  return card("Grants", rows, session.admin && button("Grant", () => addGrant(name)));
}

/** @param {api.User} user */
function tokensCard({ name, tokens }) {
  const rows = pagedTable(
    "tokens",
    tokens,
    [
      ["Token", ({ id }) => mono(id), "tight"],
      ["For", ({ note }) => note],
      ["Created", ({ createdAt }) => ago(createdAt), "tight"],
      ["Expires", ({ expiresAt }) => ago(expiresAt) ?? "never", "tight"],
      ["Actions", (token) => button("Revoke", () => revokeToken(name, token), "danger"), "actions"],
    ],
    "It has no tokens.",
  );
  return card("Tokens", rows, button("New token", () => createToken(name)));
}

export function userPage() {
  const name = parameter("name");
  /** @param {AbortSignal} signal */
  const load = async (signal) => {
    const user = await call("UserService/GetUser", { name }, signal);
    const about = facts([
      ["Role", user.admin ? badge("warn", "admin") : "ordinary user"],
      ["Password", user.passwordSetAt ? ["set ", ago(user.passwordSetAt), !user.signs && muted(". RocketMQ clients can use it only once it is set here.")] : "none"],
      ["Created", ago(user.createdAt)],
      ["Changes", session.admin && link("What it has done", "audit", { user: name })],
    ]);
    const actions = [button("Change password", () => setPassword(name)), session.admin && button(user.admin ? "Make ordinary" : "Make admin", () => setAdmin(name, !user.admin))];
    return [card("Account", about, actions), grantsCard(user), tokensCard(user)];
  };
  return [heading(name, session.admin && backLink("All users", "users"), session.admin && button("Delete", () => deleteUser(name), "danger")), live(load, 10)];
}
