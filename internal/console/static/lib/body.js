// A message's body is shown as text if it is text, and otherwise as hex. It is never interpreted.

import { div, h, patch } from "./dom.js";
import { size } from "./format.js";
import { muted } from "./parts.js";

const mostShown = 64 << 10;

/** @param {string} base64 */
export const sizeOf = (base64) => Math.floor((base64.replace(/=+$/, "").length * 3) / 4);

/** @param {string} base64 @param {number} most */
const bytesOf = (base64, most = Infinity) => Uint8Array.from(atob(base64.slice(0, Math.ceil(most / 3) * 4)), (c) => c.charCodeAt(0)).slice(0, most);

/** @param {string} text */
export const toBase64 = (text) => btoa(Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join(""));

/** @param {string} base64 @param {number} most @returns {string | undefined} Its start, unless that is not text. */
function textOf(base64, most) {
  try {
    const text = new TextDecoder("utf-8", { fatal: true }).decode(bytesOf(base64, most), { stream: sizeOf(base64) > most });
    return /[^\P{Cc}\t\n\r]/u.test(text) ? undefined : text.replaceAll("\r\n", "\n");
  } catch {
    return undefined;
  }
}

/** @param {Uint8Array} bytes */
const hex = (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join(" ");

/** @param {Uint8Array} bytes */
function dump(bytes) {
  const lines = [];
  for (let at = 0; at < bytes.length; at += 16) {
    const row = bytes.subarray(at, at + 16);
    const letters = Array.from(row, (byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : ".")).join("");
    lines.push(`${at.toString(16).padStart(6, "0")}  ${hex(row).padEnd(47)}  ${letters}`);
  }
  return lines.join("\n");
}

/** Indents JSON token by token, since parsing it would round large numbers and drop repeated names. @param {string} text */
function indented(text) {
  try {
    if (typeof JSON.parse(text) !== "object") return undefined;
  } catch {
    return undefined;
  }
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.min(depth, 20))}`;
  return text.replace(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") depth--;
    if (token === "{" || token === "[" || token === ",") return token + line();
    if (token === "}" || token === "]") return line() + token;
    return token === ":" ? ": " : token.trim();
  });
}

/** One line to know a body by. @param {string} base64 */
export const snippet = (base64) => textOf(base64, 160)?.replace(/\s+/g, " ") ?? `hex ${hex(bytesOf(base64, 32))}`;

/** @param {string} base64 @param {number} wholeBytes More than there is of a sample. */
export function bodyView(base64, wholeBytes = sizeOf(base64)) {
  const [text, shownBytes] = [textOf(base64, mostShown), Math.min(sizeOf(base64), mostShown)];
  const views = Object.entries({ JSON: text && indented(text), Text: text, Hex: dump(bytesOf(base64, mostShown)) }).filter(([, view]) => view);
  const element = div("body");
  /** @param {number} chosen @returns {void} */
  const draw = (chosen) =>
    patch(element, [
      h(
        "header",
        {},
        div("tabs", views.map(([name], i) => h("button", { type: "button", "aria-pressed": String(i === chosen), onclick: () => draw(i) }, name))),
        muted(shownBytes < wholeBytes ? `The first ${size(shownBytes)} of ${size(wholeBytes)}` : size(wholeBytes)),
      ),
      h("pre", { tabindex: 0, class: views[chosen]?.[0] === "Hex" && "hex" }, views[chosen]?.[1] ?? muted("The body is empty.")),
    ]);
  draw(0);
  return element;
}

/** @param {string} base64 @param {string} name */
export function download(base64, name) {
  const address = URL.createObjectURL(new Blob([bytesOf(base64)], { type: "application/octet-stream" }));
  h("a", { href: address, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(address), 10_000);
}
