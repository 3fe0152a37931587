import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { randomUUID } from "node:crypto";
import { env } from "node:process";
import { describe, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { ConsumeResult, FilterExpression, Producer, PushConsumer, SimpleConsumer } from "rocketmq-client-nodejs";
import protocol from "rocketmq-client-nodejs/proto/apache/rocketmq/v2/definition_pb.js";

/** @import { MessageView, ProducerOptions, SimpleConsumerOptions } from "rocketmq-client-nodejs" */

const { Code, FilterType, TransactionResolution } = protocol;
const patienceMs = 60_000;
const longMs = 600_000; // no test outlasts it
const shortestInvisibleMs = 10_000;
// Its CRC-32 begins with a zero, which the SDKs print in different ways.
const binary = Buffer.from([0, 0xff, 0xfe, 0x10]);
const api = String(env.PLAITTEST_HTTP).split(",")[0];
const endpoints = String(env.PLAITTEST_GRPC).split(",").slice(-1)[0];
const connection = { endpoints, namespace: "", requestTimeout: patienceMs };

/**
 * Calls the native API.
 * @param {string} method @param {object} request @returns {Promise<any>}
 */
async function call(method, request) {
  const response = await globalThis.fetch(`http://${api}/plaitmq.v1.${method}`, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(request),
  });
  const answer = await response.json();
  assert.ok(response.ok, JSON.stringify(answer));
  return answer;
}

async function newTopic(queues = 1) {
  const name = `topic-${randomUUID()}`;
  await call("TopicService/CreateTopic", { name, settings: { readQueues: queues, writeQueues: queues } });
  return name;
}

async function newGroup(settings = {}) {
  const name = `group-${randomUUID()}`;
  await call("GroupService/CreateGroup", { name, settings });
  return name;
}

/** @param {string} what @param {() => boolean | Promise<boolean>} holds */
async function until(what, holds) {
  const deadline = Date.now() + patienceMs;
  while (!(await holds())) {
    assert.ok(Date.now() < deadline, `gave up waiting for ${what}`);
    await setTimeout(50);
  }
}

/** @param {string} name */
function untilSettled(name) {
  return until("no lag", async () => (await call("GroupService/GetGroup", { name })).group.lag === "0");
}

/**
 * Clients end with the process, since a push consumer's shutdown sits out its long polls.
 * @template {{startup(): Promise<void>}} Client
 * @param {Client} client
 */
async function started(client) {
  await client.startup();
  return client;
}

/** @param {string} topic @param {Partial<ProducerOptions>} options */
function newProducer(topic, options = {}) {
  return started(new Producer({ ...connection, topic, ...options }));
}

/** @param {string} consumerGroup @param {string} topic @param {Partial<SimpleConsumerOptions>} options */
function newSimple(consumerGroup, topic, options = {}) {
  const subscriptions = new Map([[topic, "*"]]);
  return started(new SimpleConsumer({ ...connection, consumerGroup, subscriptions, awaitDuration: 5000, ...options }));
}

/** @param {string} consumerGroup @param {string} topic @param {(got: MessageView) => boolean} succeeds */
function newPush(consumerGroup, topic, succeeds) {
  return started(
    new PushConsumer({
      ...connection,
      consumerGroup,
      subscriptions: new Map([[topic, "*"]]),
      messageListener: { consume: (got) => (succeeds(got) ? ConsumeResult.SUCCESS : ConsumeResult.FAILURE) },
    }),
  );
}

/** @param {SimpleConsumer} consumer @param {number} count */
async function receive(consumer, count, invisibleMs = longMs) {
  /** @type {MessageView[]} */
  const got = [];
  await until(`${count} messages`, async () => got.push(...(await consumer.receive(count - got.length, invisibleMs))) >= count);
  return got;
}

/** @param {MessageView[]} messages */
function texts(messages) {
  return messages.map((message) => message.body.toString());
}

