// Looking around, as an admin and as others.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { confirm, crowded, logIn, newPage, open, phone, press, second, see, shoot } from "./rig.js";
import { reader } from "./seed.js";

/** @type {Record<string, (page: import("playwright-core").Page) => Promise<void>>} */
export const browsing = {
  async "10,000 topics are paged and found on a phone, without a login"() {
    const small = await newPage(crowded, { viewport: phone, hasTouch: true });
    await small.goto("/");
    await press(small, "Menu");
    await shoot(small, "menu");
    await small.getByRole("navigation").getByRole("link", { name: "Topics" }).click();
    await press(small, "Next");
    await see(small, "51–100 of 10,000");
    assert.equal(await small.locator("tbody tr").count(), 50);
    await small.getByLabel("Filter").fill("-987");
    await see(small, "tenant-9879");
    assert.equal(await small.locator("tbody tr").count(), 10);
    await small.getByRole("combobox").fill("4242");
    await small.getByRole("option", { name: "Topic tenant-4242" }).waitFor();
    await shoot(small, "search");
    await small.keyboard.press("ArrowUp");
    await small.keyboard.press("Enter");
    await small.getByRole("heading", { name: "tenant-4242" }).waitFor();
    await press(small, "Delete");
    await confirm(small, "with its 0 messages", "Delete");
    await see(small, "of 9,999");
    await small.close();
  },

  async "a user sees what it is granted, until its login ends"(page) {
    const theirs = await newPage(second.replace("http:", "https:"), { ignoreHTTPSErrors: true }); // the cluster is its own authority
    await theirs.goto("/#/topics");
    await logIn(theirs, { ...reader, password: "not the password" });
    await theirs.getByRole("alert").waitFor();
    await logIn(theirs, reader);
    await see(theirs, "orders");
    assert.deepEqual(await theirs.locator("tbody a").allTextContents(), ["orders"]);
    assert.equal(await theirs.getByRole("link", { name: "Audit log" }).count(), 0);
    await open(theirs, "");
    await shoot(theirs, "overview-of-a-reader");
    assert.equal(await theirs.getByRole("alert").count(), 0);

    await open(page, `user?name=${reader.user}`);
    await press(page, "Grant");
    await page.getByLabel("Name").fill("pay*");
    await confirm(page, "prefix", "Grant");
    await page.getByRole("cell", { name: "pay*" }).waitFor();
    await open(theirs, "topics");
    await see(theirs, "payments");

    await press(page, "New token");
    await page.getByLabel("What it is for").fill("deploys");
    await confirm(page, "Expires", "Create");
    const token = await page.getByRole("dialog").locator("code").innerText();
    await shoot(page, "dialog-token");
    await press(theirs, "Log out");
    await theirs.getByLabel("Log in with a token").check();
    await theirs.getByLabel("Token", { exact: true }).fill(token);
    await press(theirs, "Log in");
    await see(theirs, "payments");
    await press(page, "Close");
    await press(page, "Revoke", "deploys");
    await confirm(page, "deploys", "Revoke");
    await see(page, "Revoked the token.");
    await theirs.evaluate(() => (location.hash = "#/groups"));
    await theirs.getByRole("button", { name: "Log in" }).waitFor();
    await theirs.close();

    await press(page, "Delete");
    await confirm(page, "Its connections end", "Delete");
    await see(page, "Deleted billing-service.");
    await open(page, "audit");
    await see(page, "user deleted");
  },

  async "bodies are shown exactly, and binary ones as hex"(page) {
    await open(page, "topic?name=oddities");
    /** @param {string} key @param {string | RegExp} text */
    const expectBody = async (key, text) => {
      await page.getByRole("row").filter({ hasText: key }).getByRole("button").click();
      await page.getByRole("dialog").getByText(text).waitFor();
      await shoot(page, `dialog-message-${key}`);
    };
    await expectBody("exact", /"id": 12345678901234567891,\s+"note": "a, b: \{c\}"/);
    await page.keyboard.press("Escape");
    await expectBody("javascript", "\\u202eevil");
    await page.keyboard.press("Escape");
    await expectBody("large", "The first 64 KiB of 195 KiB");
    const [download] = await Promise.all([page.waitForEvent("download"), press(page, "Download body")]);
    assert.equal(await readFile(await download.path(), "utf8"), "é".repeat(100_000));
    await page.keyboard.press("Escape");
    await expectBody("binary", "00 ff fe 01 3c 62 3e");
  },

  async "messages are browsed by page, place and key"(page) {
    const offsets = async () => (await page.getByRole("region", { name: "Messages" }).locator("[data-label=Offset]").allTextContents()).map(Number);
    await open(page, "topic?name=orders&queue=1&offset=20");
    assert.deepEqual(await offsets(), Array.from({ length: 15 }, (_, i) => 20 - i));
    await press(page, "Older");
    await page.getByRole("link", { name: "order-2", exact: true }).waitFor();
    assert.deepEqual(await offsets(), [5, 4, 3, 2, 1, 0]);
    await page.getByLabel("Key or id").fill("order-77");
    await page.getByRole("link", { name: "order-77" }).waitFor();
    assert.deepEqual(await offsets(), [19]);
  },

  async "a refresh keeps the focus"(page) {
    await open(page, "nodes");
    const drain = page.getByRole("button", { name: "Drain" }).first();
    await drain.focus();
    const before = await page.getByRole("region", { name: "Shards" }).innerText();
    await page.waitForFunction((text) => /** @type {HTMLElement} */ (document.querySelector("[aria-label=Shards]")).innerText !== text, before);
    assert.ok(await drain.evaluate((button) => button === document.activeElement));
  },
};
