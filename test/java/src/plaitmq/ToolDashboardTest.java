package plaitmq;

import static java.util.Collections.nCopies;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static plaitmq.Texts.body;

import java.util.List;
import java.util.Set;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.tools.admin.api.TrackType;
import org.junit.jupiter.api.Test;

/** Makes the calls that the RocketMQ dashboard's pages make to the admin library. */
class ToolDashboardTest extends ToolTest {
  private String topic;
  private List<SendResult> sent;
  private Member member;

  @Test
  void everyPage() throws Exception {
    topic = newTopic(2);
    var producer = producer();
    member = member(topic);
    sent = fill(producer, topic, 1);
    Wait.until("the deliveries", () -> member.delivered.size() == sent.size());
    var client = clientOf(producer);
    assertTrue(client.getMQClientAPIImpl().getSystemTopicList(30_000).getTopicList()
        .containsAll(Set.of("DefaultCluster", "plaitmq-0", "RMQ_SYS_TRACE_TOPIC")));
    Wait.until("the producer's heartbeat", () -> {
      client.sendHeartbeatToAllBrokerWithLock();
      return admin.getAllProducerInfo(brokers.get(0)).getData()
          .containsKey(producer.getProducerGroup());
    });

    clusterAndCharts();
    topics();
    consumers();
    messages();
    resetAndDelete();
  }

  private void clusterAndCharts() throws Exception {
    long in = 0;
    long out = 0;
    for (String broker : brokers) {
      var status = admin.fetchBrokerRuntimeStats(broker).getTable();
      assertTrue(Double.parseDouble(status.get("getTotalTps")) >= 0);
      assertEquals("plaitmq-" + brokers.indexOf(broker),
          admin.getBrokerConfig(broker).getProperty("brokerName"));
      in += admin.viewBrokerStatsData(broker, "TOPIC_PUT_NUMS", topic).getStatsDay().getSum();
      out += admin.viewBrokerStatsData(broker, "GROUP_GET_NUMS", topic + "@" + group)
          .getStatsDay().getSum();
    }
    assertEquals(nCopies(2, (long) sent.size()), List.of(in, out));
  }

  private void topics() throws Exception {
    assertTrue(admin.fetchAllTopicList().getTopicList().contains(topic));
    assertEquals(brokers.size(), admin.examineTopicRouteInfo(topic).getBrokerDatas().size());
    for (String broker : brokers) {
      var config = admin.getAllTopicConfig(broker, 30_000).getTopicConfigTable().get(topic);
      config.setOrder(true);
      admin.createAndUpdateTopicConfig(broker, config);
      assertEquals(config.encode(), admin.examineTopicConfig(broker, topic).encode());
      assertTrue(admin.examineTopicConfig(broker, topic).isOrder());
    }
    assertEquals(nCopies(sent.size(), 1L), admin.examineTopicStats(topic).getOffsetTable()
        .values().stream().map(offsets -> offsets.getMaxOffset()).toList());
    assertEquals(Set.of(group), admin.queryTopicConsumeByWho(topic).getGroupList());
  }

  @SuppressWarnings("deprecation") // a member saves its positions only 10 s after its start
  private void consumers() throws Exception {
    for (String broker : brokers) {
      var config = admin.getAllSubscriptionGroup(broker, 30_000).getSubscriptionGroupTable()
          .get(group);
      config.setRetryMaxTimes(5);
      admin.createAndUpdateSubscriptionGroupConfig(broker, config);
      assertEquals(config, admin.examineSubscriptionGroupConfig(broker, group));
    }
    Wait.until("the positions to be stored", () -> {
      member.consumer.getDefaultMQPushConsumerImpl().persistConsumerOffset();
      return positions(group, topic).equals(nCopies(sent.size(), 1L));
    });
    var connections = admin.examineConsumerConnectionInfo(group).getConnectionSet();
    assertEquals(1, connections.size());
    var info = admin.getConsumerRunningInfo(group, connections.iterator().next().getClientId(),
        false);
    assertEquals(sent.size(),
        info.getMqTable().keySet().stream().filter(q -> q.getTopic().equals(topic)).count());
  }

  private void messages() throws Exception {
    SendResult last = sent.get(sent.size() - 1);
    MessageExt found = admin.viewMessage(topic, last.getMsgId());
    assertEquals(last.getMsgId(), admin.queryMessage(topic, found.getKeys(), 64, 0, Long.MAX_VALUE)
        .getMessageList().get(0).getMsgId());
    assertEquals(List.of(TrackType.CONSUMED),
        admin.messageTrackDetail(found).stream().map(track -> track.getTrackType()).toList());

    member.accepts = message -> false;
    assertEquals("CR_LATER", admin.consumeMessageDirectly(group, member.consumer.buildMQClientId(),
        topic, last.getMsgId()).getConsumeResult().name());
    assertEquals(body(found), member.bodies().get(sent.size()));
  }

  private void resetAndDelete() throws Exception {
    member.stop();
    assertEquals(nCopies(sent.size(), 0L),
        List.copyOf(admin.resetOffsetByTimestamp(topic, group, 0, true).values()));
    assertEquals(sent.size(), admin.examineConsumeStats(group).computeTotalDiff());
    for (String broker : brokers) {
      admin.deleteSubscriptionGroup(broker, group, true);
      for (String name : List.of("%RETRY%" + group, "%DLQ%" + group, topic)) {
        admin.deleteTopicInBroker(Set.of(broker), name);
      }
    }
    assertNull(admin.examineSubscriptionGroupConfig(brokers.get(0), group));
    assertFalse(admin.fetchAllTopicList().getTopicList().contains(topic));
  }
}
