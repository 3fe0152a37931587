package plaitmq.kafka.newest;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static plaitmq.kafka.Clients.ADMIN;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.junit.jupiter.api.Test;
import plaitmq.kafka.Clients;
import plaitmq.kafka.Membership;

/** Needs three nodes, of which it has one killed. */
class ThroughFailover {
  private static final int PARTITIONS = 6;
  private static final int ROUND = 10 * PARTITIONS;

  private final String topic = Clients.unique("failover");
  private final List<Future<RecordMetadata>> sent = new ArrayList<>();

  @Test
  void eachRecordArrivesOnceAndInOrder() throws Exception {
    ADMIN.createTopics(List.of(new NewTopic(topic, PARTITIONS, (short) 3))).all().get();
    try (var producer = Clients.producer(Map.of());
        var classic = Membership.EAGER.subscribe("classic", topic);
        var modern = Membership.CONSUMER_PROTOCOL.subscribe("modern", topic);
        var sharer = Sharing.subscribe(Sharing.newGroup(Map.of()), topic, Map.of())) {
      final Set<String> shared = new HashSet<>();
      final Runnable share = () ->
          sharer.poll(Duration.ZERO).forEach(record -> shared.add(Clients.text(record.value())));
      final Callable<Boolean> sharedAll = () -> {
        share.run();
        return shared.size() == sent.size();
      };
      List<Reader> readers = List.of(new Reader(classic), new Reader(modern));
      sendRound(producer);
      for (Reader reader : readers) {
        reader.catchUp(sent.size());
      }
      Clients.until("the share group to catch up", sharedAll);

      // A coordinator leads a shard, and every shard has some of the partitions.
      var victim =
          ADMIN.describeConsumerGroups(List.of("classic")).all().get().get("classic").coordinator();
      var killed = new FutureTask<>(new BufferedReader(new InputStreamReader(System.in, UTF_8))
          ::readLine);
      new Thread(killed).start();
      System.out.println("kill " + victim.host() + ":" + victim.port());
      Clients.until("the node to die", () -> {
        sendRound(producer);
        readers.forEach(Reader::poll);
        share.run();
        return killed.isDone();
      });
      assertEquals("done", killed.get());
      sendRound(producer);

      for (Reader reader : readers) {
        reader.catchUp(sent.size());
        reader.expectInOrder(sent.size());
      }
      Clients.until("the share group to have every record", sharedAll);
      for (int i = 0; i < sent.size(); i++) {
        assertEquals(i / PARTITIONS, sent.get(i).get().offset());
      }
    }
  }

  private void sendRound(KafkaProducer<byte[], byte[]> producer) {
    for (int i = 0; i < ROUND; i++) {
      byte[] value = Clients.bytes(Integer.toString(sent.size()));
      sent.add(producer.send(new ProducerRecord<>(topic, i % PARTITIONS, null, value)));
    }
  }

  private static final class Reader {
    private final KafkaConsumer<byte[], byte[]> member;
    private final List<ConsumerRecord<byte[], byte[]>> read = new ArrayList<>();

    Reader(KafkaConsumer<byte[], byte[]> member) {
      this.member = member;
    }

    void poll() {
      member.poll(Duration.ZERO).forEach(read::add);
    }

    void catchUp(int total) throws Exception {
      read.addAll(Clients.take(member, total - read.size()));
      member.commitSync();
    }

    void expectInOrder(int total) {
      for (int partition : IntStream.range(0, PARTITIONS).toArray()) {
        assertEquals(
            IntStream.iterate(partition, i -> i < total, i -> i + PARTITIONS).boxed().toList(),
            read.stream().filter(record -> record.partition() == partition)
                .map(record -> Integer.valueOf(Clients.text(record.value()))).toList());
      }
    }
  }
}
