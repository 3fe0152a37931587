import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { randomUUID } from "node:crypto";
import { env } from "node:process";
import { after, before, describe, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import kafkajs from "kafkajs";

/** @import { TestContext } from "node:test" */
/** @import { KafkaMessage, Message, ProducerConfig, ProducerRecord, SASLOptions } from "kafkajs" */

const { CompressionTypes, ConfigResourceTypes, Kafka, Partitioners, logLevel } = kafkajs;
const patienceMs = 60_000;
const born = Date.now() - 3_600_000;
const binary = Buffer.from([0, 0xff, 0xfe, 1]);
const kafka = new Kafka({
  brokers: String(env.PLAITTEST_KAFKA).split(","),
  connectionTimeout: patienceMs,
  logLevel: logLevel.WARN,
});
const admin = kafka.admin();

/** @param {string} prefix */
async function newTopic(prefix, numPartitions = 1) {
  const topic = `${prefix}-${randomUUID()}`;
  assert.ok(await admin.createTopics({ topics: [{ topic, numPartitions }] }));
  return topic;
}

/** @param {string} what @param {() => boolean | Promise<boolean>} holds */
async function until(what, holds) {
  const deadline = Date.now() + patienceMs;
  while (!(await holds())) {
    assert.ok(Date.now() < deadline, `gave up waiting for ${what}`);
    await setTimeout(10);
  }
}

/** @param {TestContext} t @param {ProducerConfig} config */
async function newProducer(t, config = {}) {
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner, ...config });
  t.after(() => producer.disconnect());
  await producer.connect();
  return producer;
}

/**
 * Deals eight values out to a topic's partitions, and returns them in sorted order.
 * @param {TestContext} t @param {string} topic @param {number} partitions @param {string} prefix
 */
async function sendEight(t, topic, partitions, prefix) {
  const values = Array.from({ length: 8 }, (_, i) => `${prefix}-${i}`);
  const messages = values.map((value, i) => ({ value, partition: i % partitions }));
  await (await newProducer(t)).send({ topic, messages });
  return values;
}

/** @param {KafkaMessage[]} messages */
const sortedValues = (messages) => messages.map(({ value }) => String(value)).sort();

/** @param {TestContext} t @param {string} topic */
async function join(t, topic, groupId = topic, client = kafka) {
  // A consumer sits out its fetch before it rejoins or stops, by default for 5 s.
  const consumer = client.consumer({ groupId, maxWaitTimeInMs: 200 });
  t.after(() => consumer.disconnect());
  const member = {
    consumer,
    share: 0,
    /** @type {KafkaMessage[]} */
    messages: [],
    /** @param {number} count */
    async take(count) {
      await until(`${count} messages`, () => this.messages.length >= count);
      return this.messages.splice(0);
    },
  };
  consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => {
    member.share = payload.memberAssignment[topic]?.length ?? 0;
  });
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  await consumer.run({ eachMessage: async ({ message }) => void member.messages.push(message) });
  return member;
}

/** @param {string} topic @param {string} offset */
async function awaitCommits(topic, offset) {
  await until(`commits of ${offset}`, async () => {
    const [{ partitions }] = await admin.fetchOffsets({ groupId: topic, topics: [topic] });
    return partitions.every((partition) => partition.offset === offset);
  });
}

/** @type {Message[]} */
const awkward = [
  { key: binary, value: binary, timestamp: `${born}`, headers: { twice: [binary, Buffer.from("é")] } },
  { key: Buffer.from("null value"), value: null, timestamp: `${born - 5}`, headers: {} },
  { key: null, value: Buffer.from("null key ".repeat(100)), timestamp: `${born + 5}`, headers: {} },
];

/** @type {Record<string, [Partial<ProducerRecord>, ProducerConfig?]>} */
const ways = {
  "codec-none": [{}],
  "codec-gzip": [{ compression: CompressionTypes.GZIP }], // the only one that is built in
  "acks-0": [{ acks: 0 }],
  "acks-1": [{ acks: 1 }],
  "acks-all": [{ acks: -1 }],
  idempotent: [{}, { idempotent: true }],
};

