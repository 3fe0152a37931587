package exchange

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/catalog/catalogpb"
	"github.com/plaitmq/plaitmq/internal/format/amqp"
)

// loss is why no queue took a dead letter.
type loss string

const (
	noRoute loss = "unroutable"
	inCycle loss = "cycle"
	refused loss = "refused"
)

// routeDead is called with the dead letters of a queue, and with the messages of a delayed-message
// exchange whose time has come. After an error it gets them again, and their tickets see to it
// that no queue takes one twice.
func (s *Service) routeDead(ctx context.Context, from *catalog.Topic, dead []broker.Dead) error {
	if s.ctx.Err() != nil {
		return fmt.Errorf("%w: the node is stopping", broker.ErrUnavailable)
	}
	var queue *catalogpb.NamedQueue
	var delayer *catalog.Exchange
	var host *catalog.VirtualHost
	var lasting bool
	if err := s.sync(ctx); err != nil {
		return err
	}
	s.look(func(routes *catalog.Routes, exclusive *exclusives) {
		if own := exclusive.byTopic[from.Queues[0]]; own != nil {
			queue, host = own.definition, routes.HostByID(own.definition.Host)
		} else if q, x := routes.Owner(from); q != nil {
			queue, host, lasting = q.NamedQueue, q.In, true
		} else if x != nil {
			delayer, host = x, x.In
		}
	})
	if host == nil {
		return nil // it has been deleted, with its messages
	}
	p, viewer, tally := s.copier(host), amqp.Viewer{}, tally{}
	if waiting, known := s.waitingTickets.Load(from.Queues[0]); known {
		for len(dead) > 0 && dead[0].Ticket.Number < waiting.(int64) {
			dead = dead[1:]
		}
	}
	var stop error
	for i := 0; i < len(dead) && stop == nil; i++ {
		content, err := viewer.View(&dead[i].Stored, queue.GetName())
		if err == nil {
			err = p.letter.readStored(content)
		}
		if p.letter.ticket = dead[i].Ticket; err == nil && delayer != nil {
			err = p.release(ctx, &p.letter, delayer, &tally)
		} else if err == nil {
			err = p.bury(ctx, &p.letter, death{queue, dead[i].Reason, dead[i].Returns, lasting}, &tally)
		}
		p.deadLetterOverflow(ctx)
		p.count, stop = p.count+1, err
	}
	routed := p.count
	failures, err := p.flushAndWait(ctx)
	if err != nil {
		return err
	}
	for _, failure := range failures {
		if unavailable(failure) || failure != nil && queue.GetKeepsDeadLetters() {
			return failure
		} else if failure != nil {
			tally.lose(refused)
		}
	}
	s.count(&tally, from.Name)
	if stop == nil {
		s.waitingTickets.Delete(from.Queues[0])
	} else if lasting {
		s.waitingTickets.Store(from.Queues[0], dead[routed-1].Ticket.Number)
	}
	return stop
}

// tally is counted once the messages are stored, so that a second attempt does not count them again.
type tally struct {
	dead               [len(reasons)]int
	lost               map[loss]int
	parked, unroutable int
}

func (t *tally) lose(cause loss) {
	if t.lost == nil {
		t.lost = map[loss]int{}
	}
	t.lost[cause]++
}

func (s *Service) count(t *tally, topic string) {
	for reason, count := range t.dead {
		if count > 0 {
			s.metrics.dead.WithLabelValues(reasons[reason]).Add(float64(count))
		}
	}
	for cause, count := range t.lost {
		s.metrics.dropped.WithLabelValues(string(cause)).Add(float64(count))
		s.complain("no queue took some dead letters, and they are dropped", "topic", topic, "cause", cause, "messages", count)
	}
	if t.parked > 0 {
		s.metrics.parked.Add(float64(t.parked))
		s.complain("messages past their delivery limit are parked in the queue's namesake that ends in .parked", "topic", topic, "messages", t.parked)
	}
	s.metrics.unroutable.Add(float64(t.unroutable))
}

