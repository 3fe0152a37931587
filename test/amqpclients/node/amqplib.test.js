import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { randomBytes, randomUUID } from "node:crypto";
import { once } from "node:events";
import { env } from "node:process";
import { describe, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import amqplib from "amqplib";

/** @import { TestContext } from "node:test" */
/** @import { Channel, ConsumeMessage, Options } from "amqplib" */

const patienceMs = 60_000;
const born = 1_700_000_000;
const binary = Buffer.from([0, 0xff, 0xfe, 1]);
const typed = {
  yes: true,
  small: -7,
  large: 2 ** 40,
  text: "café",
  binary,
  time: { "!": "timestamp", value: born },
  price: { "!": "decimal", value: { places: 2, digits: 1999 } },
  nothing: null,
  list: [1, "two"],
  table: { inner: "value" },
};

/** @param {TestContext} t */
async function newChannel(t, query = "") {
  const connection = await amqplib.connect(`amqp://guest:guest@${env.PLAITTEST_AMQP}/${query}`);
  t.after(() => connection.close());
  return connection.createConfirmChannel();
}

/** @param {Channel} channel @param {Options.AssertQueue} options */
async function newQueue(channel, options = {}) {
  return (await channel.assertQueue(`queue-${randomUUID()}`, options)).queue;
}

/** @param {string} what @param {() => boolean | Promise<boolean>} holds */
async function until(what, holds) {
  const deadline = Date.now() + patienceMs;
  while (!(await holds())) {
    assert.ok(Date.now() < deadline, `gave up waiting for ${what}`);
    await setTimeout(10);
  }
}

/**
 * Starts a consumer, and returns a function that waits for its next messages.
 * @param {Channel} channel @param {string} queue @param {Options.Consume} options
 */
async function consume(channel, queue, options = {}) {
  /** @type {ConsumeMessage[]} */
  const got = [];
  await channel.consume(queue, (message) => message && got.push(message), options);
  return async (/** @type {number} */ count) => {
    await until(`${count} messages`, () => got.length >= count);
    return got.splice(0, count);
  };
}

/** @param {ConsumeMessage[]} messages */
const texts = (messages) => messages.map((message) => message.content.toString());

describe("amqplib", { concurrency: true, timeout: 2 * patienceMs }, () => {
  test("typed headers cross between clients", async (t) => {
    const channel = await newChannel(t);
    channel.publish("typed", "", binary, { appId: "amqplib", timestamp: born, persistent: true, headers: typed });
    await channel.waitForConfirms();
    const messages = await (await consume(channel, "typed-amqplib", { noAck: true }))(2);
    assert.deepEqual(messages.map((message) => message.properties.appId), ["go", "amqplib"]);
    for (const { content, properties } of messages) {
      assert.deepEqual([content, properties.timestamp, properties.headers], [binary, born, typed]);
    }
  });

  test("bodies of any size pass through the smallest frames", async (t) => {
    const channel = await newChannel(t, "?frameMax=8192");
    const queue = await newQueue(channel);
    const bodies = [0, 1, 8184, 8185, 1 << 20].map((size) => randomBytes(size));
    bodies.forEach((body) => channel.sendToQueue(queue, body));
    await channel.waitForConfirms();
    const messages = await (await consume(channel, queue, { noAck: true }))(bodies.length);
    assert.ok(messages.every((message, i) => message.content.equals(bodies[i])));
  });

  test("prefetch holds messages back until others are acknowledged", async (t) => {
    const channel = await newChannel(t);
    const queue = await newQueue(channel);
    [..."abcde"].forEach((text) => channel.sendToQueue(queue, Buffer.from(text)));
    await channel.waitForConfirms();
    await channel.prefetch(2);
    const take = await consume(channel, queue);
    const first = await take(2);
    assert.deepEqual(await channel.checkQueue(queue), { queue, messageCount: 3, consumerCount: 1 });
    channel.ack(first[1], true);
    assert.deepEqual(texts([...first, ...(await take(2))]), [..."abcd"]);
    assert.equal((await channel.checkQueue(queue)).messageCount, 1);
  });

  test("a topic exchange routes to a server-named queue, and returns the rest", async (t) => {
    const channel = await newChannel(t);
    const { exchange } = await channel.assertExchange(`logs-${randomUUID()}`, "topic");
    const { queue } = await channel.assertQueue("", { exclusive: true });
    await channel.bindQueue(queue, exchange, "*.error");
    await channel.bindQueue(queue, exchange, "disk.#");
    const take = await consume(channel, queue, { noAck: true });
    const returned = once(channel, "return");
    for (const key of ["net.error", "disk.error", "net.info", "disk"]) {
      channel.publish(exchange, key, Buffer.from(key), { mandatory: true });
    }
    assert.deepEqual(texts(await take(3)), ["net.error", "disk.error", "disk"]);
    assert.deepEqual((await returned)[0].fields, { replyCode: 312, replyText: "NO_ROUTE", exchange, routingKey: "net.info" });
  });

  test("a full queue refuses a publish", async (t) => {
    const channel = await newChannel(t);
    const queue = await newQueue(channel, { maxLength: 1, arguments: { "x-overflow": "reject-publish" } });
    channel.sendToQueue(queue, Buffer.from("fits"));
    await channel.waitForConfirms();
    channel.sendToQueue(queue, Buffer.from("too many"));
    await assert.rejects(channel.waitForConfirms(), /nacked/);
    assert.deepEqual(await channel.purgeQueue(queue), { messageCount: 1 });
  });

  test("a consumer hears that its queue was deleted", async (t) => {
    const [channel, other] = [await newChannel(t), await newChannel(t)];
    const queue = await newQueue(channel);
    let cancelled = false;
    await channel.consume(queue, (message) => (cancelled = message === null));
    await other.deleteQueue(queue);
    await until("the cancel", () => cancelled);
    const closed = once(channel, "error");
    await assert.rejects(channel.checkQueue(queue), { code: 404 });
    assert.match((await closed)[0].message, /NOT_FOUND - no queue/);
  });

  test("a user logs in and keeps to its grants", async (t) => {
    const credentials = amqplib.credentials.amqplain("app", "app-password");
    const connection = await amqplib.connect(`amqp://${env.PLAITTEST_SECURED}`, { credentials });
    t.after(() => connection.close());
    await connection.updateSecret(Buffer.from("app-password"), "a test");
    const channel = await connection.createConfirmChannel();
    const { queue } = await channel.assertQueue("", { exclusive: true });
    channel.sendToQueue(queue, Buffer.from("mine"));
    assert.deepEqual(texts(await (await consume(channel, queue))(1)), ["mine"]);
    const closed = once(channel, "error");
    channel.publish("amq.topic", "", binary);
    assert.match((await closed)[0].message, /ACCESS_REFUSED - write access to exchange 'amq.topic'/);
  });
});
