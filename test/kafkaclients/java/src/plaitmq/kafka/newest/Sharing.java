package plaitmq.kafka.newest;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import plaitmq.kafka.Clients;

/** The steps that tests of share groups have in common. */
final class Sharing {
  private Sharing() {}

  /** Returns the name of a new group that reads from the start, and has these settings. */
  static String newGroup(Map<String, String> settings) throws Exception {
    String group = Clients.unique("share");
    Map<String, String> all = new HashMap<>(settings);
    all.put("share.auto.offset.reset", "earliest");
    List<AlterConfigOp> edits = new ArrayList<>();
    all.forEach((name, value) ->
        edits.add(new AlterConfigOp(new ConfigEntry(name, value), AlterConfigOp.OpType.SET)));
    var resource = new ConfigResource(ConfigResource.Type.GROUP, group);
    Clients.ADMIN.incrementalAlterConfigs(Map.of(resource, edits)).all().get();
    return group;
  }

  static KafkaShareConsumer<byte[], byte[]> subscribe(
      String group, String topic, Map<String, ?> extra) {
    var settings = Clients.settings(extra);
    settings.put("group.id", group);
    var bytes = new ByteArrayDeserializer();
    var member = new KafkaShareConsumer<>(settings, bytes, bytes);
    member.subscribe(List.of(topic));
    return member;
  }

  /** Polls until at least count records have come. */
  static List<ConsumerRecord<byte[], byte[]>> take(
      KafkaShareConsumer<byte[], byte[]> member, int count) throws Exception {
    List<ConsumerRecord<byte[], byte[]>> records = new ArrayList<>();
    Clients.until(count + " records", () -> {
      member.poll(Clients.TURN).forEach(records::add);
      return records.size() >= count;
    });
    return records;
  }
}
