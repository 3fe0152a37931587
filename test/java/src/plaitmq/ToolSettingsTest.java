package plaitmq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.Assumptions.assumeTrue;
import static plaitmq.Mqadmin.attempt;
import static plaitmq.Mqadmin.mqadmin;
import static plaitmq.Texts.assertMatches;
import static plaitmq.Texts.unique;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class ToolSettingsTest extends ToolTest {
  @TempDir Path directory;

  @Test
  void keyValueSettings() throws Exception {
    String namespace = unique("namespace");
    mqadmin("updateKvConfig -s %s -k a -v 订单", namespace);
    mqadmin("updateKvConfig -s %s -k b -v 2", namespace);
    mqadmin("deleteKvConfig -s %s -k b", namespace);
    assertEquals(Map.of("a", "订单"), admin.getKVListByNamespace(namespace).getTable());
  }

  @Test
  void orderSettingsAreKeptAndLeaveTheRouteAlone() throws Exception {
    String topic = unique("ordered");
    mqadmin("updateTopic -c DefaultCluster -t %s -r 2 -w 2 -o true", topic);
    assertMatches("plaitmq-0:2", admin.getKVConfig("ORDER_TOPIC_CONFIG", topic));
    assertTrue(admin.examineTopicConfig(brokers.get(0), topic).isOrder());
    mqadmin("updateOrderConf -t %s -m put -v plaitmq-0:9", topic);
    assertMatches("\\[plaitmq-0:9]", mqadmin("updateOrderConf -t %s -m get", topic));
    assertNull(admin.examineTopicRouteInfo(topic).getOrderTopicConf());
    assertEquals(2 * brokers.size(), producer().fetchPublishMessageQueues(topic).size());
    mqadmin("updateOrderConf -t %s -m delete", topic);
    assertMatches("CODE: 22", attempt("updateOrderConf -t %s -m get", topic));
  }

  @Test
  void listsAreImported() throws Exception {
    assumeTrue(V5);
    String topic = unique("listed");
    Path file = Files.writeString(directory.resolve("list.json"), """
        [{"topicName": "%s", "readQueueNums": 3, "writeQueueNums": 2, "perm": 4,
          "attributes": {"+message.type": "FIFO"}}, {"topicName": "%1$s-b"}]""".formatted(topic));
    mqadmin("updateTopicList -c DefaultCluster -f %s", file);
    assertMatches("readQueueNums=3, writeQueueNums=2, perm=R--.*message.type=FIFO",
        admin.examineTopicConfig(brokers.get(0), topic).toString());
    assertEquals(16, admin.examineTopicConfig(brokers.get(0), topic + "-b").getReadQueueNums());

    Files.writeString(file, """
        [{"groupName": "%s", "retryMaxTimes": 3, "groupRetryPolicy":
          {"type": "CUSTOMIZED", "customizedRetryPolicy": {"next": [250, 750]}}}]"""
        .formatted(group));
    mqadmin("updateSubGroupList -c DefaultCluster -f %s", file);
    assertMatches("(?s)retryMaxTimes += +3$.*250, 750", mqadmin("getConsumerConfig -g %s", group));
  }

  @Test
  void settingsAreShownAndExported() throws Exception {
    final String topic = newTopic(1);
    mqadmin("updateSubGroup -c DefaultCluster -g %s", group);
    String settings = mqadmin("getBrokerConfig -c DefaultCluster");
    assertMatches("^maxMessageSize += +4194304$", settings);
    assertMatches("^messageDelayLevel += +1s 5s .* 30m 1h 2h$", settings);
    assertMatches("^orderMessageEnable += +false$", mqadmin("getNamesrvConfig"));
    assertMatches("^DefaultCluster$", mqadmin("topicClusterList -t %s", topic));
    assertMatches("CODE: 3 ",
        attempt("updateBrokerConfig -b %s -k traceOn -v false", brokers.get(0)));

    for (String command : new String[] {"exportMetadata", "exportConfigs", "exportMetrics"}) {
      assertMatches("success", mqadmin("%s -c DefaultCluster -f %s", command, directory));
    }
    String metadata = Files.readString(directory.resolve("metadata.json"));
    assertMatches("\"topicName\": ?\"" + topic + "\"", metadata);
    assertMatches("\"groupName\": ?\"" + group + "\"", metadata);
    assertFalse(metadata.contains("%RETRY%"));
    assertMatches("SYNC_FLUSH", Files.readString(directory.resolve("configs.json")));
    assertMatches("plaitmq-0", Files.readString(directory.resolve("metrics.json")));
  }
}
