package plaitmq;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.PrintStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.tools.command.MQAdminStartup;

/** Runs mqadmin's own main method inside this JVM, which saves starting one for each command. */
final class Mqadmin {
  private Mqadmin() {}

  /** Returns the output of a command that printed no exception, its only sign of failure. */
  static String mqadmin(String format, Object... values) {
    String output = attempt(format, values);
    assertFalse(output.contains("Exception"), output);
    return output;
  }

  /** Returns all that a command printed. The command is split at spaces. */
  static String attempt(String format, Object... values) {
    return attempt(Node.MAIN, format, values);
  }

  static String attempt(Node node, String format, Object... values) {
    return attemptAs(null, node, format, values);
  }

  static synchronized String attemptAs(RPCHook user, Node node, String format, Object... values) {
    String[] args = (format.formatted(values) + " -n " + node.nameServer()).split(" ");
    forgetCommands();
    var output = new ByteArrayOutputStream();
    PrintStream out = System.out;
    PrintStream err = System.err;
    try (var capture = new PrintStream(output, true, UTF_8)) {
      System.setOut(capture);
      System.setErr(capture);
      MQAdminStartup.main0(args, user);
    } finally {
      System.setOut(out);
      System.setErr(err);
    }
    return output.toString(UTF_8);
  }

  /** Some commands can run only once, and mqadmin keeps them in a list whose name varies. */
  private static void forgetCommands() {
    for (var field : MQAdminStartup.class.getDeclaredFields()) {
      if (field.getType() == List.class) {
        field.setAccessible(true);
        assertDoesNotThrow(() -> ((List<?>) field.get(null)).clear());
      }
    }
  }

  /** Reads and removes the file in which a query left a message's body. */
  static String takeBody(String output) throws IOException {
    List<String> paths = Texts.captures(output, "^Message Body Path: +(\\S+)");
    assertEquals(1, paths.size(), output);
    Path path = Path.of(paths.get(0));
    String body = Files.readString(path);
    Files.delete(path);
    return body;
  }
}
