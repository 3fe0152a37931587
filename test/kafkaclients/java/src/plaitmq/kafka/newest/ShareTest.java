package plaitmq.kafka.newest;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static plaitmq.kafka.Clients.numbered;
import static plaitmq.kafka.Clients.sortedValues;
import static plaitmq.kafka.newest.Sharing.take;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.errors.GroupIdNotFoundException;
import org.apache.kafka.common.errors.InvalidRecordStateException;
import org.junit.jupiter.api.Test;
import plaitmq.kafka.Clients;
import plaitmq.kafka.Membership;

class ShareTest {
  private static final Map<String, ?> ONE_BY_ONE = Map.of("share.acknowledgement.mode", "explicit",
      "share.acquire.mode", "record_limit", "max.poll.records", 1);

  @Test
  void membersShareOnePartition() throws Exception {
    String topic = Clients.newTopic("share", 1);
    String group = Sharing.newGroup(Map.of());
    var few = Map.of("share.acquire.mode", "record_limit", "max.poll.records", 10);
    Clients.sendValues(topic, 1, numbered("job", 200));
    try (var first = Sharing.subscribe(group, topic, few);
        var second = Sharing.subscribe(group, topic, few)) {
      second.subscribe(List.of(topic, "%RETRY%" + group));
      List<ConsumerRecord<byte[], byte[]>> all = new ArrayList<>(take(first, 1));
      all.addAll(take(second, 1));
      Clients.until("every record", () -> {
        first.poll(Clients.TURN).forEach(all::add);
        second.poll(Clients.TURN).forEach(all::add);
        return all.size() >= 200;
      });
      assertEquals(numbered("job", 200), sortedValues(all));
    }
  }

  @Test
  void recordsComeBackUntilTheyAreRejected() throws Exception {
    String topic = Clients.newTopic("share", 1);
    String group = Sharing.newGroup(Map.of());
    Clients.sendValues(topic, 1, List.of("job"));
    try (var member = Sharing.subscribe(group, topic, ONE_BY_ONE)) {
      assertEquals(Optional.empty(), answer(member, 1, AcknowledgeType.RENEW));
      assertEquals(Optional.empty(), answer(member, 1, AcknowledgeType.RELEASE));
      assertEquals(Optional.of((short) 2), take(member, 1).get(0).deliveryCount());
    }
    try (var member = Sharing.subscribe(group, topic, ONE_BY_ONE)) {
      assertEquals(Optional.empty(), answer(member, 3, AcknowledgeType.REJECT));
    }
    assertEquals(List.of("job"), deadLetters(group));
  }

  @Test
  void lateAcknowledgementIsRefused() throws Exception {
    String topic = Clients.newTopic("share", 1);
    String group = Sharing.newGroup(
        Map.of("share.record.lock.duration.ms", "1000", "share.delivery.count.limit", "1"));
    Clients.sendValues(topic, 1, List.of("job"));
    try (var slow = Sharing.subscribe(group, topic, ONE_BY_ONE)) {
      var record = take(slow, 1).get(0);
      assertEquals(List.of("job"), deadLetters(group));
      slow.acknowledge(record);
      assertInstanceOf(InvalidRecordStateException.class, commit(slow).orElseThrow());
    }
  }

  @Test
  void consumerGroupTakesNoShareConsumer() throws Exception {
    String topic = Clients.newTopic("share", 1);
    String group = Clients.unique("consumers");
    Clients.sendValues(topic, 1, List.of("job"));
    try (var consumer = Membership.CONSUMER_PROTOCOL.subscribe(group, topic);
        var sharer = Sharing.subscribe(group, topic, Map.of())) {
      Clients.take(consumer, 1);
      assertThrows(GroupIdNotFoundException.class, () -> take(sharer, 1));
    }
  }

  private static List<String> deadLetters(String group) throws Exception {
    return sortedValues(Clients.read("%DLQ%" + group, 1));
  }

  private static Optional<KafkaException> answer(KafkaShareConsumer<byte[], byte[]> member,
      int deliveries, AcknowledgeType type) throws Exception {
    var record = take(member, 1).get(0);
    assertEquals(Optional.of((short) deliveries), record.deliveryCount());
    member.acknowledge(record, type);
    return commit(member);
  }

  private static Optional<KafkaException> commit(KafkaShareConsumer<byte[], byte[]> member) {
    var outcomes = member.commitSync();
    assertEquals(1, outcomes.size());
    return outcomes.values().iterator().next();
  }
}
