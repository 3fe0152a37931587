package plaitmq.rocketmq5;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.function.Predicate;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.ProducerBuilder;

/** Makes clients of the nodes that clients_test.go has started, and has the steps tests share. */
record Clients(String endpoints, boolean tls, String password) {
  static final List<String> NODES = List.of(System.getenv("PLAITTEST_GRPC").split(","));
  /** Connects as the SDK does by default: with TLS, and trusting any certificate. */
  static final Clients USUAL = new Clients(NODES.get(NODES.size() - 1), true);
  static final Duration PATIENCE = Duration.ofMinutes(1);
  /** Is a time that no test outlasts. */
  static final Duration LONG = Duration.ofMinutes(10);
  static final Duration SHORTEST_INVISIBLE = Duration.ofSeconds(10);

  private static final ClientServiceProvider SDK = ClientServiceProvider.loadService();

  Clients(String endpoints, boolean tls) {
    this(endpoints, tls, null);
  }

  /** Makes those of the user app, on the node that requires a login. */
  static Clients secured(String password) {
    return new Clients(System.getenv("PLAITTEST_SECURED_GRPC"), true, password);
  }

  private ClientConfiguration configuration() {
    var builder = ClientConfiguration.newBuilder()
        .setEndpoints(endpoints).enableSsl(tls).setRequestTimeout(PATIENCE);
    if (password != null) {
      builder.setCredentialProvider(new StaticSessionCredentialsProvider("app", password));
    }
    return builder.build();
  }

  ProducerBuilder producerBuilder(String topic) {
    return SDK.newProducerBuilder().setClientConfiguration(configuration()).setTopics(topic);
  }

  Producer producer(String topic) throws ClientException {
    return producerBuilder(topic).build();
  }

  SimpleConsumer simple(String group, String topic) throws ClientException {
    return simple(group, topic, FilterExpression.SUB_ALL);
  }

  SimpleConsumer simple(String group, String topic, FilterExpression wanted)
      throws ClientException {
    return SDK.newSimpleConsumerBuilder().setClientConfiguration(configuration())
        .setConsumerGroup(group).setSubscriptionExpressions(Map.of(topic, wanted))
        .setAwaitDuration(Duration.ofSeconds(5)).build();
  }

  /** Starts a consumer that ends with the process, since closing it sits out its long polls. */
  void push(String group, String topic, Predicate<MessageView> succeeds) throws ClientException {
    SDK.newPushConsumerBuilder().setClientConfiguration(configuration())
        .setConsumerGroup(group).setSubscriptionExpressions(Map.of(topic, FilterExpression.SUB_ALL))
        .setMessageListener(
            got -> succeeds.test(got) ? ConsumeResult.SUCCESS : ConsumeResult.FAILURE)
        .build();
  }

  static MessageBuilder message(String topic, String body) {
    return SDK.newMessageBuilder().setTopic(topic).setBody(body.getBytes(UTF_8));
  }

  static List<MessageView> receive(SimpleConsumer consumer, int count) throws Exception {
    return receive(consumer, count, LONG);
  }

  static List<MessageView> receive(SimpleConsumer consumer, int count, Duration invisible)
      throws Exception {
    List<MessageView> got = new ArrayList<>();
    until(count + " messages", () -> {
      got.addAll(consumer.receive(count - got.size(), invisible));
      return got.size() >= count;
    });
    return got;
  }

  static String text(MessageView message) {
    return UTF_8.decode(message.getBody()).toString();
  }

  static List<String> texts(List<MessageView> messages) {
    return messages.stream().map(Clients::text).toList();
  }

  /** Waits for a condition in another thread or process. */
  static void until(String what, Callable<Boolean> holds) throws Exception {
    var deadline = Instant.now().plus(PATIENCE);
    while (!holds.call()) {
      assertTrue(Instant.now().isBefore(deadline), "gave up waiting for " + what);
      Thread.sleep(50);
    }
  }
}
