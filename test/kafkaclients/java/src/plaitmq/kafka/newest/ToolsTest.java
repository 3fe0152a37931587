package plaitmq.kafka.newest;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static plaitmq.kafka.Clients.numbered;
import static plaitmq.kafka.Clients.sortedValues;
import static plaitmq.kafka.Clients.take;

import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.regex.Pattern;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.errors.ProducerFencedException;
import org.apache.kafka.common.utils.internals.Exit;
import org.apache.kafka.tools.AclCommand;
import org.apache.kafka.tools.ConfigCommand;
import org.apache.kafka.tools.TopicCommand;
import org.apache.kafka.tools.TransactionsCommand;
import org.apache.kafka.tools.consumer.group.ConsumerGroupCommand;
import org.apache.kafka.tools.consumer.group.ShareGroupCommand;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import plaitmq.kafka.Clients;
import plaitmq.kafka.Membership;

/** Calls the classes behind kafka-topics, -configs, -acls, -transactions and those for groups. */
class ToolsTest {
  @Test
  void kafkaTopics() {
    String topic = Clients.unique("tools");
    String named = " --topic " + topic;
    expect(topics("--create --partitions 2 --config max.message.bytes=500000" + named),
        "^Created");
    expect(topics("--create" + named), "already exists", "^exit code 1");
    expect(topics("--list"), "^" + topic + "$");
    assertEquals("", topics("--alter --partitions 3" + named));
    expect(topics("--describe" + named),
        "PartitionCount: 3 ReplicationFactor: 1 Configs: .*max.message.bytes=500000",
        "Partition: 2 Leader: (\\d+) Replicas: \\1 Isr: \\1");
    assertEquals("", topics("--delete" + named));
    assertFalse(topics("--list").contains(topic));
  }

  @Test
  void kafkaConfigs() throws Exception {
    String named = " --topic " + Clients.newTopic("tools", 1);
    expect(configs("--alter --add-config max.message.bytes=500000" + named), "^Completed");
    expect(configs("--describe" + named), "max.message.bytes=500000");
    expect(configs("--alter --delete-config max.message.bytes" + named), "^Completed");
    expect(configs("--describe --all" + named), "max.message.bytes=4194304");
    expect(configs("--alter --add-config no.such=1" + named), "no\\.such", "^exit code 1");
    expect(configs("--describe --all --entity-type brokers"), "num.partitions=1");

    String client = " --entity-type clients --entity-name " + Clients.unique("limited");
    expect(configs("--alter --add-config producer_byte_rate=1024,consumer_byte_rate=2048" + client),
        "^Completed");
    expect(configs("--alter --delete-config consumer_byte_rate" + client), "^Completed");
    expect(configs("--describe" + client), " are producer_byte_rate=1024.0$");
  }

  @ParameterizedTest
  @EnumSource(names = {"EAGER", "CONSUMER_PROTOCOL"})
  void kafkaConsumerGroups(Membership membership) throws Exception {
    String topic = Clients.newTopic("tools", 1);
    String group = Clients.unique("group");
    String named = " --group " + group;
    String reset = "--reset-offsets --to-offset 4 --execute --topic " + topic + named;
    Clients.sendValues(topic, 1, numbered("read", 6));
    try (var member = membership.subscribe(group, topic)) {
      take(member, 6);
      member.commitSync();
      Clients.sendValues(topic, 1, List.of("unread"));
      expect(groups("--list"), "^" + group + "$");
      expect(groups("--describe" + named), topic + " 0 6 7 1 \\S+ /127.0.0.1 consumer-");
      expect(groups("--describe --members" + named), "/127.0.0.1 consumer-\\S+ 1");
      expect(groups("--describe --state" + named), "Stable 1");
      expect(groups(reset), "can only be reset if the group .* is inactive");
    }
    expect(groups(reset), topic + " 0 4");
    expect(groups("--describe" + named), "has no active members", topic + " 0 4 7 3 - - -");
    try (var member = membership.subscribe(group, topic)) {
      assertEquals(List.of("read-0004", "read-0005", "unread"), sortedValues(take(member, 3)));
    }
    expect(groups("--delete" + named), "was successful");
    assertFalse(groups("--list").contains(group));
  }

  @Test
  void kafkaShareGroups() throws Exception {
    String topic = Clients.newTopic("tools", 1);
    String group = Clients.unique("share");
    String named = " --group " + group;
    String reset = "--reset-offsets --to-earliest --execute --topic " + topic + named;
    expect(configs("--alter --add-config share.auto.offset.reset=earliest" + named), "^Completed");
    expect(configs("--describe --all" + named), "share.delivery.count.limit=5");
    Clients.sendValues(topic, 1, numbered("read", 6));
    try (var member = Sharing.subscribe(group, topic, Map.of())) {
      Sharing.take(member, 6);
      member.commitSync();
      expect(shareGroups("--list"), "^" + group + "$");
      assertFalse(groups("--list").contains(group));
      expect(shareGroups("--describe" + named), topic + " 0 6 0");
      expect(shareGroups("--describe --members" + named), "/127.0.0.1 .* " + topic + ":0");
      expect(shareGroups("--describe --state" + named), "Stable 1");
      expect(shareGroups(reset), "is not empty");
    }
    expect(shareGroups(reset), topic + " 0 0");
    expect(shareGroups("--describe" + named), topic + " 0 0 6");
    expect(shareGroups("--delete-offsets --topic " + topic + named), topic + " Successful");
    assertFalse(shareGroups("--describe" + named).contains(topic));
    expect(shareGroups("--delete" + named), "was successful");
    assertFalse(shareGroups("--list").contains(group));
  }