describe("rocketmq-client-nodejs", { concurrency: true }, () => {
  for (const sslEnabled of [false, true]) {
    test(`a message arrives whole over ${sslEnabled ? "TLS" : "plaintext"}`, async () => {
      const [topic, group] = [await newTopic(4), await newGroup()];
      const producer = await newProducer(topic, { sslEnabled });
      const properties = new Map([["café", "crème"]]);
      const { messageId } = await producer.send({ topic, body: binary, tag: "paid", keys: ["a", "b"], properties });

      const consumer = await newSimple(group, topic, { sslEnabled });
      const [got] = await receive(consumer, 1);
      assert.deepEqual([got.messageId, got.topic, got.body], [messageId, topic, binary]);
      assert.deepEqual([got.tag, got.keys, got.properties.get("café")], ["paid", ["a", "b"], "crème"]);
      assert.equal(got.deliveryAttempt, 1);
      assert.ok(!got.corrupted);
      await consumer.ack(got);
      await untilSettled(group);
      await Promise.all([producer.shutdown(), consumer.shutdown()]);
    });
  }

  test("a user does what it is granted", { skip: !env.PLAITTEST_SECURED_GRPC }, async () => {
    /** @param {string} accessSecret */
    const secured = (accessSecret) => ({
      endpoints: String(env.PLAITTEST_SECURED_GRPC),
      sessionCredentials: { accessKey: "app", accessSecret },
    });
    const [topic, app] = ["app-node", secured(String(env.PLAITTEST_PASSWORD))];
    const [producer, consumer] = [await newProducer(topic, app), await newSimple(topic, topic, app)];
    await producer.send({ topic, body: Buffer.from("signed") });
    const got = await receive(consumer, 1);
    assert.deepEqual(texts(got), ["signed"]);
    await consumer.ack(got[0]);
    await assert.rejects(producer.send({ topic: "private", body: binary }), /user "app" may not/);

    const stranger = await started(new Producer({ ...connection, ...secured("a wrong password") }));
    await assert.rejects(stranger.send({ topic, body: binary }), /wrong user or password/);
  });

  test("filters", async () => {
    const topic = await newTopic();
    const producer = await newProducer(topic);
    for (const [price, tag] of ["red", "green", "blue"].entries()) {
      await producer.send({ topic, body: Buffer.from(tag), tag, properties: new Map([["price", `${price}`]]) });
    }
    const twoOf = async (/** @type {FilterExpression} */ wanted) =>
      texts(await receive(await newSimple(await newGroup(), topic, { subscriptions: new Map([[topic, wanted]]) }), 2));
    assert.deepEqual(await twoOf(new FilterExpression("red || blue")), ["red", "blue"]);
    assert.deepEqual(await twoOf(new FilterExpression("price > 0", FilterType.SQL)), ["green", "blue"]);
  });

  test("only a renewed message stays invisible", async () => {
    const [topic, group] = [await newTopic(), await newGroup()];
    const producer = await newProducer(topic);
    await producer.send({ topic, body: Buffer.from("renewed") });
    await producer.send({ topic, body: Buffer.from("forgotten") });
    const consumer = await newSimple(group, topic);
    const [renewed, forgotten] = await receive(consumer, 2, shortestInvisibleMs);
    await consumer.changeInvisibleDuration(renewed, longMs);

    const [again] = await receive(consumer, 1);
    assert.deepEqual([again.messageId, again.deliveryAttempt], [forgotten.messageId, 2]);
    await assert.rejects(consumer.ack(forgotten), { code: Code.INVALID_RECEIPT_HANDLE });
    await consumer.ack(renewed);
    await consumer.ack(again);
    await untilSettled(group);
  });

  test("a delayed message comes when due, unless recalled", async () => {
    const topic = await newTopic();
    const [producer, consumer] = [await newProducer(topic), await newSimple(await newGroup(), topic)];
    const due = new Date(Date.now() + 2000);
    const regretted = await producer.send({ topic, body: Buffer.from("regretted"), delay: longMs });
    await producer.send({ topic, body: Buffer.from("kept"), deliveryTimestamp: due });
    assert.equal((await producer.recallMessage(topic, regretted.recallHandle)).messageId, regretted.messageId);

    const [got] = await receive(consumer, 1);
    assert.ok(new Date() >= due);
    assert.deepEqual([got.body.toString(), got.deliveryTimestamp], ["kept", due]);
    assert.deepEqual((await call("TimerService/ListTimers", { topic })).timers, []);
  });

  test("transactions end by the producer or by a check", async () => {
    const topic = await newTopic();
    const verdicts = new Map([["found", TransactionResolution.COMMIT], ["missing", TransactionResolution.ROLLBACK]]);
    const unknown = TransactionResolution.TRANSACTION_RESOLUTION_UNSPECIFIED;
    const producer = await newProducer(topic, { checker: { check: async (half) => verdicts.get(`${half.body}`) ?? unknown } });
    const begin = async (/** @type {string} */ body) => {
      const transaction = producer.beginTransaction();
      await producer.send({ topic, body: Buffer.from(body) }, transaction);
      return transaction;
    };
    await (await begin("rolled back")).rollback();
    await begin("missing");
    await (await begin("committed")).commit();
    await begin("found");
    const pending = () => call("TransactionService/ListTransactions", { filter: { topic } });
    await until("every verdict", async () => (await pending()).total === "0");

    await producer.send({ topic, body: Buffer.from("last") });
    const got = await receive(await newSimple(await newGroup(), topic), 3);
    assert.deepEqual(texts(got).sort(), ["committed", "found", "last"]);
  });

  for (const fifo of [false, true]) {
    test(`${fifo ? "a FIFO" : "an unordered"} push consumer retries and then gives up`, async () => {
      const [topic, group] = [await newTopic(), await newGroup({ fifo, retryMax: 1, retryDelays: "1s" })];
      const producer = await newProducer(topic);
      const messageGroup = fifo ? "key" : undefined;
      const poison = await producer.send({ topic, body: Buffer.from("poison"), messageGroup });
      await producer.send({ topic, body: Buffer.from("good"), messageGroup });
      /** @type {MessageView[]} */
      const tried = [];
      await newPush(group, topic, (got) => {
        tried.push(got);
        return `${got.body}` === "good";
      });

      await until("three tries", () => tried.length >= 3);
      await untilSettled(group);
      assert.deepEqual(fifo ? texts(tried) : texts(tried).sort().reverse(), ["poison", "poison", "good"]);
      const { samples } = await call("DeadLetterService/ListDeadLetters", { filter: { group }, maxSamples: 10 });
      assert.deepEqual([samples.length, samples[0].message.id], [1, poison.messageId]);
    });
  }

  test("a failing key holds up no other", async () => {
    // This SDK takes a back-off's seconds for milliseconds, and so runs through many tries.
    const [topic, group] = [await newTopic(), await newGroup({ fifo: true, retryMax: 1_000_000, retryDelays: "1s" })];
    const steps = ["0", "1", "2"];
    /** @type {Record<string, string[]>} */
    const done = { failing: [], a: [], b: [] };
    const producer = await newProducer(topic);
    for (const step of steps) {
      for (const messageGroup of Object.keys(done)) {
        await producer.send({ topic, body: Buffer.from(step), messageGroup });
      }
    }
    const failures = new Set();
    await newPush(group, topic, (got) => {
      if (got.messageGroup === "failing" && (failures.size === 0 || done.a.length + done.b.length < 2 * steps.length)) {
        failures.add(`${got.body}`);
        return false;
      }
      done[`${got.messageGroup}`].push(`${got.body}`);
      return true;
    });

    await until("the failing key to finish", () => done.failing.length >= steps.length);
    assert.deepEqual(done, { failing: steps, a: steps, b: steps });
    assert.deepEqual([...failures], ["0"]);
    await untilSettled(group);
  });
});
