package exchange

import (
	"strings"
	"testing"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/broker/brokertest"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/format/amqp"
)

func connectAs(t *testing.T, s *Service, who auth.Principal) *client {
	t.Helper()
	conn, err := s.Connect(t.Context(), "/", who)
	must(t, err)
	c := &client{conn, t, conn.caller.NewBorrower()}
	t.Cleanup(func() { _ = c.borrower.Close(t.Context()) }) // the context has ended
	return c
}

func secured(t *testing.T) (root *client, newUser func(name string, grants ...auth.Grant) *client) {
	t.Parallel()
	b := brokertest.Open(t, brokertest.RequireLogin)
	s := serve(t, b)
	return connectAs(t, s, auth.Itself("a test")), func(name string, grants ...auth.Grant) *client {
		return connectAs(t, s, brokertest.NewUser(t, b, name, grants...))
	}
}

func may(actions auth.Action, on auth.Resource) auth.Grant {
	return auth.Grant{Actions: actions, On: on}
}

func TestAPublisherNeedsItsExchangeOrWhatItNames(t *testing.T) {
	root, newUser := secured(t)
	root.declareExchange("events", Fanout)
	root.declareQueue("jobs")
	root.declareQueue("others")
	root.declareQueue("log", "x-topic", "orders")
	root.bind("events", "", "others")
	toJobs := may(auth.Write, auth.Queue("/", "jobs"))
	c := newUser("ann", may(auth.Write, auth.Exchange("/", "events")), toJobs, may(auth.Write, auth.Queue("/", "log")), may(auth.Write, auth.Topic("new")))
	c.publish("events", "", "by a binding")
	c.publish("", "jobs", "by name")
	c.publish(catalog.TopicsExchange, "new", "to a topic that this creates")
	c.publish(catalog.TopicsExchange, TopicOf("/", "jobs"), "by its topic")
	for _, to := range [][3]string{
		{"", "others"}, {"", "absent"}, {"", "log"}, {"", "jobs", "others"}, {"amq.fanout", ""}, {"absent", ""},
		{catalog.TopicsExchange, "orders"}, {catalog.TopicsExchange, "absent"}, {catalog.TopicsExchange, TopicOf("/", "others")},
	} {
		var properties amqp.Properties
		if to[2] != "" {
			properties.Headers = table("BCC", []any{to[2]})
		}
		refusedAs(t, second(c.try(newMessage(to[0], to[1], "refused", properties))), ErrAccessRefused, "plaitmq user grant ann write")
	}
	equal(t, "the queues", []any{root.drain("jobs"), root.drain("others"), root.drain("log")}, "[[by name by its topic] [by a binding] []]")

	p, m := c.NewPublisher("ann"), newMessage("", "jobs", "", amqp.Properties{})
	must(t, p.Check(t.Context(), m, nil))
	must(t, second(root.caller.Revoke(t.Context(), "ann", toJobs)))
	refusedAs(t, p.Check(t.Context(), m, nil), ErrAccessRefused, "may not write")
}

func TestNoWayLeadsWhereItsMakerMayNotWrite(t *testing.T) {
	root, newUser := secured(t)
	root.declareQueue("theirs", "x-topic", "orders")
	c := newUser("ann", may(auth.All, auth.Queue("/", "my*")), may(auth.All, auth.Exchange("/", auth.Any)), may(auth.Read, auth.Topic(auth.Any)), may(auth.Read, auth.Group("my*")))
	ctx := t.Context()
	c.declareExchange("mine", Fanout)
	c.declareQueue("my-log", "x-topic", "orders")
	queue := func(arguments ...any) error {
		return second(c.DeclareQueue(ctx, QueueSpec{Name: "my-new", Arguments: table(arguments...)}))
	}
	alternate := func(to string) error {
		return c.DeclareExchange(ctx, ExchangeSpec{Name: "new", Type: Fanout, Arguments: table("alternate-exchange", to)})
	}
	for what, err := range map[string]error{
		"dead letters to any queue":     queue("x-dead-letter-exchange", ""),
		"dead letters to their queue":   queue("x-dead-letter-exchange", "", "x-dead-letter-routing-key", "theirs"),
		"dead letters to any topic":     queue("x-dead-letter-exchange", catalog.TopicsExchange),
		"dead letters to a topic":       queue("x-dead-letter-exchange", catalog.TopicsExchange, "x-dead-letter-routing-key", "orders"),
		"a queue as their group":        queue("x-topic", "orders", "x-group", "theirs"),
		"an alternate to any queue":     alternate(""),
		"an alternate to any topic":     alternate(catalog.TopicsExchange),
		"a binding to any topic":        c.Bind(ctx, Binding{Source: "mine", Destination: catalog.TopicsExchange, ToExchange: true}),
		"a binding to a topic's queue":  c.Bind(ctx, Binding{Source: "mine", Destination: "my-log"}),
		"a queue that the server names": second(c.DeclareQueue(ctx, QueueSpec{AutoDelete: true})),
		"their queue":                   second(c.Queue(ctx, "theirs")),
		"another virtual host":          second(c.s.Connect(ctx, "elsewhere", c.who)),
	} {
		if refusedAs(t, err, broker.ErrDenied, "ann"); !strings.Contains(err.Error(), "not allowed") {
			t.Errorf("%s: %v", what, err)
		}
	}
	c.declareQueue("my-source", "x-dead-letter-exchange", "", "x-dead-letter-routing-key", "my-log")
	c.publish("", "my-source", "smuggled")
	c.await("my-source", broker.Reject)
	brokertest.Eventually(t, "the dead letter to be dropped", func() bool { return counted(c.s.metrics.dropped.WithLabelValues(string(noRoute))) == 1 })
	equal(t, "the topic", root.ready("theirs"), 0)

	must(t, second(c.DeclareQueue(ctx, QueueSpec{Name: "my-own", Exclusive: true})))
	c.publish("", "my-own", "private")
	equal(t, "its exclusive queue", c.drain("my-own"), "[private]")
}
