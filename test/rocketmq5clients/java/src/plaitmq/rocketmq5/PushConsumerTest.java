package plaitmq.rocketmq5;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static plaitmq.rocketmq5.Clients.USUAL;
import static plaitmq.rocketmq5.Clients.message;
import static plaitmq.rocketmq5.Clients.receive;
import static plaitmq.rocketmq5.Clients.text;
import static plaitmq.rocketmq5.Clients.texts;

import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class PushConsumerTest {
  @ParameterizedTest(name = "FIFO: {0}")
  @ValueSource(booleans = {false, true})
  void retriesAndThenGivesUp(boolean fifo) throws Exception {
    String topic = Api.newTopic(1);
    try (var producer = USUAL.producer(topic)) {
      for (String body : List.of("poison", "sound")) {
        var message = message(topic, body);
        producer.send((fifo ? message.setMessageGroup("key") : message).build());
      }
    }
    String group = Api.newGroup(Map.of("fifo", fifo, "retryMax", 1, "retryDelays", "1s"));
    List<String> tried = new CopyOnWriteArrayList<>();
    USUAL.push(group, topic, got -> {
      tried.add(text(got) + " " + got.getDeliveryAttempt());
      return text(got).equals("sound");
    });

    Clients.until("three tries", () -> tried.size() >= 3);
    Api.untilSettled(group);
    assertEquals(List.of("poison 1", "poison 2", "sound 1"),
        fifo ? tried : tried.stream().sorted().toList());
    try (var undertaker = USUAL.simple(Api.newGroup(), "%DLQ%" + group)) {
      assertEquals(List.of("poison"), texts(receive(undertaker, 1)));
    }
  }

  @Test
  void failingKeyHoldsUpNoOther() throws Exception {
    String topic = Api.newTopic(1);
    var steps = List.of("0", "1", "2");
    Map<String, List<String>> done = new ConcurrentHashMap<>();
    try (var producer = USUAL.producer(topic)) {
      for (String step : steps) {
        for (String key : List.of("failing", "a", "b")) {
          done.put(key, new CopyOnWriteArrayList<>());
          producer.send(message(topic, step).setMessageGroup(key).build());
        }
      }
    }
    String group = Api.newGroup(Map.of("fifo", true, "retryMax", 1000, "retryDelays", "1s"));
    Set<String> failures = ConcurrentHashMap.newKeySet();
    USUAL.push(group, topic, got -> {
      String key = got.getMessageGroup().orElseThrow();
      boolean othersDone = done.get("a").equals(steps) && done.get("b").equals(steps);
      if (key.equals("failing") && (failures.isEmpty() || !othersDone)) {
        failures.add(text(got));
        return false;
      }
      return done.get(key).add(text(got));
    });

    Clients.until("the failing key to finish", () -> done.get("failing").size() >= steps.size());
    assertEquals(Map.of("failing", steps, "a", steps, "b", steps), done);
    assertEquals(Set.of("0"), failures);
    Api.untilSettled(group);
  }
}
