package plaitmq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static plaitmq.Mqadmin.mqadmin;
import static plaitmq.Texts.bodies;
import static plaitmq.Texts.body;
import static plaitmq.Texts.concat;
import static plaitmq.Texts.message;
import static plaitmq.Texts.numbered;
import static plaitmq.Texts.sorted;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.AckCallback;
import org.apache.rocketmq.client.consumer.AckResult;
import org.apache.rocketmq.client.consumer.AckStatus;
import org.apache.rocketmq.client.consumer.PopCallback;
import org.apache.rocketmq.client.consumer.PopResult;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.header.ChangeInvisibleTimeRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.PopMessageRequestHeader;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.DisabledIfSystemProperty;

@DisabledIfSystemProperty(named = "rocketmq.serialize.type", matches = "ROCKETMQ",
    disabledReason = "POP's request codes do not fit in a binary header")
class PopTest extends ClientTest {
  private static final String BROKER = "plaitmq-0";
  private static final long TIMEOUT_MS = 30_000;

  private String topic;

  private void newPoppedTopic(int queues) throws Exception {
    topic = node.newTopic(queues);
    mqadmin("setConsumeMode -c DefaultCluster -t %s -g %s -m POP", topic, group);
  }

  private Member popping(Setup<Member> setup) throws Exception {
    return member(topic, member -> {
      member.consumer.setClientRebalance(false);
      setup.apply(member);
    });
  }

  @Test
  void twoMembersShareOneQueue() throws Exception {
    newPoppedTopic(1);
    // Neither finishes a message before the other has one too.
    var bothBusy = new CountDownLatch(2);
    Setup<Member> waitsForTheOther = member -> {
      member.consumer.setPopBatchNums(1);
      member.consumer.setPopThresholdForQueue(1);
      var first = new CompletableFuture<Void>();
      member.accepts = got -> {
        if (first.complete(null)) {
          bothBusy.countDown();
        }
        return await(bothBusy);
      };
    };
    List<String> sent = sendEach(producer(), topic, numbered("m", 20));
    Member one = popping(waitsForTheOther);
    Member other = popping(waitsForTheOther);
    node.awaitCursors(group, topic, List.of("20"));
    assertEquals(0, bothBusy.getCount());
    assertEquals(sorted(sent), sorted(concat(one.bodies(), other.bodies())));
    assertNotNull(one.delivered.get(0).getProperty("POP_CK"));
  }

  private static boolean await(CountDownLatch latch) {
    try {
      return latch.await(TIMEOUT_MS, TimeUnit.MILLISECONDS);
    } catch (InterruptedException e) {
      return false;
    }
  }

  @Test
  void failedMessageIsRetriedGivenUpAndRedriven() throws Exception {
    newPoppedTopic(2);
    node.cli("group", "update", group, "--retry-max", "2", "--retry-delays", "10ms");
    sendEach(producer(), topic, List.of("before", "hard", "after"));
    Member member = popping(one -> one.accepts =
        got -> !body(got).equals("hard") || got.getProperty("RETRY_TOPIC") != null);
    node.awaitCursors(group, topic, List.of("2", "1"));
    assertEquals(List.of(0, 1, 2), member.delivered.stream()
        .filter(got -> body(got).equals("hard")).map(MessageExt::getReconsumeTimes).toList());
    assertEquals(List.of("hard"), bodies(readTopic("%DLQ%" + group)));

    node.cli("dlq", "redrive", group, "--yes");
    member.expect(List.of("before", "hard", "hard", "hard", "hard", "after"));
    assertEquals(topic, member.delivered.get(5).getTopic());
  }

  @Test
  void membersWithDifferentTagsLoseNothing() throws Exception {
    newPoppedTopic(1);
    final Member placed = popping(one -> one.consumer.subscribe(topic, "placed"));
    final Member paid = popping(one -> one.consumer.subscribe(topic, "paid"));
    var producer = producer();
    for (String tag : List.of("placed", "paid", "other", "paid", "placed")) {
      Message message = message(topic, tag);
      message.setTags(tag);
      producer.send(message);
    }
    node.awaitCursors(group, topic, List.of("5"));
    assertEquals(List.of("placed", "placed"), placed.bodies());
    assertEquals(List.of("paid", "paid"), paid.bodies());
  }

