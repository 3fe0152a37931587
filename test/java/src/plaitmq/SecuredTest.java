package plaitmq;

import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assumptions.assumeTrue;
import static plaitmq.Mqadmin.attemptAs;
import static plaitmq.Texts.assertMatches;
import static plaitmq.Texts.assertRefused;
import static plaitmq.Texts.body;
import static plaitmq.Texts.message;
import static plaitmq.Texts.unique;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.remoting.RPCHook;
import org.junit.jupiter.api.Test;

/** The user app may send to and read the topics, and be in the groups, that begin with its name. */
class SecuredTest extends ClientTest {
  private static final String PASSWORD = System.getProperty("plaitmq.password");
  private static final RPCHook APP = user("app", PASSWORD);

  SecuredTest() {
    node = Node.SECURED;
  }

  private static RPCHook user(String name, String password) {
    return new AclClientRPCHook(new SessionCredentials(name, password, "a token"));
  }

  private DefaultMQProducer producerAs(RPCHook user) throws Exception {
    var producer = new DefaultMQProducer(unique("senders"), user);
    producer.setRetryTimesWhenSendFailed(0);
    producer.setSendMsgTimeout(30_000);
    producer.setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE);
    own(producer, producer::shutdown).start();
    return producer;
  }

  @Test
  @SuppressWarnings("deprecation") // a lookup has a field that clients sign differently
  void userSendsAndReads() throws Exception {
    String topic = unique("app");
    var producer = producerAs(APP);
    var large = message(topic, "x".repeat(1 << 20));
    large.putUserProperty("café", "crème");
    large.setKeys("key");
    producer.send(large);
    producer.send(List.of(message(topic, "a"), message(topic, "b")));
    var found = producer.queryMessage(topic, "key", 1, 0, Long.MAX_VALUE).getMessageList().get(0);
    assertEquals("crème", found.getUserProperty("café"));

    var consumer = new DefaultLitePullConsumer(unique("app"), APP);
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    consumer.subscribe(topic, "*");
    own(consumer, consumer::shutdown).start();
    assertEquals(3, poll(consumer, 3).size());
  }

  @Test
  void pushConsumerRetriesAndReplies() throws Exception {
    String topic = unique("app");
    var producer = producerAs(APP);
    producer.send(message(topic, "fails once"));
    var replier = producerAs(APP);
    List<Integer> tries = new CopyOnWriteArrayList<>();
    var consumer =
        new DefaultMQPushConsumer(unique("app"), APP, new AllocateMessageQueueAveragely());
    consumer.subscribe(topic, "*");
    consumer.registerMessageListener((MessageListenerConcurrently) (batch, context) -> {
      var got = batch.get(0);
      if (body(got).equals("question")) {
        assertDoesNotThrow(
            () -> replier.send(MessageUtil.createReplyMessage(got, new byte[] {'!'})));
        return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
      }
      tries.add(got.getReconsumeTimes());
      context.setDelayLevelWhenNextConsume(1);
      return got.getReconsumeTimes() == 0
          ? ConsumeConcurrentlyStatus.RECONSUME_LATER : ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
    });
    own(consumer, consumer::shutdown).start();
    assertEquals("!", body(producer.request(message(topic, "question"), 30_000)));
    Wait.until("a retry", () -> tries.equals(List.of(0, 1)));
  }

  @Test
  void refusalsSayWhy() {
    assertRefused("not signed", () -> producerAs(null).send(message("app", "lost")));
    assertRefused("wrong user or password",
        () -> producerAs(user("nobody", PASSWORD)).send(message("app", "lost")));
    assertRefused("user \"app\" may not", () -> producerAs(APP).send(message("private", "lost")));
  }

  @Test
  void mqadminManagesUsers() throws Exception {
    assumeTrue(System.getProperty("plaitmq.client").startsWith("5")
        && System.getProperty("rocketmq.serialize.type").equals("JSON"));
    var admin = user("admin", PASSWORD);
    String rule = "createAcl -c DefaultCluster -s User:guest -r Topic:visits* -a Pub -d %s";
    assertMatches("success",
        attemptAs(admin, node, "createUser -c DefaultCluster -u guest -p welcome-in"));
    assertMatches("only an admin", attemptAs(APP, node, rule, "Allow"));
    assertMatches("not supported: the decision \"Deny\"", attemptAs(admin, node, rule, "Deny"));
    assertMatches("success", attemptAs(admin, node, rule, "Allow"));
    producerAs(user("guest", "welcome-in")).send(message("visits", "hello"));
    assertMatches("^guest .* Normal", attemptAs(admin, node, "listUser -c DefaultCluster"));
    assertMatches("^User:guest +Custom +Topic:visits\\* +\\[Pub\\]",
        attemptAs(admin, node, "listAcl -c DefaultCluster"));
  }
}
