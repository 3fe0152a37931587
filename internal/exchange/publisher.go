package exchange

import (
	"context"
	"errors"
	"time"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/format/amqp"
	"github.com/plaitmq/plaitmq/internal/message"
)

// keptBatchBytes is the largest batch whose memory a publisher keeps.
const keptBatchBytes = 2 << 20

// Message is a message as its publisher gave it. Its slices are borrowed.
type Message struct {
	Exchange, RoutingKey []byte
	// Properties are the property flags and list of a content header.
	Properties, Body []byte
}

// Publisher routes one connection's messages, and stores them in batches. It is for one goroutine.
type Publisher struct {
	c      *Conn
	router router
	letter letter
	record message.Record
	permit permit

	// The rest is about what was added since the last Flush.
	count int
	nowMs int64
	// staleness is why this node may not know every definition.
	staleness error
	batch     broker.Batch
	owners    []int32 // the number of the message, for each of the batch's records
	abroad    map[uint64]*consignment
	flight    *flight
	// overflowed has the messages that are to be dead letters of the queues that refused them.
	overflowed []overflow

	// isCopy says that the messages were checked and charged for before, and stored that a queue has had them.
	isCopy, stored bool
	// detached keeps it from waiting for another node, which may be waiting for it.
	detached bool

	name      string
	client    broker.Client
	limited   bool
	notBefore time.Time
}

// NewPublisher returns one that needs no closing. Traffic is charged to the client of that name.
func (c *Conn) NewPublisher(client string) *Publisher { return &Publisher{c: c, name: client} }

// Len counts the messages since the last Flush, routed or not.
func (p *Publisher) Len() int { return p.count }

// Bytes is what they take for all their queues.
func (p *Publisher) Bytes() int {
	bytes := p.batch.Bytes()
	for _, c := range p.abroad {
		bytes += c.bytes
	}
	return bytes
}

// Add routes a message and copies it. replies is nil unless its channel listens for them.
// An error is the channel's end, and the message is then no part of the next Flush. Add checks
// expiration, user_id, reply_to, CC, BCC and size. It may block, as Flush does.
func (p *Publisher) Add(ctx context.Context, m *Message, replies *Replies) (routed bool, _ error) {
	to, err := p.admit(ctx, m, replies)
	if unavailable(err) {
		p.fail(err)
		p.count++
		return true, nil
	} else if err != nil {
		return false, err
	}
	if routed = !to.isEmpty(); !routed {
		p.c.s.metrics.unroutable.Inc()
	} else if taken, err := p.store(&p.letter, to); err != nil {
		if taken == 0 && len(p.overflowed) == 0 && !errors.Is(err, broker.ErrQueueFull) && !unavailable(err) {
			return false, asRefusal(err)
		}
		p.fail(err)
	}
	p.deadLetterOverflow(ctx)
	p.count++
	return routed, nil
}

// Check returns the error that Add would, for a message that waits for its transaction.
func (p *Publisher) Check(ctx context.Context, m *Message, replies *Replies) error {
	if _, err := p.admit(ctx, m, replies); !unavailable(err) {
		return err
	}
	return nil
}

// unavailable tells an error that earns a nack from one that the publisher has caused.
func unavailable(err error) bool {
	return err != nil && (errors.Is(err, broker.ErrUnavailable) || errors.Is(err, broker.ErrOutcomeUnknown) || errors.Is(err, broker.ErrDiskFull))
}

func asRefusal(err error) error {
	if errors.Is(err, broker.ErrDenied) {
		return refuse(ErrAccessRefused, "%s", err)
	}
	return refuse(ErrPrecondition, "%s", err)
}

// begin prepares for a batch's first message.
func (p *Publisher) begin() {
	s := p.c.s
	p.nowMs = s.broker.Now().UnixMilli()
	if !p.isCopy {
		p.client, p.limited = p.c.session.Client(p.name, p.client), s.broker.HasLimits()
	}
}

// admit checks a message, makes it p.letter, and finds its route.
func (p *Publisher) admit(ctx context.Context, m *Message, replies *Replies) (*route, error) {
	if p.count == 0 {
		p.begin()
		p.staleness = p.c.s.refresh(ctx)
	}
	l, properties := &p.letter, &p.letter.properties
	if limit := p.c.s.broker.MaxMessageBytes(); len(m.Body) > limit {
		return nil, refuse(ErrPrecondition, "message size %d is larger than configured max size %d", len(m.Body), limit)
	} else if err := l.read(amqp.Content(*m)); err != nil {
		return nil, err
	} else if err := p.mayPublish(m.Exchange, l.keys); err != nil {
		return nil, err
	} else if properties.UserID != nil && string(properties.UserID) != p.c.who.User {
		return nil, refuse(ErrPrecondition, "user_id property set to '%s' but authenticated user was '%s'", properties.UserID, p.c.who.User)
	} else if _, valid := properties.TTLMs(); properties.Expiration != nil && !valid {
		return nil, refuse(ErrPrecondition, "invalid expiration '%s': give milliseconds from 0 to %d", properties.Expiration, int64(amqp.MaxTTLMs))
	}
	if string(properties.ReplyTo) == ReplyTo {
		if replies == nil {
			return nil, refuse(ErrPrecondition, "fast reply consumer does not exist")
		}
		properties.ReplyTo = replies.name
		l.encode()
	}
	if p.staleness != nil {
		return nil, p.staleness
	}
	p.router.restrict(false)
	to, err := p.find(ctx, m.Exchange, l)
	switch {
	case err != nil:
		return nil, err
	case to.start == nil:
		return nil, p.c.exchangeNamed(string(m.Exchange)).notFound()
	case to.start.Internal:
		return nil, refuse(ErrAccessRefused, "cannot publish to internal %s", p.c.exchangeNamed(to.start.Name))
	}
	return to, p.mayReachLogs(to)
}

