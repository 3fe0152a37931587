package broker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
)

// MaxLoans is the most that one consumer has unsettled, whatever its prefetch.
const MaxLoans = 200_000

// leaderPatience bounds each call that waits for a shard's leader.
const leaderPatience = 20 * time.Second

var errBorrowerClosed = fmt.Errorf("%w: the consumer is closed", ErrUnavailable)

// Borrower is a set of consumers and their loans, which outlast changes of leader. Settle
// and SetLimit may be called by any goroutine; the other methods by one at a time.
type Borrower struct {
	session *Session
	ctx     context.Context
	cancel  context.CancelFunc
	links   sync.WaitGroup

	mu          sync.Mutex
	window      window
	closing     bool
	consumers   map[*Consumer]struct{} // also those that only have loans left
	getters     map[shard.LedgerID]*Consumer
	waiting     []*link // for room in the window, in turn
	settlements map[*settlement]struct{}
	killer      *link // the last whose settlement may have made dead letters
}

// window limits loans. Credit that a leader has been given counts as used.
type window struct{ limit, used int64 }

func (w *window) isFull() bool { return w.limit > 0 && w.used >= w.limit }

// NewBorrower returns one that must be closed.
func (s *Session) NewBorrower() *Borrower {
	b := &Borrower{session: s, consumers: map[*Consumer]struct{}{}, getters: map[shard.LedgerID]*Consumer{}, settlements: map[*settlement]struct{}{}}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	return b
}

// SetLimit bounds the loans of all consumers together. One with NoAck takes no room, but waits
// while there is none. 0 is no limit.
func (b *Borrower) SetLimit(limit int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.window.limit = int64(limit)
	for c := range b.consumers {
		c.refill()
	}
	b.serveWaiting()
}

// serveWaiting gives room to the links that share a window and have messages ready.
func (b *Borrower) serveWaiting() {
	for range len(b.waiting) {
		if b.window.isFull() {
			return
		}
		l := b.waiting[0]
		if b.waiting = b.waiting[1:]; !l.askOnce(int64(len(b.waiting) + 1)) {
			b.waiting = append(b.waiting, l)
		}
	}
}

// Delivery is one message for a consumer.
type Delivery struct {
	*message.Stored
	Loan Loan // means nothing with NoAck
	// Redelivered is false only for a message that no consumer has been sent.
	Redelivered bool
	Returns     int // how often it has come back
}

// Get borrows one message, if one is ready. visit borrows the delivery and must not block; it
// is told how many are left in that queue.
func (b *Borrower) Get(ctx context.Context, source Source, noAck bool, visit func(d *Delivery, left int64)) (found bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, leaderPatience)
	defer cancel()
	if err := b.session.maySource(auth.Read, source); err != nil || b.session.b.PauseOfReader(source.reader()) != nil {
		return false, err // none for a pause, as that would close the client's channel
	}
	id := source.rules(0).LedgerID
	b.mu.Lock()
	c := b.getters[id]
	b.mu.Unlock()
	if c == nil {
		c = b.newConsumer(source, ConsumeOptions{}, nil)
		if err := c.sitDown(ctx, source); err != nil {
			return false, err
		}
		b.mu.Lock()
		b.getters[id] = c
		b.mu.Unlock()
	} else if source.Group != nil {
		if err := c.sitDown(ctx, source); err != nil {
			return false, err
		}
	}
	return c.get(ctx, noAck, visit)
}

// Close ends the consumers, stores what was settled, and requeues the rest. If that fails,
// the leader requeues it a little later.
func (b *Borrower) Close(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, leaderPatience)
	defer cancel()
	b.mu.Lock()
	b.closing = true
	consumers := slices.Collect(maps.Keys(b.consumers))
	b.mu.Unlock()
	var links []*link
	for _, c := range consumers {
		c.mute()
		links = append(links, c.stop()...)
	}
	err := errors.Join(awaitStops(ctx, links), b.Flush(ctx))
	b.mu.Lock()
	for _, l := range links {
		l.requeueAll()
	}
	b.mu.Unlock()
	if err = errors.Join(err, b.Flush(ctx)); err == nil {
		for _, l := range links {
			l.cancel(cluster.ErrLeaving)
		}
	}
	b.cancel()
	b.links.Wait()
	return err
}
