// Numbers, sizes and times as people read them. The API writes a number of 64 bits as a string.

/** @typedef {string | number | bigint} Numeric */

const whole = new Intl.NumberFormat("en");
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {Numeric} n */
export const number = (n) => whole.format(typeof n === "string" ? BigInt(n) : n);

/** @param {Numeric} n */
export const rough = (n) => compact.format(Math.round(Number(n) * 10) / 10);

/** @param {Numeric} n @param {string} noun */
export const count = (n, noun) => `${number(n)} ${noun}${Number(n) === 1 ? "" : "s"}`;

/** @template T @param {T[]} list @param {(item: T) => Numeric | undefined} of */
export const sum = (list, of) => list.reduce((total, item) => total + Number(of(item) ?? 0), 0);

const sizeUnits = ["B", "KiB", "MiB", "GiB", "TiB"];

/** @param {Numeric} bytes */
export function size(bytes) {
  let [value, unit] = [Number(bytes), 0];
  for (; Math.abs(value) >= 1024 && unit < sizeUnits.length - 1; unit++) value /= 1024;
  return `${Number(value.toFixed(unit > 0 && Math.abs(value) < 100 ? 1 : 0))} ${sizeUnits[unit]}`;
}

/** @param {Numeric} bytes */
export const speed = (bytes) => `${size(bytes)}/s`;

/** @param {string} text Such as "10 MiB" or "512k". */
export function parseSize(text) {
  const [, value, letter] = /^(\d+(?:\.\d+)?)\s*([kmgt]?)(?:i?b)?$/i.exec(text.trim()) ?? [];
  if (value === undefined) throw new Error(`"${text}" is not a size. Write one like 512KiB or 10MiB.`);
  return Math.ceil(Number(value) * 1024 ** (letter ? "kmgt".indexOf(letter.toLowerCase()) + 1 : 0));
}

/** @type {Record<string, number>} */
const timeUnits = { d: 86400, h: 3600, m: 60, s: 1 };

/** @param {string} text Such as "90s" or "1h 30m". @returns {number} Seconds. */
export function parseDuration(text) {
  if (!/^(\s*\d+\s*[dhms])+\s*$/.test(text)) throw new Error(`"${text}" is not a length of time. Write one like 90s, 15m, 2h or 7d.`);
  return sum([...text.matchAll(/(\d+)\s*([dhms])/g)], ([, value, unit]) => Number(value) * timeUnits[unit]);
}

/** @param {string | undefined} duration As the API writes it. */
export const seconds = (duration) => parseFloat(duration ?? "0");

/** @param {number} total Seconds. @returns {string} Its two largest units. */
export function duration(total) {
  if (total > 0 && total < 1) return `${Math.round(total * 1000)}ms`;
  let left = Math.round(total);
  const parts = Object.entries(timeUnits).map(([unit, length]) => {
    const value = Math.floor(left / length);
    left -= value * length;
    return value > 0 ? value + unit : "";
  });
  const first = parts.findIndex(Boolean);
  return first < 0 ? "0s" : parts.slice(first, first + 2).join(" ").trim();
}

let skewMs = 0;

/** Ages are counted on the broker's clock, if this one is far off. @param {string | null} date An HTTP header. */
export function noteBrokerTime(date) {
  const skew = Date.parse(date ?? "") - Date.now();
  if (!Number.isNaN(skew)) skewMs = Math.abs(skew) > 5000 ? skew : 0;
}

export const now = () => Date.now() + skewMs;

/** @param {number} offset Seconds. */
export const fromNow = (offset) => new Date(now() + offset * 1000).toISOString();

/** @param {string} time */
export function relative(time) {
  const ahead = Math.round((Date.parse(time) - now()) / 1000);
  if (ahead === 0) return "just now";
  return ahead > 0 ? `in ${duration(ahead)}` : `${duration(-ahead)} ago`;
}

/** @param {string | number} time @returns {string} As "2026-01-31 12:00:00.000", in the browser's zone. */
export function localTime(time) {
  const date = new Date(time);
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().replace("T", " ").slice(0, -1);
}

/** @param {string} text */
export const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @param {string[]} words @returns {string} A command that a shell reads as those words. */
export const shellCommand = (words) =>
  ["plaitmq", ...words].map((word) => (/^[\w%@+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`)).join(" ");