  @Test
  void kafkaTransactions() throws Exception {
    String id = Clients.newTopic("tools", 2);
    String partition = " --topic " + id + " --partition ";
    try (var producer = Clients.producer(Map.of("transactional.id", id))) {
      producer.initTransactions();
      producer.beginTransaction();
      producer.send(new ProducerRecord<>(id, 0, null, null)).get();
      producer.send(new ProducerRecord<>(id, 1, null, null)).get();
      expect(transactions("list"), "^" + id + " \\d+ \\d+ Ongoing");
      expect(transactions("describe --transactional-id " + id), "Ongoing 60000 .*" + id + "-1");
      expect(transactions("describe-producers" + partition + 1), "^\\d+ 0 0 0 \\d+ 0");
      String hanging = transactions("find-hanging --max-transaction-timeout 0 --topic " + id);
      assertTrue(hanging.startsWith("Topic") && !hanging.contains(id), hanging);
      assertEquals("", transactions("abort --start-offset 0" + partition + 0));
      expect(transactions("describe-producers" + partition + 1), " None");
    }
    try (var producer = Clients.producer(Map.of("transactional.id", id))) {
      producer.initTransactions();
      producer.beginTransaction();
      producer.send(new ProducerRecord<>(id, 0, null, null)).get();
      assertEquals("", transactions("forceTerminateTransaction --transactionalId " + id));
      assertThrows(ProducerFencedException.class, producer::commitTransaction);
    }
  }

  @Test
  void kafkaAclsAndScramUsers(@TempDir Path directory) throws Exception {
    Path settings = Files.write(directory.resolve("admin.properties"),
        Clients.login("PLAIN", "admin", "the first admin's password").entrySet().stream()
            .map(Object::toString).toList());
    String admin = "--bootstrap-server " + Clients.SECURED + " --command-config " + settings + " ";
    String user = admin + "--entity-type users --entity-name shop ";
    String producer = "--allow-principal User:shop --producer --topic orders --idempotent"
        + " --transactional-id shop";
    final String consumer = "--allow-principal User:shop --consumer --topic orders --group shop";
    expect(configs(user + "--alter --add-config SCRAM-SHA-512=[password=shop-password]"),
        "^Completed");
    expect(configs(user + "--describe"), "SCRAM-SHA-512=iterations=4096");
    assertFalse(acls(admin + "--add " + producer).contains("exit code"));
    assertFalse(acls(admin + "--add " + consumer).contains("exit code"));
    expect(acls(admin + "--list --topic orders"), "User:shop, host=\\*, operation=WRITE", "=READ");
    expect(acls(admin + "--add --deny-principal User:shop --operation Read --topic orders"),
        "no DENY rules", "^exit code 1");

    var login = Clients.login("SCRAM-SHA-512", "shop", "shop-password");
    login.putAll(
        Map.of("transactional.id", "shop", "group.id", "shop", "auto.offset.reset", "earliest"));
    try (var sender = Clients.producer(login); var member = Clients.consumer(login)) {
      sender.initTransactions();
      sender.beginTransaction();
      sender.send(new ProducerRecord<>("orders", Clients.bytes("tea")));
      sender.commitTransaction();
      assertEquals("", acls(admin + "--remove --force " + producer));
      member.subscribe(List.of("orders"));
      assertEquals(List.of("tea"), sortedValues(take(member, 1)));
    }
    assertFalse(acls(admin + "--list --principal User:shop").contains("WRITE"));
  }

  private static String acls(String arguments) {
    return run(AclCommand::main, arguments);
  }

  private static String transactions(String arguments) {
    return run(words -> assertDoesNotThrow(() -> TransactionsCommand.main(words)), arguments);
  }

  private static String topics(String arguments) {
    return run(TopicCommand::main, arguments);
  }

  private static String configs(String arguments) {
    return run(ConfigCommand::main, arguments);
  }

  private static String groups(String arguments) {
    return run(ConsumerGroupCommand::main, arguments);
  }

  private static String shareGroups(String arguments) {
    return run(ShareGroupCommand::main, arguments);
  }

  /** Returns what a tool prints, with single spaces, and its exit code unless that is 0. */
  private static synchronized String run(Consumer<String[]> tool, String arguments) {
    var printed = new ByteArrayOutputStream();
    var output = new PrintStream(printed, true, UTF_8);
    final PrintStream out = System.out;
    final PrintStream err = System.err;
    Exit.setExitProcedure((code, message) -> output.print(code == 0 ? "" : "\nexit code " + code));
    System.setOut(output);
    System.setErr(output);
    try {
      String server = "--bootstrap-server " + Clients.BOOTSTRAP + " ";
      tool.accept((arguments.contains("--bootstrap") ? arguments : server + arguments).split(" "));
    } finally {
      System.setOut(out);
      System.setErr(err);
    }
    return printed.toString(UTF_8).replaceAll("[ \t]+", " ");
  }

  private static void expect(String output, String... patterns) {
    for (String pattern : patterns) {
      assertTrue(Pattern.compile(pattern, Pattern.MULTILINE).matcher(output).find(),
          "no " + pattern + " in:\n" + output);
    }
  }
}
