// The nodes that console_test.go has started, and a browser to look at them with.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { env, stdin, stdout } from "node:process";
import { createInterface } from "node:readline/promises";
import { setTimeout } from "node:timers/promises";
import { chromium } from "playwright-core";

/** @import { BrowserContext, BrowserContextOptions, Page } from "playwright-core" */

const patienceMs = 30_000;
const addresses = String(env.PLAITTEST_HTTP).split(",");
export const kafkaAddresses = String(env.PLAITTEST_KAFKA).split(",");

/** A cluster of three with login on, and a node without login that has 10,000 topics. */
export const [first, second, , , crowded] = addresses.map((address) => `http://${address}`);
export const admin = { user: "admin", password: String(env.CONSOLE_PASSWORD) };

/** @param {string} method @param {object} request @returns {Promise<any>} */
export async function call(method, request, node = first) {
  const headers = { "Content-Type": "application/json", Authorization: `Basic ${btoa(`${admin.user}:${admin.password}`)}` };
  const response = await fetch(`${node}/plaitmq.v1.${method}`, { method: "POST", headers, body: JSON.stringify(request) });
  const text = await response.text();
  assert.ok(response.ok, `${method}: ${text}`);
  return JSON.parse(text);
}

/** @param {string} what @param {() => Promise<unknown>} holds */
export async function until(what, holds) {
  for (const deadline = Date.now() + patienceMs; !(await holds()); await setTimeout(50)) assert.ok(Date.now() < deadline, `gave up waiting for ${what}`);
}

/** @param {"kill" | "start"} what @param {number} node */
export async function command(what, node) {
  const lines = createInterface({ input: stdin });
  stdout.write(`\n${what} ${kafkaAddresses[node]}\n`);
  await lines.question("");
  lines.close();
}

export const browser = await chromium.launch({
  executablePath: String(env.PATH).split(delimiter).map((directory) => join(directory, "chromium")).find(existsSync),
  args: ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync"],
});

export const wide = { width: 1360, height: 860 };
export const phone = { width: 375, height: 740 };

/** Errors in scripts, breaches of the content policy, and requests to anything but the node. @type {string[]} */
export const troubles = [];

/** A page with cookies of its own. @param {BrowserContextOptions} options */
export async function newPage(node = first, options = {}) {
  const context = await browser.newContext({ baseURL: node, viewport: wide, timezoneId: "Asia/Kolkata", ...options });
  context.setDefaultTimeout(patienceMs);
  return newTab(context);
}

/** @param {BrowserContext} context */
export async function newTab(context) {
  const page = await context.newPage();
  page.on("pageerror", (error) => troubles.push(String(error.stack)));
  page.on("console", (line) => line.type() === "error" && !line.text().startsWith("Failed to load resource") && troubles.push(line.text()));
  page.on("request", (request) => addresses.includes(new URL(new URL(request.url()).origin).host) || troubles.push(request.url()));
  return page;
}

/** @param {Page} page @param {{user: string, password: string}} account */
export async function logIn(page, { user, password }) {
  await page.getByLabel("User").fill(user);
  await page.getByLabel("Password", { exact: true }).fill(password);
  await page.keyboard.press("Enter");
}

/** Waits until every part of the page has its answer. @param {Page} page @param {string} address */
export async function open(page, address) {
  await page.evaluate(() => document.querySelector("main")?.replaceChildren());
  const current = new URL(page.url()).hash === `#/${address}`;
  await (current ? page.reload() : page.goto(`/#/${address}`));
  await page.locator("main:has(h1):not(:has([aria-busy]))").waitFor();
}

/** @param {Page} page @param {string | RegExp} text */
export const see = (page, text) => page.getByText(text).first().waitFor();

/** @param {Page} page @param {string} name @param {string} [row] Text of the table's row that has the button. */
export const press = (page, name, row) => (row ? page.getByRole("row").filter({ hasText: row }) : page).getByRole("button", { name, exact: true }).first().click();

/** @param {Page} page @param {string} name */
export async function shoot(page, name) {
  if (!env.CONSOLE_SCREENSHOTS) return;
  const size = page.viewportSize()?.width === phone.width ? "phone" : "wide";
  await page.screenshot({ path: join(env.CONSOLE_SCREENSHOTS, `${size}-${name.replace(/\W+/g, "-")}.png`), fullPage: (await page.locator("dialog").count()) === 0 });
}

/** Checks what the open dialog shows, and agrees to it. @param {Page} page @param {string | RegExp} preview @param {string} verb */
export async function confirm(page, preview, verb) {
  const dialog = page.getByRole("dialog");
  await dialog.getByText(preview).first().waitFor();
  await shoot(page, `dialog-${await dialog.getAttribute("aria-label")}`);
  await dialog.locator("footer").getByRole("button", { name: verb, exact: true }).click();
}