  @Test
  void memberFollowsChangeOfMode() throws Exception {
    topic = node.newTopic(2);
    var producer = producer();
    Member member = popping(one -> {});
    List<String> pulled = sendEach(producer, topic, numbered("pulled", 4));
    member.expect(pulled);
    mqadmin("setConsumeMode -c DefaultCluster -t %s -g %s -m POP", topic, group);
    member.awaitShare(0);
    member.expect(concat(pulled, sendEach(producer, topic, numbered("popped", 4))));
    assertTrue(member.delivered.stream().allMatch(
        got -> body(got).startsWith("popped") == (got.getProperty("POP_CK") != null)));
  }

  /** Makes the calls that the push consumer does not, but RocketMQ's proxy does. */
  @Test
  @SuppressWarnings("deprecation") // nothing else gives access to them
  void receiptsSurviveRenewalAndBatching() throws Exception {
    topic = node.newTopic(2);
    var producer = producer();
    List<String> sent = sendEach(producer, topic, numbered("m", 20));
    MQClientAPIImpl api =
        producer.getDefaultMQProducerImpl().getMqClientFactory().getMQClientAPIImpl();
    List<MessageExt> popped = new ArrayList<>();
    while (popped.size() < sent.size()) {
      popped.addAll(popInOrder(api));
    }
    assertEquals(sorted(sent), sorted(bodies(popped)));

    var renewal = new ChangeInvisibleTimeRequestHeader();
    MessageExt first = popped.get(0);
    String oldReceipt = first.getProperty("POP_CK");
    renewal.setConsumerGroup(group);
    renewal.setTopic(topic);
    renewal.setQueueId(first.getQueueId());
    renewal.setOffset(first.getQueueOffset());
    renewal.setExtraInfo(oldReceipt);
    renewal.setInvisibleTime(600_000L);
    var renewed = new Acked();
    api.changeInvisibleTimeAsync(BROKER, node.broker(), renewal, TIMEOUT_MS, renewed);
    first.getProperties().put("POP_CK", renewed.get().getExtraInfo());

    assertEquals(AckStatus.NO_EXIST, ackAll(api, List.of(oldReceipt)));
    assertEquals(AckStatus.OK,
        ackAll(api, popped.stream().map(got -> got.getProperty("POP_CK")).toList()));
    node.awaitCursors(group, topic, List.of("10", "10"));
  }

  private List<MessageExt> popInOrder(MQClientAPIImpl api) throws Exception {
    var header = new PopMessageRequestHeader();
    header.setConsumerGroup(group);
    header.setTopic(topic);
    header.setQueueId(-1);
    header.setMaxMsgNums(32);
    header.setInvisibleTime(600_000);
    header.setPollTime(15_000);
    header.setOrder(true);
    var result = new CompletableFuture<PopResult>();
    api.popMessageAsync(BROKER, node.broker(), header, TIMEOUT_MS, new PopCallback() {
      @Override
      public void onSuccess(PopResult popped) {
        result.complete(popped);
      }

      @Override
      public void onException(Throwable e) {
        result.completeExceptionally(e);
      }
    });
    return result.get().getMsgFoundList();
  }

  private AckStatus ackAll(MQClientAPIImpl api, List<String> receipts) throws Exception {
    var acked = new Acked();
    api.batchAckMessageAsync(node.broker(), TIMEOUT_MS, acked, topic, group, receipts);
    return acked.get().getStatus();
  }

  private static final class Acked extends CompletableFuture<AckResult> implements AckCallback {
    @Override
    public void onSuccess(AckResult result) {
      complete(result);
    }

    @Override
    public void onException(Throwable e) {
      completeExceptionally(e);
    }
  }
}
