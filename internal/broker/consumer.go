package broker

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/shard"
)

// Sink takes a consumer's messages. Its methods are called one at a time, and none before Start.
type Sink interface {
	// Deliver borrows its argument, and must not block.
	Deliver(*Delivery)
	// Flush follows some deliveries, about a megabyte at most. It may block.
	Flush()
	// Ended is the last call, if the source is deleted or may no longer be read.
	Ended(error)
}

// ConsumeOptions describe a consumer.
type ConsumeOptions struct {
	// Member is what traces call it, and Client what rate limits do.
	Member, Client string
	Prefetch       int // the most loans at once; 0 is MaxLoans
	// Consumers of a lower priority get messages only while this one can take none.
	Priority int
	// NoAck settles each message once it is flushed.
	NoAck     bool
	Exclusive bool
	// Portion, unless nil, is asked for the most messages and bytes to deliver before the next Flush.
	// It may block. Flush then follows even if nothing was delivered, but a count of 0 ends deliveries for good.
	Portion func() (messages, bytes int)
}

// Consumer is given a source's messages as they become ready.
type Consumer struct {
	b       *Borrower
	source  Source
	opts    ConsumeOptions
	gets    bool // it has no sink of its own, and asks for one message at a time
	sinceNs int64
	begun   chan struct{} // closed by Start, or by a stop before that

	sinkMu    sync.Mutex
	sink      Sink
	muted     atomic.Bool
	allowedBy *standing

	// Guarded by b.mu.
	window           window
	links            []*link // by queue number
	live             int     // of those
	started, stopped bool
	ended            error
	turn             int
	dismiss          func() // its sentry
}

func (b *Borrower) newConsumer(source Source, opts ConsumeOptions, sink Sink) *Consumer {
	c := &Consumer{b: b, source: source, opts: opts, sink: sink, gets: sink == nil, sinceNs: b.session.b.cluster.Now().UnixNano(), begun: make(chan struct{})}
	if c.window.limit = MaxLoans; opts.Prefetch > 0 && !opts.NoAck {
		c.window.limit = int64(min(opts.Prefetch, MaxLoans))
	}
	return c
}

// Consume adds a consumer, which is delivered nothing before Start.
func (b *Borrower) Consume(ctx context.Context, source Source, opts ConsumeOptions, sink Sink) (*Consumer, error) {
	ctx, cancel := context.WithTimeout(ctx, leaderPatience)
	defer cancel()
	c := b.newConsumer(source, opts, sink)
	if err := c.mayRead(); err != nil {
		return nil, err
	} else if err := c.sitDown(ctx, source); err != nil {
		return nil, err
	}
	dismiss := b.session.OnDenied(c.mayRead, c.deny)
	b.mu.Lock()
	if c.dismiss = dismiss; c.stopped {
		dismiss()
	}
	b.mu.Unlock()
	if source.Group != nil {
		b.links.Go(c.followQueues)
	}
	return c, nil
}

func (c *Consumer) mayRead() error { return c.b.session.maySource(auth.Read, c.source) }

// deny does not block. The consumer's loans stay, as after Cancel.
func (c *Consumer) deny(why error) { go c.end(why) }

// stillMayRead needs sinkMu.
func (c *Consumer) stillMayRead() (err error) {
	if s := c.b.session; !s.open {
		if now := s.stands(); now != c.allowedBy {
			if err = c.mayRead(); err == nil {
				c.allowedBy = now
			}
		}
	}
	return err
}

// sitDown takes a seat at all of the queues that the consumer lacks, or at none.
func (c *Consumer) sitDown(ctx context.Context, source Source) error {
	b := c.b
	b.mu.Lock()
	had := len(c.links)
	b.mu.Unlock()
	added := make([]*link, max(len(source.Topic.Queues)-had, 0))
	err := b.session.eachQueue(ctx, source, had, func(q Queue, rules shard.Rules) error {
		added[q.Number-had] = c.newLink(q, rules)
		return added[q.Number-had].sit(ctx, false)
	})
	b.mu.Lock()
	if err == nil && (c.stopped || b.ctx.Err() != nil) {
		err = errBorrowerClosed
	} else if err == nil {
		c.links, c.live, b.consumers[c] = append(c.links, added...), c.live+len(added), struct{}{}
		for _, l := range added {
			b.links.Go(l.run)
		}
		c.refill()
	}
	b.mu.Unlock()
	for _, l := range added {
		if err != nil && l != nil {
			l.giveUp()
		}
	}
	return err
}

