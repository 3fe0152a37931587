package exchange

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/plaitmq/plaitmq/internal/broker/brokertest"
	"github.com/plaitmq/plaitmq/internal/format/amqp"
)

// model routes in the plainest way.
type model struct {
	exchanges map[string]modelExchange
	queues    map[string]bool // whether it is exclusive
	bindings  map[modelBinding]bool
}

type modelExchange struct {
	kind, alternate string
	autoDelete      bool
}

type modelBinding struct {
	from, to, key, mode string
	a, x                int // the wanted values of two headers; 0 for none, and 3 for any
}

func wordsMatch(pattern, words []string) bool {
	switch {
	case len(pattern) == 0:
		return len(words) == 0
	case pattern[0] == "#":
		return wordsMatch(pattern[1:], words) || len(words) > 0 && wordsMatch(pattern, words[1:])
	}
	return len(words) > 0 && (pattern[0] == "*" || pattern[0] == words[0]) && wordsMatch(pattern[1:], words[1:])
}

func wordsOf(key string) []string {
	if key == "" {
		return nil
	}
	return strings.Split(key, ".")
}

func (b modelBinding) matches(kind string, keys []string, a, x int) bool {
	switch kind {
	case Direct:
		return slices.Contains(keys, b.key)
	case Topic:
		return slices.ContainsFunc(keys, func(key string) bool { return wordsMatch(wordsOf(b.key), wordsOf(key)) })
	case Headers:
		var hits []bool
		if b.a != 0 {
			hits = append(hits, a == b.a || b.a == 3 && a != 0)
		}
		if b.x != 0 && strings.HasSuffix(b.mode, "with-x") {
			hits = append(hits, x == b.x || b.x == 3 && x != 0)
		}
		if strings.HasPrefix(b.mode, "any") {
			return slices.Contains(hits, true)
		}
		return !slices.Contains(hits, false)
	}
	return true
}

func (m *model) route(exchange string, keys []string, a, x int, reached map[string]bool) {
	definition, exists := m.exchanges[exchange]
	if !exists || reached[exchange] {
		return
	}
	reached[exchange] = true
	matched := false
	for b := range m.bindings {
		if b.from == exchange && b.matches(definition.kind, keys, a, x) {
			m.route(b.to, keys, a, x, reached)
			matched, reached[b.to] = true, true
		}
	}
	if !matched {
		m.route(definition.alternate, keys, a, x, reached)
	}
}

func (m *model) unbind(b modelBinding) {
	if !m.bindings[b] {
		return
	}
	delete(m.bindings, b)
	if m.exchanges[b.from].autoDelete && !slices.ContainsFunc(slices.Collect(maps.Keys(m.bindings)), func(other modelBinding) bool { return other.from == b.from }) {
		m.delete(b.from)
	}
}

func (m *model) delete(name string) {
	delete(m.exchanges, name)
	delete(m.queues, name)
	for b := range m.bindings {
		if b.from == name || b.to == name {
			m.unbind(b)
		}
	}
}

func headerFields(a, x int) (fields []any) {
	for i, value := range []int{a, x} {
		if value != 0 {
			fields = append(fields, []string{"a", "x-b"}[i], []any{1: int8(1), 2: "two", 3: nil}[value])
		}
	}
	return fields
}

func (b modelBinding) spec() Binding {
	fields := headerFields(b.a, b.x)
	if b.mode != "" {
		fields = append(fields, "x-match", b.mode)
	}
	return Binding{b.from, b.to, b.to[0] == 'x', b.key, table(fields...)}
}

