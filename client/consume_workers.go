package client

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// crew runs a member's handlers. Workers take no lock between the messages of a loan,
// and leave each outcome in its slot, where the member's loop finds it.
type crew struct {
	*consumption
	began   time.Time // the zero of the member's clock
	workers sync.WaitGroup
	// openChains are waiting or running.
	openChains atomic.Int64
	// news wakes the loop: always at the end of a loan, and after a message if heeded is set.
	news   chan struct{}
	heeded atomic.Bool

	mu      sync.Mutex
	offered sync.Cond
	waiting []*loan
	closed  bool
}

func (c *crew) now() time.Duration { return time.Since(c.began) }

func (c *crew) start() {
	c.began, c.offered.L, c.news = time.Now(), &c.mu, make(chan struct{}, 1)
	for range c.Concurrency {
		c.workers.Go(c.work)
	}
}

func (c *crew) offer(l *loan) {
	c.openChains.Add(int64(len(l.chains)))
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waiting = append(c.waiting, l)
	for range min(len(l.chains), c.Concurrency) {
		c.offered.Signal()
	}
}

// takeBack releases the chains that no worker has begun.
func (c *crew) takeBack(l *loan) {
	for first, found := l.claim(); found; first, found = l.claim() {
		l.releaseFrom(first, true)
		c.openChains.Add(-1)
	}
}

// close waits for the workers.
func (c *crew) close() {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.offered.Broadcast()
	c.workers.Wait()
}

// nextLoan returns nil after close.
func (c *crew) nextLoan() *loan {
	c.mu.Lock()
	defer c.mu.Unlock()
	for !c.closed {
		if len(c.waiting) == 0 {
			c.offered.Wait()
		} else if chains, _ := c.waiting[0].unclaimed(); chains > 0 {
			return c.waiting[0]
		} else {
			c.waiting[0], c.waiting = nil, c.waiting[1:]
			c.tell()
		}
	}
	return nil
}

func (c *crew) tell() {
	select {
	case c.news <- struct{}{}:
	default:
	}
}

func (c *crew) work() {
	var l *loan
	var at int32
	defer func() {
		if l != nil { // the handler ended its goroutine, as t.Fatal does
			l.slots[at].fate.Store(retried)
			l.releaseFrom(l.after(at))
			c.openChains.Add(-1)
			c.workers.Go(c.work)
		}
	}()
	for l = c.nextLoan(); l != nil; l = c.nextLoan() {
		now, more := c.now(), false
		for at, more = l.claim(); more; at, more = l.claim() {
			for more {
				f := c.handle(l, at, &now)
				if at, more = l.after(at); f != acked && f != rejected { // its key cannot go on
					l.releaseFrom(at, more)
					more = false
				}
				if !more {
					c.openChains.Add(-1)
				}
				if c.heeded.Load() && c.heeded.Swap(false) {
					c.tell()
				}
			}
		}
	}
}

// handle moves now on.
func (c *crew) handle(l *loan, at int32, now *time.Duration) fate {
	s, d, f := &l.slots[at], &l.deliveries[at], released
	// The clock counts too, as this may be the first goroutine to run after the process stood still.
	if c.running.Err() == nil && l.ctx.Err() == nil && int64(*now) < l.endsAt.Load() {
		err, before := c.handler.handle(l.ctx, d), *now
		*now = c.now()
		if f, s.took = acked, *now-before; err != nil {
			f, s.wait = c.fateOf(l, d, err)
		}
	}
	s.fate.Store(f)
	return f
}

func (c *crew) fateOf(l *loan, d *Delivery, err error) (_ fate, wait time.Duration) {
	chosen, _ := errors.AsType[*handlerError](err)
	if chosen != nil && chosen.rejected {
		c.logFailure("a handler rejected a message, which becomes a dead letter", d, err)
		return rejected, 0
	} else if chosen == nil && l.ctx.Err() != nil { // the message is not to blame
		return released, 0
	}
	if c.logFailure("a handler failed", d, err); chosen != nil {
		return retriedAfter, chosen.wait
	}
	return retried, 0
}