// find is router.find, but first creates the topics that a first send would.
func (p *Publisher) find(ctx context.Context, exchange []byte, l *letter) (*route, error) {
	to, err := p.router.find(p.c, exchange, l)
	if err != nil || len(to.unknownTopics) == 0 {
		return to, err
	}
	for _, name := range to.unknownTopics {
		if _, err := p.c.caller.TopicForSend(ctx, name, 0); unavailable(err) {
			return nil, err
		}
	}
	return p.router.find(p.c, exchange, l)
}

func (p *Publisher) holdBack(a broker.Allowance) {
	if until := time.Now().Add(a.Wait); a.Wait > 0 && until.After(p.notBefore) {
		p.notBefore = until
	}
}

func (p *Publisher) inFlight() *flight {
	if p.flight == nil {
		p.flight = &flight{failed: p.c.s.metrics.failed, parts: 1}
		if p.isCopy {
			p.flight.failed = nil
		}
	}
	return p.flight
}

// fail records that the present message did not reach some queue.
func (p *Publisher) fail(err error) { p.inFlight().fail(int32(p.count), err) }

// send keeps the batch if a disk is too full for it.
func (p *Publisher) send() error {
	bytes, messages := p.batch.Bytes(), p.batch.Messages()
	if messages == 0 {
		return nil
	}
	if !p.isCopy {
		p.batch.Via = broker.ViaAMQP
	}
	f, owners := p.inFlight(), p.owners
	f.addPart()
	err := p.c.session.TrySend(&p.batch, func(offsets []int64, err error) {
		for record, owner := range owners {
			if _, err := broker.Outcome(offsets, record, err); err != nil && unlessDeleted(err) != nil {
				f.fail(owner, err)
			}
		}
		f.endPart()
	})
	if err != nil {
		f.endPart()
		return err
	}
	if p.owners = make([]int32, 0, len(owners)); bytes > keptBatchBytes {
		p.batch = broker.Batch{}
	}
	if !p.isCopy && !p.limited {
		p.client.Count(broker.Sending, bytes, messages)
	}
	return nil
}

func (p *Publisher) abandonBatch(err error) {
	for _, owner := range p.owners {
		p.inFlight().fail(owner, err)
	}
	p.batch, p.owners = broker.Batch{}, nil
}

// Flush sends what was added. It blocks while the store is too far behind, or a rate limit
// holds the client back. If a disk is too full it returns that, does not call done, and keeps
// the messages for the next Flush.
//
// Otherwise done runs once, on any goroutine, and must not block; those of successive calls
// may run in any order. failures is nil if every queue has every message. Otherwise it has an
// item for each message: nil, or why to nack it, such as broker.ErrQueueFull.
func (p *Publisher) Flush(ctx context.Context, done func(failures []error)) error {
	if err := p.send(); errors.Is(err, broker.ErrDiskFull) {
		return err
	} else if err != nil {
		p.abandonBatch(err)
	}
	for node, c := range p.abroad {
		if p.detached {
			p.c.s.ship(ctx, node, c, nil)
		} else {
			p.c.s.ship(ctx, node, c, p.inFlight())
		}
	}
	f, count := p.flight, p.count
	p.flight, p.count, p.abroad = nil, 0, nil
	p.forget()
	if f == nil {
		done(nil)
	} else {
		f.takeOff(count, done)
	}
	if p.limited {
		pause(ctx, time.Until(p.notBefore))
	}
	return nil
}

// forget lets go of the caller's last message.
func (p *Publisher) forget() {
	p.letter.Content, p.letter.properties, p.record.Body, p.record.ID, p.router.headers = amqp.Content{}, amqp.Properties{}, nil, nil, headerMatcher{}
	clear(p.letter.keys)
}

// flushAndWait is for a publisher of copies, which gives up on a full disk.
func (p *Publisher) flushAndWait(ctx context.Context) ([]error, error) {
	landed := make(chan []error, 1)
	if err := p.Flush(ctx, func(failures []error) { landed <- failures }); err != nil {
		return nil, err
	}
	select {
	case failures := <-landed:
		return failures, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// copier returns a publisher for messages that were accepted once.
func (s *Service) copier(host *catalog.VirtualHost) *Publisher {
	p := &Publisher{c: s.internal(host), isCopy: true, stored: true}
	p.begin()
	return p
}
