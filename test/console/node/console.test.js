import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import { browsing } from "./browsing.js";
import { admin, browser, call, crowded, first, logIn, newPage, newTab, open, phone, press, second, see, shoot, troubles, wide } from "./rig.js";
import { flood, longName, markup, oddName, seed } from "./seed.js";
import { replaceDeadNode, tasks } from "./tasks.js";

/** @import { Page } from "playwright-core" */

const odd = encodeURIComponent(oddName);

/** Each address, and something from the broker that it must show. @type {[string, string | RegExp][]} */
const pages = [
  ["", "3 of 3"],
  ["topics", /^121$/],
  ["topic?name=orders", "order-123"],
  ["topic?name=oddities", markup],
  [`topic?name=${longName}`, markup],
  ["groups", "fraud-check"],
  ["group?name=analytics", "has no consumer"],
  ["group?name=warehouse", "stock-sync"],
  [`group?name=${odd}`, `${markup}&name=#?/%\\u202e'`],
  ["trace?key=order-123", "Transaction committed"],
  ["trace?key=javascript:alert(1)", markup],
  ["dead-letters", "shipping"],
  ["dead-letters?group=shipping", "13 dead letters"],
  [`dead-letters?group=${odd}`, "4 dead letters"],
  ["timers", "4 pending"],
  ["transactions", "4 open"],
  ["exchanges", "events"],
  ["exchange?name=events", "order.paid"],
  ["queues", markup],
  ["queue?name=mail", "3 ready"],
  ["nodes", "127.0.0.13"],
  ["disk", "access-logs"],
  ["limits", "messages/s"],
  ["users", "billing-service"],
  ["user?name=billing-service", "billing"],
  ["audit", "group paused"],
];

const stop = new AbortController();
/** @type {Promise<void>} */
let flooding;
/** @type {Page} */
let page;

before(async () => {
  flooding = flood(stop.signal);
  [page] = await Promise.all([newPage(), seed()]);
  await page.goto("/#/timers");
  await page.getByRole("button", { name: "Log in" }).waitFor();
  await shoot(page, "login");
  await logIn(page, admin);
  await see(page, "4 pending");
});

after(async () => {
  stop.abort();
  await Promise.all([flooding, browser.close()]);
  assert.deepEqual(troubles, []);
});

test("every page shows its data as text, and fits a phone", async () => {
  for (const [address, text] of pages) {
    await open(page, address);
    await see(page, text);
    for (const [size, colorScheme] of /** @type {const} */ ([[phone, "dark"], [wide, "light"]])) {
      await Promise.all([page.setViewportSize(size), page.emulateMedia({ colorScheme })]);
      await shoot(page, address.slice(0, 40) || "overview");
      const faults = await page.evaluate(() => ({
        errors: [...document.querySelectorAll("[role=alert]")].map((alert) => alert.textContent),
        injected: document.querySelectorAll("main :is(img, script, b), main a:not([href^='#/'])").length,
        overflow: Math.max(...[document.documentElement, ...document.querySelectorAll(".table")].map((box) => box.scrollWidth - box.clientWidth)),
        unwritten: document.body.innerText.match(/undefined|NaN|\[object/g),
      }));
      assert.deepEqual(faults, { errors: [], injected: 0, overflow: 0, unwritten: null }, `${address} at ${size.width}: ${JSON.stringify(faults)}`);
    }
  }
});

test("the browser refuses markup and outside requests", async () => {
  const refusals = await page.evaluate(async (elsewhere) => {
    const outcome = (/** @type {() => unknown} */ attempt) => new Promise((resolve) => resolve(attempt())).then(() => "allowed", () => "refused");
    return Promise.all([outcome(() => new DOMParser().parseFromString("<b>", "text/html")), outcome(() => fetch(`${elsewhere}/healthz`, { mode: "no-cors" }))]);
  }, second);
  assert.deepEqual(refusals, ["refused", "refused"]);
  assert.match(troubles.join(), /TrustedHTML/);
  troubles.splice(0, Infinity, ...troubles.filter((line) => !/TrustedHTML|\/healthz/.test(line)));
});

test("another site's page cannot use the session", async () => {
  const other = await page.context().newPage();
  await other.goto(`${crowded}/healthz`); // another port of the same host, so the browser sends the cookie along
  const answered = other.waitForResponse(/DeleteTopic/);
  await other.evaluate(
    (node) => void fetch(`${node}/plaitmq.v1.TopicService/DeleteTopic`, { method: "POST", mode: "no-cors", credentials: "include", body: '{"name": "orders"}' }).catch(() => {}),
    first,
  );
  assert.equal((await answered).status(), 403);
  await call("TopicService/GetTopic", { name: "orders" });
  await other.close();
});

// None of these changes what another looks at. Each takes a tab that is free.
describe("in several tabs", { concurrency: 3 }, () => {
  /** @type {Page[]} */
  const free = [];
  before(() => free.push(page));
  for (const [name, task] of Object.entries({ ...browsing, ...tasks })) {
    test(name, async () => {
      const tab = free.pop() ?? (await newTab(page.context()));
      await task(tab);
      free.push(tab);
    });
  }
  after(() => Promise.all(free.filter((tab) => tab !== page).map((tab) => tab.close())));
});

test("a dead node is replaced", async () => {
  stop.abort();
  await flooding;
  await replaceDeadNode(page);
  assert.equal((await call("ClusterService/GetClusterStatus", {})).healthy, true);
});

test("logging out ends the session", async () => {
  await press(page, "Log out");
  await page.getByRole("button", { name: "Log in" }).waitFor();
  await page.reload();
  await page.getByRole("button", { name: "Log in" }).waitFor();
});