// The node is restarted on the way, so the routes also come from checkpoints and from the log.
func TestRoutingAgreesWithAModel(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 0))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	key := func() string {
		words := make([]string, random.IntN(4))
		for i := range words {
			words[i] = pick("a", "a", "b", "*", "#", "")
		}
		return strings.Join(words, ".")
	}
	node := brokertest.OpenNodes(t, 1)[0]
	m := &model{map[string]modelExchange{}, map[string]bool{}, map[modelBinding]bool{}}
	var made []modelBinding
	for range 3 {
		c := connect(t, serve(t, node.Broker), "model")
		p := c.NewPublisher("test")
		for range 600 {
			x, q := fmt.Sprint("x", random.IntN(8)), fmt.Sprint("q", random.IntN(14))
			_, hasExchange := m.exchanges[x]
			_, hasQueue := m.queues[q]
			switch action := random.IntN(100); {
			case !hasExchange:
				d := modelExchange{pick(Direct, Fanout, Topic, Topic, Headers), pick("x0", "x1", "none"), action < 30}
				// The padding fills segments.
				arguments := table("alternate-exchange", d.alternate, "padding", strings.Repeat(".", 10_000))
				must(t, c.DeclareExchange(t.Context(), ExchangeSpec{Name: x, Type: d.kind, AutoDelete: d.autoDelete, Arguments: arguments}))
				m.exchanges[x] = d
			case !hasQueue:
				m.queues[q] = action < 40
				c.declareSpec(QueueSpec{Name: q, Exclusive: m.queues[q]})
			case action < 2:
				must(t, c.DeleteExchange(t.Context(), x, false))
				m.delete(x)
			case action < 5:
				must(t, second(c.DeleteQueue(t.Context(), q, false, false)))
				m.delete(q)
			case action < 25 && len(m.bindings) > 0:
				b := made[len(made)-1-random.IntN(min(len(made), 100))]
				must(t, c.Unbind(t.Context(), b.spec()))
				m.unbind(b)
			default:
				b := modelBinding{x, q, key(), pick("", "all", "any", "all-with-x", "any-with-x"), random.IntN(4), random.IntN(4)}
				if to := fmt.Sprint("x", random.IntN(8)); action < 33 && m.exchanges[to].kind != "" {
					b.to = to
				}
				must(t, c.Bind(t.Context(), b.spec()))
				m.bindings[b], made = true, append(made, b)
			}
			keys := []string{key(), key()}[:1+random.IntN(2)]
			for range 3 { // the same key again may not get the same route
				a, b, reached := random.IntN(3), random.IntN(3), map[string]bool{}
				fields := append(headerFields(a, b), "padding", strings.Repeat(".", random.IntN(2*maxScannedHeaderBytes)))
				if len(keys) > 1 {
					fields = append(fields, pick("CC", "BCC"), []any{keys[1]})
				}
				to, err := p.admit(t.Context(), newMessage(x, keys[0], "", amqp.Properties{Headers: table(fields...)}), nil)
				if m.route(x, keys, a, b, reached); len(reached) == 0 {
					refusedAs(t, err, ErrNotFound, x)
					continue
				}
				must(t, err)
				var got []string
				for _, target := range to.targets.items {
					got = append(got, target.queue.Name)
				}
				want := slices.DeleteFunc(slices.Sorted(maps.Keys(reached)), func(name string) bool { return name[0] == 'x' })
				if slices.Sort(got); !slices.Equal(got, want) {
					t.Fatalf("from %s, %q with headers %d and %d reaches %v, want %v, in %v", x, keys, a, b, got, want, m)
				}
			}
		}
		bindings, err := c.Bindings(t.Context())
		must(t, err)
		equal(t, "bindings", len(bindings), len(m.bindings))
		c.Close(t.Context())
		for name, exclusive := range m.queues {
			if exclusive {
				m.delete(name)
			}
		}
		c.s.Close()
		node.CutPower(random)
		node.Start()
	}
}

func TestPatternsTakeBoundedWork(t *testing.T) {
	c := alone(t)
	c.declareQueue("q")
	c.bind("amq.topic", strings.Repeat("#.a.", 63)+"b", "q")
	equal(t, "routed", c.publish("amq.topic", strings.Repeat("a.", 127)+"c", ""), false)
	equal(t, "routed", c.publish("amq.topic", strings.Repeat("a.", 127)+"b", ""), true)

	c.declareSpec(QueueSpec{Name: "own", Exclusive: true})
	for i := range 50 {
		c.bind("amq.topic", fmt.Sprint("#.", i, strings.Repeat(".#", 120)), "own")
	}
	var words strings.Builder
	for i := range 50 {
		fmt.Fprint(&words, i, ".")
	}
	key := words.String()
	equal(t, "routed", c.publish("amq.topic", key, ""), true)
	costly := amqp.Properties{Headers: table("CC", slices.Repeat([]any{key}, 999))}
	refusedAs(t, second(c.try(newMessage("amq.topic", "", "", costly))), ErrPrecondition, "steps")

	c.bind("amq.match", "", "q", append(slices.Repeat([]any{"k", []any{int8(1)}}, 10_000), "x-match", "any")...)
	equal(t, "routed", c.publish("amq.match", "", "", "k", make([]any, 120_000)), false) // or it takes minutes
	equal(t, "routed", c.publish("amq.match", "", "", "k", []any{int64(1)}), true)
}
