// The session is a cookie that scripts cannot read.

import { send } from "./api.js";

/** @typedef {{loginRequired: boolean, user?: string, admin: boolean, monitor: boolean}} Session A monitor may read the cluster. */

/** It decides only what is offered. The broker checks every call. @type {Session} */
export let session = { loginRequired: true, admin: false, monitor: false };

export async function loadSession() {
  session = await (await send("session", {})).json();
  return session;
}

/** @param {string} path @param {object} request */
const post = (path, request) => send(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(request) });

/** @param {{user: string, password: string} | {token: string}} credentials */
export const logIn = (credentials) => post("login", credentials);

export const logOut = () => post("logout", {});
