package plaitmq.rocketmq5;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static plaitmq.rocketmq5.Clients.LONG;
import static plaitmq.rocketmq5.Clients.NODES;
import static plaitmq.rocketmq5.Clients.USUAL;
import static plaitmq.rocketmq5.Clients.message;
import static plaitmq.rocketmq5.Clients.receive;
import static plaitmq.rocketmq5.Clients.texts;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Callable;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.junit.jupiter.api.Test;

/** Needs three nodes, of which it has two killed in turn. */
class ThroughFailover {
  private static final int KEYS = 24;
  private static final String HEIR = NODES.get(1);
  private static final String VICTIM = NODES.get(2);

  private final BufferedReader answers =
      new BufferedReader(new InputStreamReader(System.in, UTF_8));

  @Test
  void leasesAndOrderOutlastTheNodeThatGaveThem() throws Exception {
    String topic = Api.newTopic(6);
    String group = Api.newGroup(Map.of("fifo", true));
    try (var first = USUAL.producer(topic)) {
      for (int key = 0; key < KEYS; key++) {
        first.send(message(topic, "before").setMessageGroup("key-" + key).build());
      }
    }

    // The SDK picks any address that answers, so only the victim's does as the clients start.
    var clients = new Clients(VICTIM + ";" + HEIR, true);
    ask("kill " + HEIR);
    // They are not closed. The SDK opens its telemetry stream again a second after losing it, and
    // a close in between waits for that stream for ever.
    final var producer = persist(() -> clients.producer(topic));
    final var consumer = persist(() -> clients.simple(group, topic));
    ask("start " + HEIR);
    final var held = receive(consumer, KEYS);
    assertEquals(Collections.nCopies(KEYS, "before"), texts(held));
    ask("kill " + VICTIM);

    for (int key = 0; key <= KEYS; key++) {
      var next = message(topic, key < KEYS ? "after" : "free").setMessageGroup("key-" + key);
      persist(() -> producer.send(next.build()));
    }
    List<MessageView> unblocked = new ArrayList<>();
    Clients.until("a message", () -> unblocked.addAll(consumer.receive(KEYS, LONG)));
    assertEquals(Set.of("free"), Set.copyOf(texts(unblocked)));

    for (var message : held) {
      consumer.ack(message);
    }
    assertEquals(Collections.nCopies(KEYS, "after"), texts(receive(consumer, KEYS)));
  }

  private void ask(String request) throws IOException {
    System.out.println(request);
    assertEquals("done", answers.readLine());
  }

  /** Repeats a send, or a client's start, that fails while the nodes elect leaders. */
  private static <T> T persist(Callable<T> call) throws Exception {
    List<T> result = new ArrayList<>();
    Clients.until("a call to succeed", () -> {
      try {
        return result.add(call.call());
      } catch (ClientException | IllegalStateException e) {
        System.err.println(e);
        return false;
      }
    });
    return result.get(0);
  }
}
