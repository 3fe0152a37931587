package plaitmq.rocketmq5;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static plaitmq.rocketmq5.Clients.message;
import static plaitmq.rocketmq5.Clients.receive;
import static plaitmq.rocketmq5.Clients.text;

import java.io.PrintWriter;
import java.io.StringWriter;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.function.Executable;

class SecuredTest {
  private static final String OWN = "app-java";

  @Test
  void userDoesWhatItIsGranted() throws Exception {
    var app = Clients.secured(System.getenv("PLAITTEST_PASSWORD"));
    var builder =
        app.producerBuilder(OWN).setTransactionChecker(half -> TransactionResolution.COMMIT);
    try (var producer = builder.build(); var consumer = app.simple(OWN, OWN)) {
      producer.send(message(OWN, "checked").build(), producer.beginTransaction());
      var got = receive(consumer, 1).get(0);
      assertEquals("checked", text(got));
      consumer.ack(got);
      assertRefused("user \"app\" may not", () -> producer.send(message("private", "x").build()));
    }
  }

  @Test
  void wrongPasswordIsNamed() {
    assertRefused("wrong user or password", () -> Clients.secured("a wrong one").producer(OWN));
  }

  private static void assertRefused(String reason, Executable action) {
    var failure = new StringWriter();
    assertThrows(Exception.class, action).printStackTrace(new PrintWriter(failure));
    assertTrue(failure.toString().contains(reason), failure.toString());
  }
}
