package plaitmq.rocketmq5;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static plaitmq.rocketmq5.Clients.LONG;
import static plaitmq.rocketmq5.Clients.SHORTEST_INVISIBLE;
import static plaitmq.rocketmq5.Clients.USUAL;
import static plaitmq.rocketmq5.Clients.message;
import static plaitmq.rocketmq5.Clients.receive;
import static plaitmq.rocketmq5.Clients.text;
import static plaitmq.rocketmq5.Clients.texts;

import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.FilterExpressionType;
import org.junit.jupiter.api.Test;

class SimpleConsumerTest {
  private static final String INVALID_RECEIPT_HANDLE = "response-code=40013";

  @Test
  void filters() throws Exception {
    String topic = Api.newTopic(1);
    var tags = new FilterExpression("red || blue");
    var sql = new FilterExpression("price > 0", FilterExpressionType.SQL92);
    try (var producer = USUAL.producer(topic);
        var byTag = USUAL.simple(Api.newGroup(), topic, tags);
        var bySql = USUAL.simple(Api.newGroup(), topic, sql)) {
      int price = 0;
      for (String tag : List.of("red", "green", "blue")) {
        producer.send(message(topic, tag).setTag(tag).addProperty("price", "" + price++).build());
      }
      assertEquals(List.of("red", "blue"), texts(receive(byTag, 2)));
      assertEquals(List.of("green", "blue"), texts(receive(bySql, 2)));
    }
  }

  @Test
  void onlyRenewedMessageStaysInvisible() throws Exception {
    String topic = Api.newTopic(1);
    String group = Api.newGroup();
    try (var producer = USUAL.producer(topic); var consumer = USUAL.simple(group, topic)) {
      producer.send(message(topic, "renewed").build());
      producer.send(message(topic, "forgotten").build());
      var first = receive(consumer, 2, SHORTEST_INVISIBLE);
      consumer.changeInvisibleDuration(first.get(0), LONG);

      var again = receive(consumer, 1).get(0);
      assertEquals("forgotten", text(again));
      assertEquals(2, again.getDeliveryAttempt());
      var refusal = assertThrows(ClientException.class, () -> consumer.ack(first.get(1)));
      assertTrue(refusal.getMessage().contains(INVALID_RECEIPT_HANDLE), refusal.getMessage());
      consumer.ack(first.get(0));
      consumer.ack(again);
      Api.untilSettled(group);
    }
  }

  @Test
  void unacknowledgedKeyHoldsUpOnlyItself() throws Exception {
    String topic = Api.newTopic(1);
    String group = Api.newGroup(Map.of("fifo", true));
    try (var producer = USUAL.producer(topic);
        var slow = USUAL.simple(group, topic);
        var quick = USUAL.simple(group, topic)) {
      for (String body : List.of("a0", "a1", "b0", "b1")) {
        producer.send(message(topic, body).setMessageGroup(body.substring(0, 1)).build());
      }
      var held = receive(slow, 1).get(0);
      assertEquals("a0", text(held));
      for (String expected : List.of("b0", "b1")) {
        var got = receive(quick, 1).get(0);
        assertEquals(expected, text(got));
        quick.ack(got);
      }
      slow.ack(held);
      assertEquals(List.of("a1"), texts(receive(quick, 1)));
    }
  }
}
