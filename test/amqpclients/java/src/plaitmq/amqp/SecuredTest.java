package plaitmq.amqp;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static plaitmq.amqp.Clients.consume;
import static plaitmq.amqp.Clients.next;

import com.rabbitmq.client.AMQP.BasicProperties;
import com.rabbitmq.client.AuthenticationFailureException;
import java.io.IOException;
import org.junit.jupiter.api.Test;

class SecuredTest {
  @Test
  void userLogsInAndKeepsToItsGrants() throws Exception {
    var factory = Clients.factory("app:app-password@" + System.getenv("PLAITTEST_SECURED"));
    try (var connection = factory.newConnection()) {
      var channel = connection.createChannel();
      channel.queueDeclare("app.java", true, false, false, null);
      String direct = "amq.rabbitmq.reply-to";
      final var replies = consume(channel, direct, true);
      channel.basicPublish("", "app.java", new BasicProperties.Builder().replyTo(direct).build(),
          Clients.bytes("question"));
      String address = next(consume(channel, "app.java", true)).getProperties().getReplyTo();
      channel.basicPublish("", address, null, Clients.bytes("answer"));
      assertEquals("answer", Clients.text(next(replies).getBody()));

      var refusal = assertThrows(IOException.class, () -> channel.basicGet("other", true));
      assertTrue(refusal.getCause().getMessage().contains("ACCESS_REFUSED - read access to queue"));
    }
    factory.setPassword("wrong");
    assertThrows(AuthenticationFailureException.class, factory::newConnection);
  }
}
