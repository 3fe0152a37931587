//go:build amqpclients

package amqpclients

import (
	"os"
	"os/exec"
	"reflect"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/plaitmq/plaitmq/test/plaittest"
)

func TestMain(m *testing.M) { plaittest.Main(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var born, binary = time.Unix(1_700_000_000, 0), []byte{0, 0xff, 0xfe, 1}

// authors are the clients in their turn, with the width that each gives to two integers.
var authors = []struct {
	name       string
	small, one any
}{{"go", int64(-7), int32(1)}, {"amqplib", int8(-7), int8(1)}, {"pika", int32(-7), int32(1)}, {"java", int16(-7), int64(1)}}

func typed(small, one any) amqp.Table {
	return amqp.Table{
		"yes": true, "small": small, "large": int64(1 << 40), "text": "café", "binary": binary, "time": born,
		"price": amqp.Decimal{Scale: 2, Value: 1999}, "nothing": nil, "list": []any{one, "two"}, "table": amqp.Table{"inner": "value"},
	}
}

func TestClients(t *testing.T) {
	t.Parallel()
	node := plaittest.Start(t)
	channel := openChannel(t, node)
	check(t, channel.ExchangeDeclare("typed", amqp.ExchangeFanout, true, false, false, false, nil))
	for _, author := range authors {
		_, err := channel.QueueDeclare("typed-"+author.name, true, false, false, false, nil)
		check(t, err)
		check(t, channel.QueueBind("typed-"+author.name, "", "typed", false, nil))
	}
	check(t, channel.Publish("typed", "", false, false, amqp.Publishing{
		AppId: "go", Timestamp: born, Headers: typed(authors[0].small, authors[0].one), Body: binary,
	}))
	check(t, channel.Close())

	secured := plaittest.StartWithApp(t, "all queue app.*", "all exchange app.*")
	suite := func(command *exec.Cmd) *exec.Cmd {
		command.Env = append(command.Environ(), "PLAITTEST_SECURED="+secured.AMQP)
		return command
	}
	t.Run("amqplib", func(t *testing.T) { plaittest.RunSuite(t, suite(plaittest.NodeTest("amqplib.test.js")), node) })
	t.Run("pika", func(t *testing.T) { plaittest.RunSuite(t, suite(plaittest.Pytest("test_pika.py")), node) })
	t.Run("java", func(t *testing.T) {
		classpath := plaittest.Maven(t, "java/target/test-classes", "--file", "java/pom.xml", "compiler:testCompile")
		if plaittest.RunSuite(t, suite(plaittest.JUnit(classpath, "plaitmq.amqp", ".*Test")), node, plaittest.Start(t)) == 0 {
			t.Error("no broker was restarted")
		}
	})

	channel = openChannel(t, node)
	for _, author := range authors {
		got, found, err := channel.Get("typed-go", true)
		check(t, err)
		if want := typed(author.small, author.one); !found || got.AppId != author.name || !reflect.DeepEqual(got.Headers, want) {
			t.Fatalf("got from %q: %#v\nwant from %q: %#v", got.AppId, got.Headers, author.name, want)
		}
	}
}

func openChannel(t *testing.T, node *plaittest.Node) *amqp.Channel {
	t.Helper()
	connection, err := amqp.Dial("amqp://guest:guest@" + node.AMQP)
	check(t, err)
	t.Cleanup(func() { connection.Close() })
	channel, err := connection.Channel()
	check(t, err)
	return channel
}

func TestCelery(t *testing.T) {
	t.Parallel()
	nodes := plaittest.StartCluster(t, nil)
	for _, queueType := range []string{"classic", "quorum"} {
		t.Run(queueType, func(t *testing.T) {
			command := plaittest.Pytest("test_celery.py")
			command.Env = append(os.Environ(), "JOBS_QUEUE_TYPE="+queueType)
			plaittest.RunSuite(t, command, nodes...)
		})
	}
}
