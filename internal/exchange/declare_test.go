package exchange

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/broker/brokertest"
	"github.com/plaitmq/plaitmq/internal/catalog"
)

func TestWrongArguments(t *testing.T) {
	c := alone(t)
	for text, arguments := range map[string][]any{
		"invalid arg 'x-expires' for queue 'q' in vhost '/': {value_zero,0}": {"x-expires", 0},
		"{value_negative,-1}":            {"x-message-ttl", int8(-1)},
		"{value_too_large,315360000001}": {"x-message-ttl", 315_360_000_001},
		"expected integer, got double":   {"x-max-length", 10.0},
		"{value_too_large,256}":          {"x-max-priority", 256},
		"{unacceptable_type,long}":       {"x-dead-letter-exchange", 1},
		"routing_key_but_no_dlx_defined": {"x-dead-letter-routing-key", "k"},
		"'x-overflow'":                   {"x-overflow", "drop-tail"},
		"{unacceptable_type,longstr}":    {"x-single-active-consumer", "true"},
		"streams are not supported":      {"x-queue-type", "stream"},
		"it is for streams":              {"x-max-age", "1D"},
		"invalid property 'non-durable'": {"x-queue-type", "quorum"},
		"cannot be combined":             {"x-topic", "t", "x-max-length", 1},
		"it needs x-topic":               {"x-group", "g"},
		"topic name":                     {"x-topic", "a b"},
		"{value_negative,-2}":            {"x-policy", table("x-max-length", -2)},
	} {
		refusedAs(t, second(c.DeclareQueue(t.Context(), QueueSpec{Name: "q", Arguments: table(arguments...)})), ErrPrecondition, text)
	}
	refusedAs(t, second(c.DeclareQueue(t.Context(), QueueSpec{Name: "amq.q"})), ErrAccessRefused, "reserved prefix")
	refusedAs(t, second(c.DeclareQueue(t.Context(), QueueSpec{Name: "\xff"})), ErrPrecondition, "UTF-8")
	refusedAs(t, c.DeclareExchange(t.Context(), ExchangeSpec{Name: "x", Type: "other"}), ErrPrecondition, "unknown exchange type 'other'")
	refusedAs(t, c.DeclareExchange(t.Context(), ExchangeSpec{Name: "x", Type: Delayed}), ErrPrecondition, "x-delayed-type")
	refusedAs(t, c.DeclareExchange(t.Context(), ExchangeSpec{Name: "amq.x", Type: Direct}), ErrAccessRefused, "reserved prefix")
	refusedAs(t, c.DeleteExchange(t.Context(), "amq.direct", false), ErrAccessRefused, "system exchange")
	equal(t, "topics", c.session.Topics(), []any{})

	c.declareQueue("q")
	refusedAs(t, c.Bind(t.Context(), Binding{Destination: "q"}), ErrAccessRefused, "default exchange")
	refusedAs(t, c.Bind(t.Context(), Binding{Source: "x", Destination: "q"}), ErrNotFound, "no exchange 'x' in vhost '/'")
	refusedAs(t, c.Bind(t.Context(), Binding{Source: "amq.topic", Destination: "r"}), ErrNotFound, "no queue 'r'")
	refusedAs(t, c.Bind(t.Context(), Binding{Source: "amq.match", Destination: "q", Arguments: table("x-match", "most")}), ErrPrecondition, "x-match")
}