// findForCopy takes a message that is too much work for unroutable, as it has no publisher to refuse.
func (p *Publisher) findForCopy(ctx context.Context, exchange []byte, l *letter) (*route, error) {
	p.router.restrict(p.c.s.broker.RequiresLogin())
	to, err := p.find(ctx, exchange, l)
	if errors.Is(err, errTooMuchRouting) {
		return &route{}, nil
	}
	return to, err
}

// release routes a message whose delay has ended.
func (p *Publisher) release(ctx context.Context, l *letter, from *catalog.Exchange, t *tally) error {
	if ms := delayMs(l.properties.Headers); ms > 0 {
		l.properties.SetHeader(delayHeader, narrowest(-ms))
		l.encode()
	}
	to, err := p.findForCopy(ctx, []byte(from.Name), l)
	if err != nil {
		return err
	} else if to.isEmpty() {
		t.unroutable++
	} else if _, err := p.store(l, to); unavailable(err) {
		return err
	} else if err != nil {
		t.lose(refused)
	}
	return nil
}

// narrowest suits the clients that read a header as the type that they wrote, which is mostly 32 bits.
func narrowest(number int64) any {
	if number == int64(int32(number)) {
		return int32(number)
	}
	return number
}

// bury sends a dead letter on from the queue that it has left.
func (p *Publisher) bury(ctx context.Context, l *letter, d death, t *tally) error {
	history := p.recordDeath(l, d)
	taken, cause := 0, noRoute
	if d.queue.DeadLetterExchange != nil {
		to, err := p.findForCopy(ctx, l.Exchange, l)
		if err != nil {
			return err
		}
		onward := route{delays: to.delays}
		onward.targets.items = slices.DeleteFunc(slices.Clone(to.targets.items), func(t target) bool { return history.cyclesTo(t.definition()) })
		if !to.isEmpty() {
			cause = inCycle
		}
		if taken, err = p.store(l, &onward); unavailable(err) {
			return err
		} else if err != nil && d.queue.KeepsDeadLetters && d.lasting {
			return fmt.Errorf("a dead letter of queue %q waits: %w", d.queue.Name, err)
		} else if err != nil {
			cause = refused
		}
	}
	switch {
	case taken > 0:
	case d.queue.KeepsDeadLetters && d.lasting && cause == noRoute:
		return fmt.Errorf("a dead letter of queue %q waits until exchange %q routes it", d.queue.Name, l.Exchange)
	case d.reason == broker.ReturnedTooOften && d.lasting:
		if err := p.park(ctx, l, parkedName(d.queue.Name)); err != nil {
			return err
		}
		t.parked++
	default:
		t.lose(cause)
	}
	t.dead[d.reason]++
	return nil
}

// park stores a message in a queue, which it creates if there is none.
func (p *Publisher) park(ctx context.Context, l *letter, name string) error {
	q, err := p.c.find(name)
	if q == nil && err == nil {
		definition, _ := p.c.defineQueue(QueueSpec{Name: name, Durable: true}) // there are no arguments to be wrong
		if _, err = p.c.declare(ctx, definition, false); err == nil {
			q, err = p.c.find(name)
		}
	}
	if err != nil {
		return err
	} else if q == nil || q.exclusive != nil {
		return fmt.Errorf("a message waits to be parked in queue %q, which is gone or exclusive", name)
	}
	var to route
	to.targets.add(target{topic: q.Source.Topic})
	_, err = p.store(l, &to)
	return err
}

// deadLetterOverflow sends on the present message from each queue that has refused it, under
// reject-publish-dlx. Its publisher is told that it failed, whatever comes of that.
func (p *Publisher) deadLetterOverflow(ctx context.Context) {
	if len(p.overflowed) == 0 {
		return
	}
	var left set[*catalogpb.NamedQueue]
	var l letter
	for next := 0; next < len(p.overflowed); next++ { // bury may add more
		o, t := p.overflowed[next], tally{}
		if !left.add(o.queue) {
			continue
		}
		err := l.readStored(o.content)
		if l.ticket = o.ticket; errors.Join(err, p.bury(ctx, &l, death{queue: o.queue, reason: broker.Overflowed}, &t)) != nil {
			t.lose(refused)
		}
		p.c.s.count(&t, o.queue.Topic)
	}
	p.overflowed = nil
}