// followQueues notices queues that are added to the topic.
func (c *Consumer) followQueues() {
	for pause(c.b.ctx, time.Second) && !c.muted.Load() {
		source := c.source
		c.b.mu.Lock()
		had := len(c.links)
		c.b.mu.Unlock()
		source.Topic, source.From = c.b.session.KnownTopicOf(source.Topic.Queues[0]), FromFirst
		if source.Topic != nil && len(source.Topic.Queues) > had {
			_ = c.sitDown(c.b.ctx, source) // it is tried again
		}
	}
}

func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Start lets deliveries begin.
func (c *Consumer) Start() {
	c.b.mu.Lock()
	defer c.b.mu.Unlock()
	c.begin()
	c.refill()
}

func (c *Consumer) begin() {
	if !c.started {
		c.started = true
		close(c.begun)
	}
}

func (c *Consumer) refill() {
	for _, l := range c.links {
		l.refill()
	}
}

// Cancel delivers what the consumer has been lent already, unless that takes long, and
// then no more. Its loans stay.
func (c *Consumer) Cancel(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	_ = awaitStops(ctx, c.stop()) // what comes later goes back
	c.mute()
}

// mute returns once the sink gets no more calls.
func (c *Consumer) mute() {
	c.muted.Store(true)
	c.sinkMu.Lock()
	defer c.sinkMu.Unlock()
	c.sink = nil
}

func (c *Consumer) stop() []*link {
	c.b.mu.Lock()
	defer c.b.mu.Unlock()
	if !c.started {
		c.muted.Store(true)
	}
	if c.stopped = true; c.dismiss != nil {
		c.dismiss()
	}
	c.begin()
	c.refill()
	return slices.Clone(c.links)
}

func awaitStops(ctx context.Context, links []*link) error {
	for _, l := range links {
		select {
		case <-l.stoppedCh:
		case <-ctx.Done():
			return fmt.Errorf("%w: the queue's leader does not answer", ErrUnavailable)
		}
	}
	return nil
}

// end is for a source that was deleted, or may no longer be read.
func (c *Consumer) end(why error) {
	b := c.b
	b.mu.Lock()
	c.ended = why
	if id := c.source.rules(0).LedgerID; b.getters[id] == c {
		delete(b.getters, id)
	}
	b.mu.Unlock()
	if !c.gets {
		select {
		case <-c.begun:
		case <-b.ctx.Done():
			return
		}
	}
	c.stop()
	c.sinkMu.Lock()
	defer c.sinkMu.Unlock()
	if !c.muted.Swap(true) && !c.gets {
		c.sink.Ended(why)
	}
}

// visitor is the sink of one get.
type visitor struct {
	visit func(*Delivery, int64)
	noAck bool
	left  int64
	found bool
}

func (v *visitor) Deliver(d *Delivery) {
	v.found = true
	v.visit(d, v.left)
}
func (*visitor) Flush()      {}
func (*visitor) Ended(error) {}

// get tries each queue in turn.
func (c *Consumer) get(ctx context.Context, noAck bool, visit func(*Delivery, int64)) (bool, error) {
	v := &visitor{visit: visit, noAck: noAck}
	c.setSink(v)
	err := c.ask(ctx, v)
	if c.setSink(nil); v.found {
		return true, nil
	}
	return false, err
}

func (c *Consumer) setSink(sink Sink) {
	c.sinkMu.Lock()
	defer c.sinkMu.Unlock()
	c.sink = sink
}

func (c *Consumer) ask(ctx context.Context, v *visitor) error {
	b := c.b
	for empty := 0; ; {
		answer := make(chan bool, 1)
		b.mu.Lock()
		c.turn++
		l, queues, ended := c.links[c.turn%len(c.links)], len(c.links), c.ended
		if ended != nil || empty == queues {
			b.mu.Unlock()
			return ended
		}
		l.getting = answer
		l.refill()
		b.mu.Unlock()
		select {
		case granted := <-answer:
			c.sinkMu.Lock()
			found := v.found
			c.sinkMu.Unlock()
			if found {
				return nil
			} else if !granted { // else it was a marker or a gap
				empty++
			}
		case <-l.stoppedCh:
			b.mu.Lock()
			defer b.mu.Unlock()
			return cmp.Or(c.ended, errBorrowerClosed)
		case <-ctx.Done():
			return fmt.Errorf("%w: the queue's leader does not answer, or its next message cannot be read", ErrUnavailable)
		}
	}
}
