// The native API, as JSON over Connect. The types in the namespace api are made from the .proto files.

import { noteBrokerTime } from "./format.js";

export class ApiError extends Error {
  /** @param {string} code One of Connect's, or "unreachable". @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** Has the event "unauthenticated" when a session has ended. */
export const events = new EventTarget();

/** @param {unknown} error @param {string[]} codes */
export const hasCode = (error, ...codes) => error instanceof ApiError && codes.includes(error.code);

/** @param {string} path @param {RequestInit} request */
export async function send(path, request) {
  const response = await fetch(path, request).catch((error) => {
    throw request.signal?.aborted ? error : new ApiError("unreachable", "The broker does not answer.");
  });
  noteBrokerTime(response.headers.get("Date"));
  if (response.ok) return response;
  const text = await response.text();
  const isJSON = response.headers.get("Content-Type")?.startsWith("application/json");
  const { code = "unknown", message = text.trim() || response.statusText } = isJSON ? JSON.parse(text) : {};
  throw new ApiError(code, message);
}

/** @param {string} method @param {string} type @param {BodyInit} body @param {AbortSignal} [signal] */
async function post(method, type, body, signal) {
  const headers = { "Content-Type": type, "Connect-Protocol-Version": "1" };
  try {
    return await send(`plaitmq.v1.${method}`, { method: "POST", headers, body, signal });
  } catch (error) {
    if (hasCode(error, "unauthenticated")) events.dispatchEvent(new Event("unauthenticated"));
    throw error;
  }
}

/**
 * @template {keyof api.Calls} Method
 * @param {Method} method @param {api.Calls[Method][0]} request @param {AbortSignal} [signal]
 * @returns {Promise<api.Calls[Method][1]>}
 */
export async function call(method, request, signal) {
  return (await post(method, "application/json", JSON.stringify(request), signal)).json();
}

const headBytes = 5; // flags, then the length
const lastFrame = 2;

/**
 * @template {keyof api.Calls} Method
 * @param {Method} method @param {api.Calls[Method][0]} request @param {AbortSignal} signal
 * @returns {AsyncGenerator<api.Calls[Method][1]>}
 */
export async function* stream(method, request, signal) {
  const [head, payload] = [new DataView(new ArrayBuffer(headBytes)), new TextEncoder().encode(JSON.stringify(request))];
  head.setUint32(1, payload.length);
  const reader = (await post(method, "application/connect+json", new Blob([head, payload]), signal)).body?.getReader();
  let pending = new Uint8Array();
  /** @param {number} count */
  const take = async (count) => {
    while (pending.length < count) {
      const chunk = (await reader?.read())?.value;
      if (!chunk) throw new ApiError("unreachable", "The connection ended before the work did.");
      const joined = new Uint8Array(pending.length + chunk.length);
      joined.set(pending);
      joined.set(chunk, pending.length);
      pending = joined;
    }
    const taken = pending.slice(0, count);
    pending = pending.subarray(count);
    return taken;
  };
  for (;;) {
    const frame = new DataView((await take(headBytes)).buffer);
    const answer = JSON.parse(new TextDecoder().decode(await take(frame.getUint32(1))));
    if (!(frame.getUint8(0) & lastFrame)) yield answer;
    else if (answer.error) throw new ApiError(answer.error.code, answer.error.message);
    else return;
  }
}

/**
 * For a part of a page that the user may not be allowed to see, or that may be gone.
 * @template T @param {Promise<T>} answer
 */
export const optional = (answer) =>
  answer.catch((error) => {
    if (hasCode(error, "permission_denied", "not_found")) return undefined;
    throw error;
  });
