package plaitmq.rocketmq5;

import static org.junit.jupiter.api.Assertions.assertEquals;

import com.google.gson.Gson;
import com.google.gson.JsonObject;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse.BodyHandlers;
import java.util.Map;
import java.util.UUID;

/** The native API of the first node, which no test kills. */
final class Api {
  private static final String NODE = System.getenv("PLAITTEST_HTTP").split(",")[0];
  private static final HttpClient HTTP =
      HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
  private static final Gson JSON = new Gson();

  private Api() {}

  static JsonObject call(String method, Map<String, ?> request) throws Exception {
    var post = HttpRequest.newBuilder(URI.create("http://" + NODE + "/plaitmq.v1." + method))
        .header("Content-Type", "application/json")
        .POST(BodyPublishers.ofString(JSON.toJson(request)));
    var response = HTTP.send(post.build(), BodyHandlers.ofString());
    assertEquals(200, response.statusCode(), response.body());
    return JSON.fromJson(response.body(), JsonObject.class);
  }

  static String newTopic(int queues) throws Exception {
    String name = "topic-" + UUID.randomUUID();
    call("TopicService/CreateTopic",
        Map.of("name", name, "settings", Map.of("readQueues", queues, "writeQueues", queues)));
    return name;
  }

  static String newGroup() throws Exception {
    return newGroup(Map.of());
  }

  static String newGroup(Map<String, ?> settings) throws Exception {
    String name = "group-" + UUID.randomUUID();
    call("GroupService/CreateGroup", Map.of("name", name, "settings", settings));
    return name;
  }

  static void untilSettled(String group) throws Exception {
    Clients.until("no lag", () -> call("GroupService/GetGroup", Map.of("name", group))
        .getAsJsonObject("group").get("lag").getAsLong() == 0);
  }
}
