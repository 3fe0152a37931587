package plaitmq;

import static java.nio.charset.StandardCharsets.UTF_8;
import static plaitmq.Texts.unique;

import java.util.ArrayList;
import java.util.List;
import java.util.TreeMap;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.MQVersion;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.junit.jupiter.api.BeforeEach;

/** Has the admin library, for tests that hold on one node and on a cluster. */
abstract class ToolTest extends ClientTest {
  static final boolean V5 = MQVersion.getVersionDesc(MQVersion.CURRENT_VERSION).startsWith("V5");

  DefaultMQAdminExt admin;
  /** The brokers' addresses, in the order of their names. */
  List<String> brokers;

  @BeforeEach
  void startAdmin() throws Exception {
    admin = new DefaultMQAdminExt(30_000);
    own(admin, admin::shutdown).start();
    brokers = new TreeMap<>(admin.examineBrokerClusterInfo().getBrokerAddrTable()).values().stream()
        .map(broker -> broker.selectBrokerAddr()).toList();
  }

  /** Makes a topic with so many queues on each broker. */
  String newTopic(int queues) throws Exception {
    String topic = unique("topic");
    admin.createAndUpdateTopicConfig(brokers.get(0), new TopicConfig(topic, queues, queues, 6));
    return topic;
  }

  /** Sends so many messages to each queue that can be written. */
  static List<SendResult> fill(DefaultMQProducer producer, String topic, int count)
      throws Exception {
    List<SendResult> sent = new ArrayList<>();
    for (var queue : producer.fetchPublishMessageQueues(topic)) {
      for (int i = 0; i < count; i++) {
        String key = unique("key");
        sent.add(producer.send(new Message(topic, "paid", key, key.getBytes(UTF_8)), queue));
      }
    }
    return sent;
  }

  /** Returns a group's stored positions in a topic, by broker and queue. */
  List<Long> positions(String group, String topic) throws Exception {
    return new TreeMap<>(admin.examineConsumeStats(group, topic).getOffsetTable()).values().stream()
        .map(offsets -> offsets.getConsumerOffset()).toList();
  }

  @SuppressWarnings("deprecation") // nothing else reaches a client's heartbeat and routes
  static MQClientInstance clientOf(DefaultMQProducer producer) throws Exception {
    return (MQClientInstance) invoke(producer.getDefaultMQProducerImpl(),
        V5 ? "getMqClientFactory" : "getmQClientFactory");
  }

  /** Calls a public method that not every version has. */
  static Object invoke(Object target, String name, Object... args) throws Exception {
    for (var method : target.getClass().getMethods()) {
      if (method.getName().equals(name) && method.getParameterCount() == args.length) {
        return method.invoke(target, args);
      }
    }
    throw new NoSuchMethodException(name);
  }
}
