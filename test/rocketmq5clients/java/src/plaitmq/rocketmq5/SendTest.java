package plaitmq.rocketmq5;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static plaitmq.rocketmq5.Clients.LONG;
import static plaitmq.rocketmq5.Clients.USUAL;
import static plaitmq.rocketmq5.Clients.message;
import static plaitmq.rocketmq5.Clients.receive;
import static plaitmq.rocketmq5.Clients.text;
import static plaitmq.rocketmq5.Clients.texts;

import java.nio.ByteBuffer;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.apache.rocketmq.client.java.message.MessageViewImpl;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class SendTest {
  /** Has a CRC-32 that begins with a zero, which the SDKs print in different ways. */
  private static final byte[] BINARY = {0, -1, -2, 0x10};

  @ParameterizedTest(name = "TLS: {0}")
  @ValueSource(booleans = {false, true})
  void messageArrivesWhole(boolean tls) throws Exception {
    var clients = new Clients(USUAL.endpoints(), tls);
    String topic = Api.newTopic(4);
    String group = Api.newGroup();
    try (var producer = clients.producer(topic); var consumer = clients.simple(group, topic)) {
      var receipt = producer.send(message(topic, "replaced").setBody(BINARY)
          .setTag("paid").setKeys("a", "b").addProperty("café", "crème").build());

      var got = receive(consumer, 1).get(0);
      assertEquals(receipt.getMessageId(), got.getMessageId());
      assertEquals(topic, got.getTopic());
      assertEquals(ByteBuffer.wrap(BINARY), got.getBody());
      assertEquals(Optional.of("paid"), got.getTag());
      assertEquals(List.of("a", "b"), List.copyOf(got.getKeys()));
      assertEquals("crème", got.getProperties().get("café"));
      assertEquals(1, got.getDeliveryAttempt());
      assertFalse(((MessageViewImpl) got).isCorrupted());
      consumer.ack(got);
      Api.untilSettled(group);
    }
  }

  @Test
  void delayedMessageComesWhenDueUnlessRecalled() throws Exception {
    String topic = Api.newTopic(1);
    try (var producer = USUAL.producer(topic); var consumer = USUAL.simple(Api.newGroup(), topic)) {
      long due = System.currentTimeMillis() + 2000;
      var regretted = producer.send(
          message(topic, "regretted").setDeliveryTimestamp(due + LONG.toMillis()).build());
      producer.send(message(topic, "kept").setDeliveryTimestamp(due).build());
      assertEquals(regretted.getMessageId(),
          producer.recallMessage(topic, regretted.getRecallHandle()).getMessageId());

      var got = receive(consumer, 1).get(0);
      assertTrue(System.currentTimeMillis() >= due);
      assertEquals("kept", text(got));
      assertEquals(Optional.of(due), got.getDeliveryTimestamp());
      var timers = Api.call("TimerService/ListTimers", Map.of("topic", topic));
      assertEquals(0, timers.get("total").getAsLong());
    }
  }

  @Test
  void transactionsEndByTheProducerOrByCheck() throws Exception {
    String topic = Api.newTopic(1);
    var verdicts =
        Map.of("found", TransactionResolution.COMMIT, "missing", TransactionResolution.ROLLBACK);
    var builder = USUAL.producerBuilder(topic).setTransactionChecker(
        half -> verdicts.getOrDefault(text(half), TransactionResolution.UNKNOWN));
    try (var producer = builder.build(); var consumer = USUAL.simple(Api.newGroup(), topic)) {
      begin(producer, topic, "rolled back").rollback();
      begin(producer, topic, "missing");
      begin(producer, topic, "committed").commit();
      begin(producer, topic, "found");
      var ofTopic = Map.of("filter", Map.of("topic", topic));
      Clients.until("every verdict", () ->
          Api.call("TransactionService/ListTransactions", ofTopic).get("total").getAsLong() == 0);

      producer.send(message(topic, "last").build());
      assertEquals(Set.of("committed", "found", "last"), Set.copyOf(texts(receive(consumer, 3))));
    }
  }

  private static Transaction begin(Producer producer, String topic, String body)
      throws ClientException {
    var transaction = producer.beginTransaction();
    producer.send(message(topic, body).build(), transaction);
    return transaction;
  }
}
