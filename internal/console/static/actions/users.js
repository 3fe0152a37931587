import { call } from "../lib/api.js";
import { ask, propose } from "../lib/dialog.js";
import { count } from "../lib/format.js";
import { ago, copyable, facts, link, notice } from "../lib/parts.js";
import { go } from "../lib/route.js";
import { session } from "../lib/session.js";

/** @import { Field } from "../lib/form.js" */

/** @param {api.Grant} grant */
export const describeGrant = ({ actions, kind, name, vhost }) => `${actions.join(", ")} on ${kind === "cluster" ? "the cluster" : `${kind} ${name}`}${vhost && ` in ${vhost}`}`;

/** @param {string} what @param {string} secret */
const shownOnce = (what, secret) => [notice("good", `${what} Copy it now, as it is not shown again.`), copyable(secret)];

/** @type {Field} */
const passwordField = { name: "password", label: "Password", type: "password", autocomplete: "new-password", placeholder: "Let the broker choose" };

export function createUser() {
  /** @type {Field[]} */
  const fields = [{ name: "name", label: "Name", required: true }, passwordField, { name: "admin", label: "An admin, who may do everything", type: "checkbox" }];
  ask({ title: "New user", verb: "Create", about: "Any other user may do nothing until you grant it something.", fields }, async ({ name, password, admin }) => {
    const created = await call("UserService/CreateUser", { name, password, admin: Boolean(admin) });
    if (created.password) return [shownOnce(`This is the password of ${name}.`, created.password), link(`Open ${name}`, "user", { name })];
    go("user", { name });
    return `Created ${name}.`;
  });
}

/** @param {string} name */
export function setPassword(name) {
  // One's own session ends with the old password, and would take a chosen one off the screen.
  const field = name === session.user ? { ...passwordField, required: true, placeholder: "" } : passwordField;
  const about = "The connections and console sessions that used the old one end at once. Tokens stay.";
  ask({ title: `New password for ${name}`, verb: "Change", about, danger: true, fields: [field] }, async ({ password }) => {
    const changed = await call("UserService/SetPassword", { name, password });
    return changed.password ? shownOnce(`This is the password of ${name}.`, changed.password) : "Changed the password.";
  });
}

/** @param {string} name @param {boolean} admin */
export function setAdmin(name, admin) {
  const about = admin ? "It may then do everything, and manage users." : "It keeps only its grants.";
  ask({ title: `Make ${name} ${admin ? "an admin" : "an ordinary user"}`, verb: "Change", about, danger: true }, () =>
    call("UserService/SetAdmin", { name, admin }).then(() => `Changed ${name}.`),
  );
}

/** @param {string} name */
export function deleteUser(name) {
  propose({ title: `Delete ${name}`, verb: "Delete", danger: true }, async (_, signal) => {
    const { user } = await call("UserService/DeleteUser", { name, preview: true }, signal);
    return {
      view: notice("bad", `Its connections end at once, and its ${count(user?.grants.length ?? 0, "grant")} and ${count(user?.tokens.length ?? 0, "token")} go. This cannot be undone.`),
      apply: async () => {
        await call("UserService/DeleteUser", { name });
        go("users");
        return `Deleted ${name}.`;
      },
    };
  });
}

/** @param {string} user */
export function addGrant(user) {
  const isAmqp = (/** @type {string} */ kind) => kind === "exchange" || kind === "queue";
  /** @type {Field[]} */
  const fields = [
    { name: "kind", label: "On", options: [["topic", "Topics"], ["group", "Groups"], ["exchange", "AMQP exchanges"], ["queue", "AMQP queues"], ["transaction", "Transactions"], ["cluster", "The cluster"]] },
    { name: "name", label: "Name", required: true, hint: "A name, a prefix followed by *, or * for all.", when: ({ kind }) => kind !== "cluster" },
    { name: "vhost", label: "Virtual host", value: "/", when: ({ kind }) => isAmqp(kind) },
    { name: "read", label: "Read", type: "checkbox", value: true },
    { name: "write", label: "Write", type: "checkbox" },
    { name: "manage", label: "Manage", type: "checkbox" },
  ];
  ask({ title: `Grant to ${user}`, verb: "Grant", about: "To consume, a user needs to read both the topic and the group.", fields }, async (values) => {
    const { kind, name, vhost } = values;
    const grant = { actions: ["read", "write", "manage"].filter((action) => values[action]), kind, name: kind === "cluster" ? "" : name, vhost: isAmqp(kind) ? vhost : "" };
    await call("UserService/AddGrants", { name: user, grants: [grant] });
    return `Granted ${describeGrant(grant)}.`;
  });
}

/** @param {string} name @param {api.Grant} grant */
export function revokeGrant(name, grant) {
  const about = notice("warn", `It loses ${describeGrant(grant)}, also on its open connections.`);
  ask({ title: `Revoke from ${name}`, verb: "Revoke", about, danger: true }, () => call("UserService/RevokeGrants", { name, grants: [grant] }).then(() => "Revoked the grant."));
}

/** @param {string} user */
export function createToken(user) {
  /** @type {Field[]} */
  const fields = [
    { name: "note", label: "What it is for" },
    { name: "life", label: "Expires", value: "7776000s", options: [["86400s", "In 1 day"], ["2592000s", "In 30 days"], ["7776000s", "In 90 days"], ["31536000s", "In 1 year"], ["", "Never"]] },
  ];
  ask({ title: `New token for ${user}`, verb: "Create", fields }, async ({ note, life }) =>
    shownOnce("This is the token.", (await call("UserService/CreateToken", { user, note, life: life || undefined })).secret),
  );
}

/** @param {string} user @param {api.Token} token */
export function revokeToken(user, { id, note, createdAt }) {
  const about = facts([["Token", id], ["For", note], ["Created", ago(createdAt)], ["Effect", "Whatever uses it is refused from now on."]]);
  ask({ title: "Revoke the token", verb: "Revoke", about, danger: true }, () => call("UserService/RevokeToken", { user, id }).then(() => "Revoked the token."));
}
