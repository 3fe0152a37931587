package exchange

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/catalog/catalogpb"
	"github.com/plaitmq/plaitmq/internal/format/amqp"
	"github.com/plaitmq/plaitmq/internal/message"
)

// Reasons has the words for why a message is a dead letter.
func Reasons() []string { return slices.Clone(reasons[1:]) }

// KnownQueue is LookUpQueue by what this node knows, for when the catalog has no leader.
func (s *Service) KnownQueue(vhost, name string) (info QueueInfo, found bool) {
	s.catalog.Routes(func(routes *catalog.Routes) {
		if host := routes.Host(vhost); host != nil {
			if q := host.Queue([]byte(name)); q != nil {
				info, found = describeQueue(q.NamedQueue), true
			}
		}
	})
	return info, found
}

// PauseOf returns the pause that is in force for a queue, or nil.
func (c *Conn) PauseOf(q *QueueInfo) *broker.Pause {
	if q.Group != "" {
		return c.s.session.PauseOf(c.s.catalog.Group(q.Group))
	} else if topic := c.s.catalog.Topic(q.Topic); topic != nil {
		return c.s.broker.PauseOfReader(broker.Reader{Work: topic})
	}
	return nil
}

// IsParking reports whether a queue is where another's messages are parked.
func IsParking(queue string) bool { return strings.HasSuffix(queue, parkedSuffix) }

// ParkedFrom is the queue whose messages those are, unless its name had to be shortened.
func ParkedFrom(parking string) string { return strings.TrimSuffix(parking, parkedSuffix) }

// DeadLetters finds those of a replicated queue that has messages of its own. They are in its parking queue, and in
// the queue that its dead-letter exchange leads to. Where that leads to several, each has a copy, and holder must name one.
func (c *Conn) DeadLetters(ctx context.Context, queue, holder string) (*broker.WorkLetters, error) {
	q, err := c.existing(ctx, queue, auth.Read)
	if err != nil {
		return nil, err
	}
	letters := &broker.WorkLetters{Of: q.Source.Topic}
	holders := []string{holder}
	if holder == "" {
		if holders, err = c.holdersOf(q.definition); err != nil {
			return nil, err
		}
	}
	for _, name := range holders {
		in, err := c.existing(ctx, name, auth.Read)
		if err != nil {
			return nil, err
		} else if in.exclusive != nil || in.Source.Topic.Work == nil || in.id == q.id {
			return nil, refuse(ErrPrecondition, "%s cannot keep the dead letters of queue '%s'", c.queueNamed(name), q.Name)
		}
		letters.In = append(letters.In, in.Source.Topic)
	}
	r := &reviver{queue: q.definition, nowMs: c.s.broker.Now().UnixMilli()}
	letters.Explain, letters.Revive = r.explain, r.revive
	return letters, nil
}

func (c *Conn) holdersOf(q *catalogpb.NamedQueue) (names []string, _ error) {
	parked := parkedName(q.Name)
	var hasParked bool
	err := c.look(func(_ *catalog.Routes, host *catalog.VirtualHost, _ *exclusives) {
		keep := func(to *catalog.NamedQueue) {
			if to != nil && to.Work != nil && to.Name != q.Name && to.Name != parked && !slices.Contains(names, to.Name) {
				names = append(names, to.Name)
			}
		}
		if hasParked = host.Queue([]byte(parked)) != nil; q.DeadLetterExchange == nil {
			return
		} else if len(q.DeadLetterExchange) == 0 {
			keep(host.Queue(q.DeadLetterKey))
			return
		}
		reached := []*catalog.Exchange{host.Exchange(q.DeadLetterExchange)}
		for i := 0; i < len(reached) && reached[i] != nil; i++ {
			for _, b := range reached[i].Bindings().Values() {
				if reached[i].Type == Direct && q.DeadLetterKey != nil && b.Key != string(q.DeadLetterKey) {
					continue
				} else if keep(b.ToQueue); b.ToExchange != nil && !slices.Contains(reached, b.ToExchange) {
					reached = append(reached, b.ToExchange)
				}
			}
		}
	})
	if slices.Sort(names); len(names) > 1 {
		return nil, refuse(ErrPrecondition, "the dead letters of queue '%s' may go to %d queues, such as '%s' and '%s', and each may have a copy; name one with --from",
			q.Name, len(names), names[0], names[1])
	} else if hasParked {
		names = append(names, parked)
	}
	return names, err
}

// reviver reads the dead letters of one queue, one at a time.
type reviver struct {
	queue  *catalogpb.NamedQueue
	nowMs  int64
	letter letter
}

// death returns the newest entry of a message's history, if that is of the queue.
func (r *reviver) death(stored *message.Stored) amqp.Table {
	var content amqp.Content
	if stored.Format != message.FormatAMQP || content.Parse(stored.Payload) != nil || r.letter.readStored(content) != nil {
		return nil
	}
	header, _ := r.letter.properties.Headers.Lookup(deathHeader)
	for element := range header.Elements() {
		if entry, _ := element.Decode().(amqp.Table); textOf(entry, "queue") == r.queue.Name {
			return entry
		}
		break
	}
	return nil
}

func (r *reviver) explain(stored *message.Stored) (reason string, tries int, is bool) {
	entry := r.death(stored)
	if entry == nil {
		return "", 0, false
	}
	header, _ := r.letter.properties.Headers.Lookup("x-delivery-count")
	count, _ := header.Int()
	return textOf(entry, "reason"), int(count), true
}

// revive gives a message its first address back, and takes off all that counts its tries.
func (r *reviver) revive(stored *message.Stored, record *message.Record) error {
	entry, l := r.death(stored), &r.letter
	if entry == nil {
		return fmt.Errorf("%w message: it is no dead letter of queue %q", broker.ErrInvalid, r.queue.Name)
	}
	keys, _ := entry.Get("routing-keys")
	if list, _ := keys.([]any); len(list) > 0 {
		key, _ := list[0].(string)
		if exchange := textOf(entry, "exchange"); max(len(key), len(exchange)) <= amqp.MaxShortBytes {
			l.Exchange, l.RoutingKey = []byte(exchange), []byte(key)
		}
	}
	headers, _ := l.properties.Headers.Decode() // it has been checked
	l.properties.Headers = slices.DeleteFunc(headers, func(field amqp.Field) bool {
		return field.Name == deathHeader || field.Name == "x-delivery-count" ||
			strings.HasPrefix(field.Name, "x-first-death-") || strings.HasPrefix(field.Name, "x-last-death-")
	}).Encode()
	l.encode()
	l.Fill(record, &l.properties, r.nowMs)
	normal := uint8(r.queue.GetNormalPriority())
	record.Terms = message.Terms{Priority: max(l.properties.Priority, normal) - normal}
	return nil
}
