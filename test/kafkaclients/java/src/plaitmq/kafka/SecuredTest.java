package plaitmq.kafka;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.errors.GroupAuthorizationException;
import org.apache.kafka.common.errors.SaslAuthenticationException;
import org.apache.kafka.common.errors.TopicAuthorizationException;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class SecuredTest {
  @ParameterizedTest
  @ValueSource(strings = {"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"})
  void userLogsInAndKeepsToItsGrants(String mechanism) throws Exception {
    String topic = Clients.unique("app");
    Map<String, Object> login = Clients.login(mechanism, "app", "app-password");
    Clients.send(login, List.of(new ProducerRecord<>(topic, Clients.bytes("mine"))));
    assertInstanceOf(TopicAuthorizationException.class, assertThrows(ExecutionException.class,
        () -> Clients.send(login, List.of(new ProducerRecord<>("hidden", null)))).getCause());

    login.putAll(Map.of("group.id", topic, "auto.offset.reset", "earliest"));
    try (var consumer = Clients.consumer(login)) {
      consumer.subscribe(List.of(topic));
      assertEquals(List.of("mine"), Clients.sortedValues(Clients.take(consumer, 1)));
    }
    login.putAll(Map.of("group.id", "others", "enable.auto.commit", false));
    try (var consumer = Clients.consumer(login)) {
      consumer.subscribe(List.of(topic));
      assertThrows(GroupAuthorizationException.class, () -> Clients.take(consumer, 1));
    }
  }

  @Test
  void unknownUserIsRefused() {
    try (var consumer = Clients.consumer(Clients.login("SCRAM-SHA-512", "nobody", "anything"))) {
      assertThrows(SaslAuthenticationException.class, consumer::listTopics);
    }
  }
}
