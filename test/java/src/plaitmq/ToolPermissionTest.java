package plaitmq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static plaitmq.Mqadmin.mqadmin;
import static plaitmq.Texts.assertRefused;
import static plaitmq.Texts.message;
import static plaitmq.Texts.unique;

import java.util.List;
import java.util.TreeSet;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;

@SuppressWarnings("deprecation") // only the old pull consumer shows a refusal
class ToolPermissionTest extends ToolTest {
  @Test
  void permissionsHoldForRoutesAndForClientsWithOlderOnes() throws Exception {
    String topic = newTopic(1);
    var producer = producer();
    var puller = puller();
    fill(producer, topic, 1);
    List<MessageQueue> queues = producer.fetchPublishMessageQueues(topic);

    mqadmin("updateTopicPerm -c DefaultCluster -t %s -p 2", topic);
    assertRefused("Can not find", () -> puller.fetchSubscribeMessageQueues(topic));
    for (MessageQueue queue : queues) {
      assertEquals(1, producer.send(message(topic, "written"), queue).getQueueOffset());
      assertRefused("CODE: 16 .*not readable", () -> puller.pull(queue, "*", 0, 32));
    }

    mqadmin("updateTopicPerm -c DefaultCluster -t %s -p 4", topic);
    assertRefused("Can not find", () -> producer.fetchPublishMessageQueues(topic));
    for (MessageQueue queue : queues) {
      assertRefused("CODE: 16 .*not writable", () -> producer.send(message(topic, "no"), queue));
      assertEquals(2, puller.pull(queue, "*", 0, 32).getMsgFoundList().size());
    }
  }

  @Test
  void topicShrinksWriteQueuesFirst() throws Exception {
    String topic = unique("shrinking");
    mqadmin("updateTopic -c DefaultCluster -t %s -r 3 -w 3", topic);
    var producer = producer();
    fill(producer, topic, 1);
    final var last = new TreeSet<>(producer.fetchPublishMessageQueues(topic)).last();

    mqadmin("updateTopic -c DefaultCluster -t %s -r 3 -w 1", topic);
    var puller = puller();
    assertEquals(brokers.size(), producer.fetchPublishMessageQueues(topic).size());
    assertEquals(3 * brokers.size(), puller.fetchSubscribeMessageQueues(topic).size());
    assertEquals(new MessageQueue(topic, last.getBrokerName(), 0),
        producer.send(message(topic, "by an older route"), last).getMessageQueue());
    assertEquals(1, puller.pull(last, "*", 0, 32).getMsgFoundList().size());

    mqadmin("updateTopic -c DefaultCluster -t %s -r 1 -w 1", topic);
    assertEquals(brokers.size(), puller().fetchSubscribeMessageQueues(topic).size());
    assertRefused("1 read queues", () -> puller.pull(last, "*", 0, 32));

    mqadmin("updateTopic -c DefaultCluster -t %s -r 3 -w 1", topic);
    assertEquals(3 * brokers.size() + 1, readTopic(topic).size());
  }
}
