package plaitmq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static plaitmq.Mqadmin.attempt;
import static plaitmq.Texts.assertMatches;
import static plaitmq.Texts.assertRefused;
import static plaitmq.Texts.message;
import static plaitmq.Texts.unique;

import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.trace.TraceView;
import org.junit.jupiter.api.Test;

class ToolTraceTest extends ToolTest {
  ToolTraceTest() {
    node = Node.CLOSED;
  }

  @Test
  void tracesReachTheDefaultTopicWhereSendsCreateNoOther() throws Exception {
    assertRefused("No route", () -> producer().send(message(unique("absent"), "lost")));
    expectTraces(null);
  }

  @Test
  void tracesReachTopicOfTheUsersChoice() throws Exception {
    expectTraces(newTopic(1));
  }

  private void expectTraces(String chosen) throws Exception {
    String topic = newTopic(1);
    var producer = new DefaultMQProducer(unique("senders"), true, chosen);
    own(producer, producer::shutdown).start();
    var consumer = new DefaultMQPushConsumer(group, true, chosen);
    consumer.subscribe(topic, "*");
    consumer.registerMessageListener(
        (MessageListenerConcurrently) (batch, at) -> ConsumeConcurrentlyStatus.CONSUME_SUCCESS);
    own(consumer, consumer::shutdown).start();
    String id = producer.send(message(topic, "traced"), 30_000).getMsgId();

    String traceTopic = chosen == null ? "RMQ_SYS_TRACE_TOPIC" : chosen;
    Wait.until("three traces", () -> tracesOf(id, traceTopic).size() >= 3);
    assertEquals(List.of("Pub", "SubAfter", "SubBefore"), tracesOf(id, traceTopic));
    String shown =
        attempt(node, "queryMsgTraceById -i %s%s", id, chosen == null ? "" : " -t " + chosen);
    assertMatches("^Pub +" + producer.getProducerGroup() + " .* success", shown);
    assertMatches("^Sub +" + group + " .* success", shown);
  }

  private List<String> tracesOf(String id, String traceTopic) throws InterruptedException {
    try {
      return admin.queryMessage(traceTopic, id, 64, 0, Long.MAX_VALUE).getMessageList().stream()
          .flatMap(found -> TraceView.decodeFromTraceTransData(id, found).stream())
          .map(TraceView::getMsgType).sorted().toList();
    } catch (MQClientException noneYet) {
      return List.of();
    }
  }
}
