package plaitmq.kafka;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.Future;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Clients of the broker that java_test.go has started, and the steps that tests share. */
public final class Clients {
  public static final String BOOTSTRAP = System.getenv("PLAITTEST_KAFKA");
  public static final String SECURED = System.getenv("PLAITTEST_SECURED");
  public static final Admin ADMIN = Admin.create(settings(Map.of()));
  /** Is long enough to give a poll work to do, and short enough to take turns. */
  public static final Duration TURN = Duration.ofMillis(50);

  private static final Duration PATIENCE = Duration.ofMinutes(1);

  private Clients() {}

  /** Adds the broker's address to a client's settings. */
  public static Map<String, Object> settings(Map<String, ?> extra) {
    Map<String, Object> all = new HashMap<>(extra);
    all.putIfAbsent("bootstrap.servers", BOOTSTRAP);
    return all;
  }

  /** Returns the settings for the second broker, which requires a login. */
  public static Map<String, Object> login(String mechanism, String user, String password) {
    String module = mechanism.equals("PLAIN") ? "plain.Plain" : "scram.Scram";
    return new HashMap<>(Map.of("bootstrap.servers", SECURED,
        "security.protocol", "SASL_PLAINTEXT", "sasl.mechanism", mechanism, "sasl.jaas.config",
        "org.apache.kafka.common.security.%sLoginModule required username=\"%s\" password=\"%s\";"
            .formatted(module, user, password)));
  }

  /** Returns a producer that has the default settings but for these. */
  public static KafkaProducer<byte[], byte[]> producer(Map<String, ?> extra) {
    var bytes = new ByteArraySerializer();
    return new KafkaProducer<>(settings(extra), bytes, bytes);
  }

  /** Returns a consumer that has the default settings but for these. */
  public static KafkaConsumer<byte[], byte[]> consumer(Map<String, ?> extra) {
    var bytes = new ByteArrayDeserializer();
    return new KafkaConsumer<>(settings(extra), bytes, bytes);
  }

  /** Returns a name that no other test has. */
  public static String unique(String prefix) {
    return prefix + "-" + UUID.randomUUID();
  }

  /** Creates a topic of its own for a test, and returns its name. */
  public static String newTopic(String prefix, int partitions) throws Exception {
    String topic = unique(prefix);
    ADMIN.createTopics(List.of(new NewTopic(topic, partitions, (short) 1))).all().get();
    return topic;
  }

  /** Sends records without waiting in between, and returns their offsets. */
  public static List<Long> send(Map<String, ?> extra, List<ProducerRecord<byte[], byte[]>> records)
      throws Exception {
    List<Future<RecordMetadata>> results = new ArrayList<>();
    try (var producer = producer(extra)) {
      records.forEach(record -> results.add(producer.send(record)));
    }
    List<Long> offsets = new ArrayList<>();
    for (var result : results) {
      offsets.add(result.get().offset());
    }
    return offsets;
  }

  /** Deals values out to a topic's partitions in turn. */
  public static void sendValues(String topic, int partitions, List<String> values)
      throws Exception {
    send(Map.of(), IntStream.range(0, values.size()).mapToObj(i ->
        new ProducerRecord<byte[], byte[]>(topic, i % partitions, null, bytes(values.get(i))))
        .toList());
  }

  /** Reads the first partition from its start, outside any group. */
  public static List<ConsumerRecord<byte[], byte[]>> read(String topic, int count)
      throws Exception {
    try (var consumer = consumer(Map.of("auto.offset.reset", "earliest"))) {
      consumer.assign(List.of(new TopicPartition(topic, 0)));
      return take(consumer, count);
    }
  }

  /** Polls until at least count records have come. */
  public static List<ConsumerRecord<byte[], byte[]>> take(
      KafkaConsumer<byte[], byte[]> consumer, int count) throws Exception {
    List<ConsumerRecord<byte[], byte[]>> records = new ArrayList<>();
    until(count + " records", () -> {
      consumer.poll(TURN).forEach(records::add);
      return records.size() >= count;
    });
    return records;
  }

  /** Waits for a condition in another thread or process. */
  public static void until(String what, Callable<Boolean> holds) throws Exception {
    long began = System.nanoTime();
    while (!holds.call()) {
      assertTrue(System.nanoTime() - began < PATIENCE.toNanos(), "gave up waiting for " + what);
      Thread.sleep(10);
    }
  }

  /** Returns values that sort in their own order. */
  public static List<String> numbered(String prefix, int count) {
    return IntStream.range(0, count).mapToObj(i -> "%s-%04d".formatted(prefix, i)).toList();
  }

  /** Returns the values of records as text. */
  public static List<String> sortedValues(List<ConsumerRecord<byte[], byte[]>> records) {
    return records.stream().map(record -> text(record.value())).sorted().toList();
  }

  /** Encodes as UTF-8. */
  public static byte[] bytes(String text) {
    return text.getBytes(UTF_8);
  }

  /** Decodes UTF-8. */
  public static String text(byte[] bytes) {
    return new String(bytes, UTF_8);
  }
}
