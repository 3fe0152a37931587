package plaitmq;

import static java.util.Collections.nCopies;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.Assumptions.assumeTrue;
import static plaitmq.Mqadmin.mqadmin;
import static plaitmq.Texts.assertMatches;
import static plaitmq.Texts.assertRefused;
import static plaitmq.Texts.unique;

import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import org.apache.rocketmq.client.producer.SendResult;
import org.junit.jupiter.api.Test;

class ToolConsumerTest extends ToolTest {
  @Test
  void toolsAskTheConsumerItself() throws Exception {
    String topic = newTopic(1);
    final int queues = brokers.size();
    Member member = member(topic, m -> m.consumer.subscribe(topic, "paid"));
    List<SendResult> sent = fill(producer(), topic, 2);
    String id = member.consumer.buildMQClientId();
    Wait.until("the member to be at the end", () -> member.delivered.size() == sent.size()
        && List.copyOf(admin.getConsumeStatus(topic, group, "").get(id).values())
            .equals(nCopies(queues, 2L)));

    String status = Mqadmin.attempt("consumerStatus -g %s -i %s -s", group, id);
    assertMatches("^" + topic + " +plaitmq-0 +0 +2 *$", status);
    assertMatches("RebalanceService", status);
    assertMatches("^" + topic + " +plaitmq-0 +0 .* " + id.split("@")[0],
        mqadmin("consumerProgress -g %s -s true", group));
    assertMatches("CR_SUCCESS", mqadmin("queryMsgByUniqueKey -t %s -i %s -g %s -d %s",
        topic, sent.get(sent.size() - 1).getMsgId(), group, id));
    assertEquals(sent.get(sent.size() - 1).getMsgId(),
        member.delivered.get(sent.size()).getProperty("UNIQ_KEY"));
    assertRefused("CODE: 206", () -> admin.getConsumerRunningInfo(group, "absent", false));

    assertMatches("^" + topic + " +" + group + " +\\d+ +[\\d.]+ +[\\d.]+ +" + sent.size() + " +"
        + sent.size() + "$", mqadmin("statsAll -t %s", topic));
    assertTrue(admin.examineConsumeStats(group).getConsumeTps() > 0);
    if (V5) {
      assertEquals(Set.of(topic, "%RETRY%" + group),
          invoke(invoke(admin, "queryTopicsByConsumer", group), "getTopicList"));
      assertEquals("paid",
          invoke(invoke(admin, "querySubscription", group, topic), "getSubString"));
    }
  }

  @Test
  void positionsAreMovedClonedAndShown() throws Exception {
    String topic = newTopic(2);
    final long before = System.currentTimeMillis();
    fill(producer(), topic, 3);
    mqadmin("updateSubGroup -c DefaultCluster -g %s", group);
    admin.resetOffsetByTimestamp(topic, group, 0, true);
    List<Long> positions = new ArrayList<>(nCopies(2 * brokers.size(), 0L));
    if (V5) {
      mqadmin("resetOffsetByTime -g %s -t %s -s now -b %s -q 1 -o 2", group, topic, brokers.get(0));
      positions.set(1, 2L);
    }
    assertEquals(positions, positions(group, topic));
    var spans = admin.queryConsumeTimeSpan(topic, group);
    assertEquals(positions.size(), spans.size());
    spans.forEach(span -> assertTrue(before <= span.getMinTimeStamp()
        && span.getMinTimeStamp() <= span.getConsumeTimeStamp()
        && span.getConsumeTimeStamp() <= span.getMaxTimeStamp()));

    String byCommand = unique("clone");
    mqadmin("cloneGroupOffset -s %s -d %s -t %s", group, byCommand, topic);
    assertEquals(positions, positions(byCommand, topic));
    mqadmin("skipAccumulatedMessage -g %s -t %s", group, topic);
    assertEquals(nCopies(positions.size(), 3L), positions(group, topic));
    assertMatches("^" + topic + " +" + group + " +plaitmq-0 +1 +3 +3 +0 ",
        mqadmin("brokerConsumeStats -b %s", brokers.get(0)));
    admin.cloneGroupOffset(group, byCommand, topic, false);
    assertEquals(nCopies(positions.size(), 3L), positions(byCommand, topic));
  }

  @Test
  void producersAreListed() throws Exception {
    String topic = newTopic(1);
    var producer = producer();
    fill(producer, topic, 1);
    clientOf(producer).sendHeartbeatToAllBrokerWithLock();
    Wait.until("the producer's heartbeat", () -> Mqadmin.attempt("producer -b %s", brokers.get(0))
        .matches("(?s).*" + producer.getProducerGroup() + "\\W[^\n]*"
            + producer.getInstanceName() + ".*"));
    assertMatches("^Avg RT: [\\d.]+$", mqadmin("checkMsgSendRT -t %s -a 3", topic));
  }

  @Test
  @SuppressWarnings("deprecation")
  void groupIsBannedFromOneTopic() throws Exception {
    assumeTrue(V5);
    String topic = newTopic(1);
    var queue = fill(producer(), topic, 1).get(brokers.size() - 1).getMessageQueue();
    var puller = puller();
    String name = puller.getConsumerGroup();
    mqadmin("updateSubGroup -c DefaultCluster -g %s", name);
    for (boolean readable : List.of(false, true)) {
      for (String broker : brokers) {
        assertEquals(readable, invoke(invoke(admin, "updateAndGetGroupReadForbidden",
            broker, name, topic, readable), "getReadable"));
      }
      if (readable) {
        assertEquals(1, puller.pull(queue, "*", 0, 32).getMsgFoundList().size());
      } else {
        assertRefused("CODE: 16 .*banned", () -> puller.pull(queue, "*", 0, 32));
      }
    }
  }
}