func TestSecondDeclare(t *testing.T) {
	c := alone(t)
	c.declareQueue("q", "x-message-ttl", int32(60_000), "x-queue-type", "quorum", "x-policy", table("x-max-length", 1), "note", 1)
	c.declareExchange("x", Direct, "alternate-exchange", "y")
	c.bind("x", "k", "q", "a", 1, "b", 2)
	c.publish("x", "k", "1")
	c.publish("x", "k", "2")

	before := c.s.catalog.Revision()
	equal(t, "state", c.declareSpec(QueueSpec{Name: "q\r\n", Durable: true, Arguments: table("x-message-ttl", uint16(60_000))}), QueueState{"q", 1, 0})
	c.declareExchange("x", Direct, "alternate-exchange", "y")
	c.bind("x", "k", "q", "b", 2, "a", 1)
	must(t, c.DeclareExchange(t.Context(), ExchangeSpec{Name: "amq.topic", Type: Topic, Durable: true}))
	must(t, c.Unbind(t.Context(), Binding{Source: "x", Destination: "q", Key: "k"}))
	must(t, c.Unbind(t.Context(), Binding{Source: "none", Destination: "none"}))
	must(t, c.DeleteExchange(t.Context(), "none", true))
	must(t, second(c.DeleteQueue(t.Context(), "none", true, true)))
	own := c.declareSpec(QueueSpec{Exclusive: true}).Name
	c.bind("x", "k", own)
	must(t, second(c.DeleteQueue(t.Context(), own, false, false)))
	equal(t, "the catalog's revision", c.s.catalog.Revision(), before)

	for text, spec := range map[string]QueueSpec{
		"inequivalent arg 'durable' for queue 'q' in vhost '/': received 'false' but current is 'true'": {},
		"received none but current is the value '60000' of type 'signedint'":                            {Durable: true},
		"received '5' but current is '60000'":                                                           {Durable: true, Arguments: table("x-message-ttl", 5)},
		"received 'classic' but current is 'quorum'":                                                    {Durable: true, Arguments: table("x-queue-type", "classic")},
	} {
		spec.Name = "q"
		refusedAs(t, second(c.DeclareQueue(t.Context(), spec)), ErrPrecondition, text)
	}
	refusedAs(t, second(c.DeclareQueue(t.Context(), QueueSpec{Name: "q", Exclusive: true})), ErrLocked, "queue 'q'")
	refusedAs(t, c.DeclareExchange(t.Context(), ExchangeSpec{Name: "x", Type: Direct}), ErrPrecondition, "alternate-exchange")
	refusedAs(t, c.DeleteExchange(t.Context(), "x", true), ErrPrecondition, "in use")
	refusedAs(t, second(c.DeleteQueue(t.Context(), "q", false, true)), ErrPrecondition, "not empty")
	c.consume("q")
	refusedAs(t, second(c.DeleteQueue(t.Context(), "q", true, false)), ErrPrecondition, "in use")
}

func TestExclusiveQueueHasOneOwner(t *testing.T) {
	c := alone(t)
	other := connect(t, c.s, "/")
	c.declareSpec(QueueSpec{Name: "q", Exclusive: true})
	c.declareSpec(QueueSpec{Name: "q", Exclusive: true, Durable: true})
	for _, err := range []error{
		second(c.DeclareQueue(t.Context(), QueueSpec{Name: "q"})),
		second(other.DeclareQueue(t.Context(), QueueSpec{Name: "q", Exclusive: true})),
		second(other.CheckQueue(t.Context(), "q")),
		second(other.Queue(t.Context(), "q")),
		second(other.Purge(t.Context(), "q")),
		second(other.DeleteQueue(t.Context(), "q", false, false)),
		other.Bind(t.Context(), Binding{Source: "amq.direct", Destination: "q"}),
	} {
		refusedAs(t, err, ErrLocked, "exclusive access")
	}
	other.publish("", "q", "hello")
	equal(t, "bodies", c.drain("q"), []string{"hello"})

	// A binding does not pass to an exchange's namesake.
	c.declareExchange("x", Fanout)
	c.bind("x", "", "q")
	must(t, c.DeleteExchange(t.Context(), "x", false))
	c.declareExchange("x", Fanout)
	equal(t, "routed", c.publish("x", "", ""), false)

	c.Close(t.Context())
	equal(t, "routed", other.publish("", "q", ""), false)
	equal(t, "bytes", c.s.exclusives.ownBytes, 0)
}

func TestUnusedThingsGo(t *testing.T) {
	c := alone(t)
	for _, name := range []string{"outer", "inner", "fresh", "orphan"} {
		must(t, c.DeclareExchange(t.Context(), ExchangeSpec{Name: name, Type: Fanout, AutoDelete: true}))
	}
	must(t, c.Bind(t.Context(), Binding{Source: "outer", Destination: "inner", ToExchange: true}))
	c.declareSpec(QueueSpec{Name: "unconsumed", AutoDelete: true})
	for _, exclusive := range []bool{false, true} {
		name := fmt.Sprint("q-", exclusive)
		c.declareSpec(QueueSpec{Name: name, AutoDelete: true, Exclusive: exclusive})
		c.bind("inner", "", name)
	}
	for _, name := range []string{"q-false", "q-true"} {
		q, first, _ := c.consume(name)
		_, last, _ := c.consume(name)
		for _, consumer := range []*broker.Consumer{first, last} {
			equal(t, "still there", c.has(name) && c.hasExchange("inner") && c.hasExchange("outer"), true)
			consumer.Cancel(t.Context())
			c.ConsumerGone(t.Context(), q)
		}
		equal(t, name, c.has(name), false)
	}
	equal(t, "exchanges", c.hasExchange("inner") || c.hasExchange("outer"), false)

	// Nobody says that these have gone.
	c.declareSpec(QueueSpec{Name: "abandoned", AutoDelete: true})
	_, consumer, _ := c.consume("abandoned")
	consumer.Cancel(t.Context())
	c.declareQueue("expires", "x-expires", 100)
	c.declareSpec(QueueSpec{Name: "own", Exclusive: true, Arguments: table("x-expires", 100)})
	c.declareQueue("later", "x-expires", 3_600_000)
	c.declareQueue("bound")
	c.bind("orphan", "", "bound")
	must(t, c.session.DeleteTopic(t.Context(), TopicOf("/", "bound")))
	equal(t, "the deleted topic's queue", c.has("bound"), false)
	brokertest.Eventually(t, "them go", func() bool {
		return !c.has("abandoned") && !c.has("expires") && !c.has("own") && !c.hasExchange("orphan")
	})
	equal(t, "the others", c.has("unconsumed") && c.has("later") && c.hasExchange("fresh"), true)
}