describe("KafkaJS", { concurrency: true }, () => {
  before(() => admin.connect());
  after(() => admin.disconnect());

  for (const [name, [options, config]] of Object.entries(ways)) {
    test(`records return intact with ${name}`, async (t) => {
      const topic = await newTopic(name);
      const producer = await newProducer(t, config);
      await producer.send({ ...options, topic, messages: awkward });
      await producer.send({ ...options, topic, messages: awkward });
      const read = await (await join(t, topic)).take(2 * awkward.length);
      assert.deepEqual(
        read.map(({ key, value, timestamp, headers, offset }) => ({ key, value, timestamp, headers, offset })),
        [...awkward, ...awkward].map((message, i) => ({ ...message, offset: `${i}` })),
      );
    });
  }

  test("a group resumes from its commit", async (t) => {
    const topic = await newTopic("resume", 2);
    for (const end of ["4", "8"]) {
      const sent = await sendEight(t, topic, 2, `until-${end}`);
      const member = await join(t, topic);
      assert.deepEqual(sortedValues(await member.take(8)), sent);
      await awaitCommits(topic, end);
      await member.consumer.disconnect();
    }
  });

  test("a second member takes half", async (t) => {
    const topic = await newTopic("share", 4);
    const first = await join(t, topic);
    await until("all four partitions", () => first.share === 4);
    const second = await join(t, topic);
    await until("two partitions each", () => first.share === 2 && second.share === 2);
    const sent = await sendEight(t, topic, 4, "shared");
    assert.deepEqual(sortedValues([...(await first.take(4)), ...(await second.take(4))]), sent);
  });

  test("a group is moved to a time inside a batch", async (t) => {
    const topic = `created-by-send-${randomUUID()}`;
    const messages = Array.from({ length: 10 }, (_, i) => ({ value: `${i}`, timestamp: `${born + 10 * i}` }));
    await (await newProducer(t)).send({ topic, messages, compression: CompressionTypes.GZIP });
    const partitions = await admin.fetchTopicOffsetsByTimestamp(topic, born + 55);
    assert.deepEqual(partitions, [{ partition: 0, offset: "6" }]);
    const member = await join(t, topic);
    await member.take(10);
    member.consumer.seek({ topic, ...partitions[0] });
    assert.deepEqual(sortedValues(await member.take(4)), ["6", "7", "8", "9"]);
  });

  test("a topic is created, described and deleted", async () => {
    const topic = await newTopic("admin", 3);
    assert.equal(await admin.createTopics({ topics: [{ topic }] }), false);
    assert.equal((await admin.fetchTopicMetadata({ topics: [topic] })).topics[0].partitions.length, 3);
    const { resources } = await admin.describeConfigs({
      includeSynonyms: false,
      resources: [{ type: ConfigResourceTypes.TOPIC, name: topic, configNames: ["cleanup.policy"] }],
    });
    assert.deepEqual(resources[0].configEntries.map(({ configValue }) => configValue), ["delete"]);
    await admin.deleteTopics({ topics: [topic] });
    assert.ok(!(await admin.listTopics()).includes(topic));
  });

  test("a too large record is refused", async (t) => {
    const record = { topic: await newTopic("large"), messages: [{ value: Buffer.alloc(5 << 20) }] };
    await assert.rejects((await newProducer(t)).send(record), { type: "MESSAGE_TOO_LARGE" });
  });

  test("only committed transactions are read", async (t) => {
    const topic = await newTopic("transactions");
    const producer = await newProducer(t, { transactionalId: topic, idempotent: true, maxInFlightRequests: 1 });
    for (const value of ["aborted", "committed"]) {
      const transaction = await producer.transaction();
      await transaction.send({ topic, messages: [{ value }] });
      await transaction.sendOffsets({ consumerGroupId: value, topics: [{ topic, partitions: [{ partition: 0, offset: "1" }] }] });
      await (value === "aborted" ? transaction.abort() : transaction.commit());
      const [{ partitions }] = await admin.fetchOffsets({ groupId: value, topics: [topic] });
      assert.equal(partitions[0].offset, value === "aborted" ? "-1" : "1");
    }
    assert.deepEqual(sortedValues(await (await join(t, topic)).take(1)), ["committed"]);
  });

  for (const mechanism of /** @type {const} */ (["plain", "scram-sha-256", "scram-sha-512"])) {
    test(`a user logs in with ${mechanism}, and keeps to its grants`, async (t) => {
      const sasl = /** @type {SASLOptions} */ ({ mechanism, username: "app", password: "app-password" });
      const brokers = [String(env.PLAITTEST_SECURED)];
      const secured = new Kafka({ brokers, sasl, connectionTimeout: patienceMs, logLevel: logLevel.NOTHING });
      const producer = secured.producer({ createPartitioner: Partitioners.DefaultPartitioner });
      t.after(() => producer.disconnect());
      await producer.connect();
      const [topic, messages] = [`app-${mechanism}`, [{ value: "mine" }]];
      await producer.send({ topic, messages });
      assert.deepEqual(sortedValues(await (await join(t, topic, topic, secured)).take(1)), ["mine"]);
      await assert.rejects(producer.send({ topic: "hidden", messages }), /Topic authorization failed/);
    });
  }
});
