// What someone on call does, from the page that the menu leads to. Each ends by asking the API what became of it.

import assert from "node:assert/strict";
import { call, command, confirm, open, press, see, shoot, until } from "./rig.js";

/** @import { Page } from "playwright-core" */

/** @param {string} name */
const groupNamed = async (name) => (await call("GroupService/GetGroup", { name })).group;

/** @type {Record<string, (page: Page) => Promise<void>>} */
export const tasks = {
  async "a key is traced by keyboard alone"(page) {
    await open(page, "");
    await page.keyboard.press("/");
    await page.keyboard.type("order-123");
    await page.keyboard.press("Enter");
    await see(page, "Timeline");
    const steps = await page.locator(".timeline strong").allTextContents();
    for (const step of ["Half stored", "Transaction committed", "Delivered", "Acked", "Dead letter", "Timer set"]) assert.ok(steps.includes(step), `${step} in ${steps}`);
  },

  async "a stalled group says why, and is resumed from there"(page) {
    await open(page, "groups?order=name");
    await page.getByRole("row").filter({ hasText: "fraud-check" }).getByRole("link", { name: "Why?" }).click();
    const diagnosis = page.getByRole("region", { name: "Diagnosis" });
    await diagnosis.getByText("the model is being replaced").waitFor();
    await diagnosis.getByRole("button", { name: "Resume" }).click();
    await confirm(page, "It lapses in", "Resume");
    await see(page, "Resumed fraud-check.");
    assert.equal((await groupNamed("fraud-check")).paused, false);
  },

  async "a group is paused, with who and why"(page) {
    await open(page, "groups?order=name");
    await press(page, "Pause", "analytics");
    await page.getByLabel("Reason").fill("a bad deploy");
    await page.getByLabel("For").selectOption("1 hour");
    await confirm(page, "No retries are used up", "Pause");
    await see(page, "Paused analytics.");
    const { pause } = await groupNamed("analytics");
    assert.deepEqual([pause.reason, /admin/.test(pause.by), Math.round((Date.parse(pause.until) - Date.parse(pause.since)) / 60_000)], ["a bad deploy", true, 60]);
  },

  async "dead letters are redriven by a filter, once"(page) {
    await open(page, "dead-letters?group=shipping");
    await page.getByLabel("Where").fill("amount > 100");
    await see(page, "9 dead letters");
    await press(page, "Redrive these");
    await confirm(page, "This gives 9 dead letters", "Redrive");
    await see(page, "Done: 9 redriven.");
    await shoot(page, "dialog-redriven");
    await press(page, "Close");
    await see(page, "No dead letter matches.");
    assert.equal((await call("DeadLetterService/ListDeadLetters", { filter: { group: "shipping" } })).total, "4");
  },

  async "a group seeks to a time, and that is undone"(page) {
    await open(page, "group?name=ledger");
    await press(page, "Seek");
    await see(page, "40 messages would be read again");
    assert.equal((await groupNamed("ledger")).lag, "0");
    await confirm(page, "40 messages would be read again", "Seek");
    await see(page, "plaitmq group seek --offsets 0=10,1=10,2=10,3=10");
    await shoot(page, "dialog-sought");
    assert.equal((await groupNamed("ledger")).lag, "40");
    await press(page, "Undo");
    await confirm(page, "40 skipped", "Seek");
    await see(page, "The group has moved.");
    assert.equal((await groupNamed("ledger")).lag, "0");
  },

  async "timers are moved and cancelled"(page) {
    const timerOf = async (/** @type {string} */ name) => (await call("TimerService/FindTimers", { name })).timers[0];
    await open(page, "timers");
    await press(page, "Move", "order-125");
    await page.getByLabel("Deliver it").selectOption("At a time…");
    const day = new Date(Date.now() + 2 * 86_400_000).toISOString().slice(0, 10);
    await page.getByLabel("Time", { exact: true }).fill(`${day}T17:30`);
    await confirm(page, `${day} 17:30:00.000`, "Move");
    await see(page, "Done: 1 moved.");
    assert.equal((await timerOf("order-125")).deliverAt, `${day}T12:00:00Z`);
    await press(page, "Close");
    await press(page, "Cancel", "order-124");
    await confirm(page, "would be: 1 cancelled", "Cancel the timer");
    await see(page, "Done: 1 cancelled.");
    assert.equal((await timerOf("order-124")).state, "cancelled");
  },

  async "transactions are settled, but none that the preview did not show"(page) {
    await call("MessageService/Send", { topic: "refunds", messages: [{ keys: ["refund-1"], producerGroup: "checkout" }] });
    await open(page, "transactions?topic=refunds");
    await press(page, "Commit all");
    await see(page, "would be: 1 committed");
    await call("MessageService/Send", { topic: "refunds", messages: [{ keys: ["refund-2"], producerGroup: "checkout" }] });
    await confirm(page, "would be: 1 committed", "Commit");
    await see(page, "Done: 1 committed.");
    await open(page, "transactions?kind=kafka");
    await press(page, "Roll back", "stock-sync");
    await confirm(page, "would be: 1 rolled back", "Roll back");
    await see(page, "Done: 1 rolled back.");
    const states = ["refund-1", "refund-2", "stock-sync"].map(async (name) => (await call("TransactionService/FindTransactions", { name })).transactions[0].state);
    assert.deepEqual(await Promise.all(states), ["committed", "undecided", "rolled back"]);
  },

  async "a change that came too late is shown as a failure"(page) {
    await open(page, "transactions?key=order-201");
    await press(page, "Commit");
    await see(page, "would be: 1 committed");
    await call("TransactionService/SettleTransactions", { names: ["order-201"], rollBack: true });
    await confirm(page, "would be: 1 committed", "Commit");
    await see(page, "Not all succeeded: 1 already rolled back.");
  },

  async "what fills the disk is throttled"(page) {
    await open(page, "disk");
    await page.getByRole("region", { name: "Growing topics" }).getByRole("row").filter({ hasText: "access-logs" }).getByRole("button").click();
    await page.getByLabel("Sending").fill("2 MiB");
    await confirm(page, "send 2 MiB/s", "Throttle");
    await see(page, "access-logs: send 2 MiB/s.");
    const [limit] = (await call("LimitService/ListLimits", {})).limits;
    assert.deepEqual([limit.kind, limit.name, limit.rates], ["topic", "access-logs", { sendBytes: "2097152" }]);
  },

  async "a topic is made, sent to, trimmed and deleted"(page) {
    await open(page, "topics");
    await press(page, "New topic");
    await page.getByLabel("Name").fill("no spaces");
    await page.getByLabel("Retention").fill("3d");
    await page.keyboard.press("Enter");
    await see(page, 'topic name "no spaces"');
    await page.getByLabel("Name").fill("scratch");
    await page.keyboard.press("Enter");
    await press(page, "Send");
    await page.getByLabel("Body").fill("héllo");
    await confirm(page, "Such as 30s", "Send");
    await page.getByRole("button", { name: "héllo" }).waitFor();
    await press(page, "Settings");
    await page.getByLabel("Size of each queue").fill("1GiB");
    await confirm(page, "from “3d” to “3d, 1 GiB a queue”", "Save");
    await see(page, "Saved scratch.");
    assert.deepEqual((await call("TopicService/GetTopic", { name: "scratch" })).topic.attributes, { "retention.ms": "259200000", "retention.bytes": "1073741824" });
    await press(page, "Trim");
    await page.getByLabel("Delete what lies before").selectOption("The end");
    await confirm(page, "This deletes 1 message", "Trim");
    await see(page, "It has no messages.");
    await press(page, "Delete");
    await confirm(page, "with its 0 messages", "Delete");
    await see(page, "Deleted scratch.");
    assert.equal((await call("TopicService/ListTopics", { page: { contains: "scratch" } })).total, 0);
  },

  async "an AMQP queue is paused, and resumed from its diagnosis"(page) {
    await open(page, "queues");
    await press(page, "Pause", "mail");
    await confirm(page, "No retries are used up", "Pause");
    await see(page, "Paused mail.");
    assert.ok((await call("AmqpService/GetQueue", { name: "mail" })).pause);
    await open(page, "queue?name=mail");
    await page.getByRole("region", { name: "Diagnosis" }).getByRole("button", { name: "Resume" }).click();
    await confirm(page, "It lasts until it is resumed", "Resume");
    await see(page, "Resumed mail.");
    assert.equal((await call("AmqpService/GetQueue", { name: "mail" })).pause, undefined);
  },

  async "a queue is purged and unbound"(page) {
    await open(page, "queue?name=invoices");
    await press(page, "Purge");
    await confirm(page, "3 messages at present", "Purge");
    await see(page, "0 ready, 0 unacked");
    await press(page, "Unbind");
    await confirm(page, "order.paid", "Unbind");
    await see(page, "It has no bindings.");
    assert.deepEqual((await call("AmqpService/ListBindings", { queue: "invoices" })).bindings, []);
  },
};

/** @param {Page} page */
export async function replaceDeadNode(page) {
  await command("kill", 2);
  await command("start", 3);
  await open(page, "nodes");
  await see(page, "can take no failure");
  await shoot(page, "nodes-one-down");
  await press(page, "Remove", "down");
  await confirm(page, "127.0.0.14", "Remove");
  await see(page, "Everything is in place, and the replicas agree. The cluster can take 1 more failure.");
  await until("the dead node to be gone", async () => (await call("ClusterService/GetClusterStatus", {})).nodes.length === 3);
}