func TestVirtualHosts(t *testing.T) {
	c := alone(t)
	shop := connect(t, c.s, "shop")
	for _, in := range []*client{c, shop} {
		in.declareQueue("orders")
		in.bind("amq.fanout", "", "orders")
		in.publish("amq.fanout", "", in.host.Name)
	}
	shop.declareExchange("later", Delayed, "x-delayed-type", Direct)
	equal(t, "routed to another vhost's queue", shop.publish(catalog.TopicsExchange, TopicOf("/", "orders"), ""), false)
	equal(t, "bodies", c.drain("orders"), []string{"/"})
	hosts, err := c.s.VirtualHosts(t.Context(), c.who)
	must(t, err)
	equal(t, "hosts", hosts, []VirtualHostInfo{{"/", 0, 1, 1}, {"shop", 1, 1, 1}})

	must(t, c.s.DeleteVirtualHost(t.Context(), "shop", guest))
	equal(t, "gone", []bool{c.Gone(), shop.Gone()}, "[false true]")
	equal(t, "topics", len(c.session.Topics()), 1)
	refusedAs(t, second(c.s.Manage(t.Context(), "shop", guest)), ErrNoVirtualHost, "vhost shop not found")
	equal(t, "the namesake's queue", connect(t, c.s, "shop").has("orders"), false)
	refusedAs(t, second(shop.try(newMessage("", "orders", "", plain))), ErrNoVirtualHost, "deleted")

	strict := serve(t, brokertest.Open(t, func(o *broker.Options) { o.AutoCreateTopics = false }))
	refusedAs(t, second(strict.Connect(t.Context(), "shop", guest)), ErrNoVirtualHost, "vhost shop not found")
	equal(t, "routed to no topic", connect(t, strict, "/").publish(catalog.TopicsExchange, "orders", ""), false)
}

func TestTopicNames(t *testing.T) {
	t.Parallel()
	equal(t, "plain", TopicOf("/", "order_events-2"), "amqp--order_events-2")
	equal(t, "escaped", TopicOf("shop", "a.b"), "amqp--a__2Eb__in_shop")
	random, owners, accepted := rand.New(rand.NewPCG(1, 2)), map[string]string{}, regexp.MustCompile(`^[a-zA-Z0-9_-]{1,127}$`)
	pieces := []string{"_", "__", "a", ".", "2E", "5F", "in", "delayed", "/", strings.Repeat("é", 12)}
	name := func() (text string) {
		for range 1 + random.IntN(4) {
			text += pieces[random.IntN(len(pieces))]
		}
		return text
	}
	for range 10_000 {
		vhost, queue := []string{"/", "a", "_a", name()}[random.IntN(4)], name()
		for kind, topic := range []string{TopicOf(vhost, queue), delayTopicOf(vhost, queue)} {
			owner := fmt.Sprintf("%d %q %q", kind, vhost, queue)
			if other, taken := owners[topic]; taken && other != owner || !accepted.MatchString(topic) {
				t.Fatalf("%s has topic %q, as has %s", owner, topic, other)
			}
			owners[topic] = owner
		}
	}
}

func TestQueueTopicsAreReserved(t *testing.T) {
	c := alone(t)
	name := TopicOf("/", "q")
	refusedAs(t, second(c.session.TopicForSend(t.Context(), name, 0)), broker.ErrNoTopic, name)
	refusedAs(t, second(c.session.CreateTopic(t.Context(), broker.NewTopicSpec(name, 1))), broker.ErrInvalid, "belong to AMQP queues")
	c.declareQueue("q")
	for text, edit := range map[string]func(*broker.TopicSpec){
		"one queue":     func(spec *broker.TopicSpec) { spec.WriteQueues = 2 },
		"x-message-ttl": func(spec *broker.TopicSpec) { spec.Attributes[catalog.RetentionMsAttribute] = "1000" },
	} {
		refusedAs(t, second(c.session.ChangeTopic(t.Context(), name, func(spec *broker.TopicSpec) error { edit(spec); return nil })), broker.ErrInvalid, text)
	}
}
