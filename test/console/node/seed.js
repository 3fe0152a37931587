// A shop on a bad day.

import { Buffer } from "node:buffer";
import { setTimeout } from "node:timers/promises";
import kafkajs from "kafkajs";
import { admin, call, kafkaAddresses, until } from "./rig.js";

export const markup = `<img src=x onerror="document.title='injected'">`;
export const oddName = `${markup}&name=#?/%\u202e'`;
export const longName = "a-topic-with-a-long-name.".repeat(9);
export const reader = { user: "billing-service", password: "the password of billing" };

/** @param {unknown} body */
const encode = (body) => Buffer.from(typeof body === "string" ? body : JSON.stringify(body)).toString("base64");

/** @param {number} n */
const order = (n) => ({ keys: [`order-${n}`], tag: n % 3 ? "paid" : "created", headers: { amount: String(n * 3) }, body: encode({ order: n, amount: n * 3, currency: "EUR", items: [{ sku: `A-${n % 7}`, count: 2 }] }) });

/** @param {number} from @param {number} count */
const orders = (from, count) => Array.from({ length: count }, (_, i) => ({ ...order(from + i), queue: i % 4 }));

/** @param {string} topic @param {object[]} messages */
export const send = (topic, messages) => call("MessageService/Send", { topic, messages });

/** @param {string} group @param {string} topic @param {number} count @param {(key: string) => boolean} rejects */
async function consume(group, topic, count, rejects = () => false) {
  await until(`${group} to get ${count} messages`, async () => {
    const { deliveries } = await call("LeaseService/Receive", { topic, group, member: `${group}-1`, maxMessages: count, wait: "1s" });
    const changes = deliveries.map((/** @type {any} */ { receipt, message }) => ({ receipt, [rejects(message.keys[0]) ? "reject" : "ack"]: true }));
    if (changes.length > 0) await call("LeaseService/ChangeLeases", { topic, group, changes });
    return (count -= changes.length) === 0;
  });
}

/** @param {string} group @param {string} topic */
const subscribe = (group, topic) => call("MessageService/Begin", { topic, group, from: { first: true } });

async function seedOrders() {
  await send("orders", orders(1, 120));
  const { receipts } = await send("orders", [{ ...order(123), producerGroup: "checkout" }]);
  await call("TransactionService/Decide", { transactionId: receipts[0].transactionId, producerGroup: "checkout", commit: true });
  await Promise.all([consume("billing", "orders", 121), consume("shipping", "orders", 121, (key) => key.endsWith("3")), subscribe("analytics", "orders")]);
  await send("order-timeouts", [123, 124, 125, 126].map((n) => ({ ...order(n), delay: `${n * 15}s` })));
  await send("payments", [...orders(100, 40), ...[201, 202, 203].map((n) => ({ ...order(n), producerGroup: "checkout" }))]);
  await Promise.all([consume("ledger", "payments", 40), subscribe("fraud-check", "payments")]);
  await call("GroupService/PauseGroup", { name: "fraud-check", reason: "the model is being replaced", duration: "7200s" });
}

async function seedOddities() {
  await Promise.all([call("TopicService/CreateTopic", { name: longName }), call("AmqpService/DeclareQueue", { name: oddName })]);
  await send("oddities", [
    { keys: ["binary"], body: Buffer.from([0, 0xff, 0xfe, 1, ...Buffer.from("<b>".repeat(20))]).toString("base64") },
    { keys: ["exact"], body: encode('{"id":12345678901234567891,"note":"a, b: {c}"}') },
    { keys: ["large"], body: encode("é".repeat(100_000)) },
    { keys: ["javascript:alert(1)"], tag: "<script>", headers: { [markup]: markup }, body: encode(`${markup}\u202eevil`) },
  ]);
  await consume(oddName, "oddities", 4, () => true);
  await subscribe(oddName, longName);
}

async function seedAmqp() {
  await call("AmqpService/DeclareExchange", { name: "events", type: "topic" });
  for (const [name, key] of [["mail", "order.#"], ["invoices", "order.paid"]]) {
    await call("AmqpService/DeclareQueue", { name, argumentsJson: '{"x-max-length": 100000}' });
    await call("AmqpService/DeclareBinding", { binding: { source: "events", destination: name, key } });
    await send((await call("AmqpService/GetQueue", { name })).topic, [order(1), order(2), order(3)]);
  }
}

async function seedKafka() {
  await call("TopicService/CreateTopic", { name: "stock" });
  await subscribe("warehouse", "stock");
  const sasl = /** @type {const} */ ({ mechanism: "plain", username: admin.user, password: admin.password });
  const kafka = new kafkajs.Kafka({ brokers: kafkaAddresses.slice(0, 1), sasl, connectionTimeout: 30_000, logLevel: kafkajs.logLevel.NOTHING });
  const producer = kafka.producer({ transactionalId: "stock-sync", transactionTimeout: 600_000, createPartitioner: kafkajs.Partitioners.DefaultPartitioner });
  await producer.connect();
  await (await producer.transaction()).send({ topic: "stock", messages: [{ key: "A-1", value: "17" }] });
  await producer.disconnect();
}

async function seedUsers() {
  const grants = [{ actions: ["read"], kind: "topic", name: "orders" }, { actions: ["read"], kind: "group", name: "billing" }];
  await call("UserService/CreateUser", { name: reader.user, password: reader.password, grants });
  await call("UserService/CreateUser", { name: "prometheus", grants: [{ actions: ["read"], kind: "cluster" }] });
  await call("UserService/CreateToken", { user: reader.user, note: markup, life: "86400s" });
}

export const seed = () => Promise.all([seedOrders(), seedOddities(), seedAmqp(), seedKafka(), seedUsers()]);

/** Sends and reads logs until it is stopped. @param {AbortSignal} stop */
export async function flood(stop) {
  const line = { body: encode("GET /cart 200 ".repeat(60)) };
  for (let round = 0; !stop.aborted; round++, await setTimeout(250)) {
    const { receipts } = await send("access-logs", Array(Math.round(40 + 25 * Math.sin(round / 9))).fill(line));
    await call("MessageService/Read", { topic: "access-logs", positions: [{ queue: receipts[0].queue, offset: receipts[0].offset }], maxMessages: 30 });
  }
}
