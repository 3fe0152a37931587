package plaitmq;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.io.BufferedReader;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.List;

/** A plaitmq that java_test.go has started, and its command line. */
record Node(String nameServer, String broker, String http) {
  /** Has the default settings. */
  static final Node MAIN = named("main");
  /** Counts no topic as young. */
  static final Node AGED = named("aged");
  /** Checks on a half message five times a second. */
  static final Node INQUISITIVE = named("inquisitive");
  /** Creates no topic on a send. */
  static final Node CLOSED = named("closed");
  /** Requires a login. */
  static final Node SECURED = named("secured");
  /** Belongs to the one test that restarts it. */
  static final Node RESTARTING = named("restarting");

  private static Node named(String name) {
    String[] addresses = System.getProperty("plaitmq." + name, ",,").split(",", -1);
    return new Node(addresses[0], addresses[1], addresses[2]);
  }

  /** Has java_test.go do something to a node, and returns when that is done. */
  static void ask(String request) throws IOException {
    // Not through System.out, which an mqadmin test may have taken over.
    new FileOutputStream(FileDescriptor.out).write((request + "\n").getBytes(UTF_8));
    String answer = new BufferedReader(new InputStreamReader(System.in, UTF_8)).readLine();
    assertEquals("done", answer);
  }

  /** Runs a command, which must succeed, and returns its output. */
  String cli(String... args) throws IOException, InterruptedException {
    List<String> command = new ArrayList<>(List.of(System.getProperty("plaitmq.binary")));
    command.addAll(List.of(args));
    command.addAll(List.of("--server", http));
    Process process = new ProcessBuilder(command).redirectErrorStream(true).start();
    String output = new String(process.getInputStream().readAllBytes(), UTF_8);
    assertEquals(0, process.waitFor(), output);
    return output;
  }

  /** Creates a topic of its own for a test, and returns its name. */
  String newTopic(int queues) throws IOException, InterruptedException {
    String topic = Texts.unique("topic");
    cli("topic", "create", topic, "--queues", Integer.toString(queues));
    return topic;
  }

  /** Returns the number of messages in each queue. */
  List<String> ends(String topic) throws IOException, InterruptedException {
    return Texts.captures(cli("topic", "get", topic, "--json"), "\"end\":(\\d+)");
  }

  /** Waits for a group's positions in a topic, given in the order of its queues. */
  void awaitCursors(String group, String topic, List<String> cursors) throws Exception {
    String pattern = "\"topic\":\"" + topic + "\"[^}]*\"cursor\":(\\w+)";
    Wait.until(group + " to be at " + cursors,
        () -> Texts.captures(cli("group", "get", group, "--json"), pattern).equals(cursors));
  }
}
