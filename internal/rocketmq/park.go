package rocketmq

import (
	"fmt"
	"math"
	"time"
)

// waitingPull is a pull that is parked at the end of its queue, or waits its turn
// in the connection's queue of pulls. It has no goroutine and no buffer.
type waitingPull struct {
	pull
	conn *conn
	// Both are nil unless it was parked, and are set under conn.mu.
	timer       *time.Timer
	cancelWatch func()
}

// cost covers the pull, its timer, its watch and a parsed filter.
func (p *pull) cost() int { return 768 + p.filterBytes }

// hold makes room for p. The caller holds c.mu.
func (c *conn) hold(p *pull) (*waitingPull, error) {
	if err := c.admitWaiting(p.cost()); err != nil {
		return nil, err
	}
	return &waitingPull{pull: *p, conn: c}, nil
}

// admitWaiting counts a pull or a pop, until dismissWaiting. The caller of either holds c.mu.
func (c *conn) admitWaiting(bytes int) error {
	switch {
	case c.finishing:
		return errShuttingDown
	case c.waitingPulls >= maxWaitingPulls:
		return fmt.Errorf("%w: %d pulls are waiting on this connection, which is the limit", errBusy, maxWaitingPulls)
	case !c.takeState(c.waitingBytes, bytes):
		return fmt.Errorf("%w: too many pulls are waiting on this node", errBusy)
	}
	c.waitingPulls++
	c.waitingBytes += bytes
	return nil
}

func (c *conn) dismissWaiting(bytes int) {
	c.waitingPulls--
	c.waitingBytes -= bytes
	c.server.budgets.state.Give(bytes)
}

// postpone serves p on the connection's goroutine for pulls, where it may wait.
func (c *conn) postpone(p *pull) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	w, err := c.hold(p)
	if err == nil {
		c.pulls.add(w.resume)
	}
	return err
}

// park serves p again when its queue grows, its time is up or an offset is reset.
// resets is the server's count from before p's group was last looked at.
func (c *conn) park(p *pull, resets uint64) error {
	c.mu.Lock()
	w, err := c.hold(p)
	if err != nil {
		c.mu.Unlock()
		return err
	}
	wake := w.wake
	if c.parked == nil {
		c.parked = map[*waitingPull]struct{}{}
	}
	c.parked[w] = struct{}{}
	wait, watched := time.Until(p.deadline), p.offset
	if p.heldFor > 0 {
		wait, watched = p.heldFor, math.MaxInt64
	} else if p.blocked {
		wait, watched = min(wait, recheckInterval), math.MaxInt64 // more messages change nothing
	}
	w.timer = time.AfterFunc(wait, wake)
	c.server.metrics.parked.Inc()
	c.mu.Unlock()

	cancel := c.session.Watch(p.queue, watched, wake)
	c.mu.Lock()
	_, stillParked := c.parked[w]
	if stillParked {
		w.cancelWatch = cancel
	}
	c.mu.Unlock()
	if !stillParked {
		cancel()
	} else if c.server.resets.Load() != resets {
		wake()
	}
	return nil
}

// wake never blocks, and only its first call counts.
func (w *waitingPull) wake() {
	w.conn.mu.Lock()
	defer w.conn.mu.Unlock()
	if _, ok := w.conn.parked[w]; ok {
		w.unpark()
	}
}

func (w *waitingPull) unpark() {
	delete(w.conn.parked, w)
	w.conn.server.metrics.parked.Dec()
	w.conn.pulls.add(w.resume)
}

func (c *conn) wakePulls(matches func(*pull) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for w := range c.parked {
		if matches(&w.pull) {
			w.unpark()
		}
	}
}

func (w *waitingPull) resume() {
	c := w.conn
	if w.timer != nil {
		w.timer.Stop()
	}
	if w.cancelWatch != nil {
		w.cancelWatch()
	}
	c.out.WaitBelow(busyBacklogBytes)

	c.mu.Lock()
	c.dismissWaiting(w.cost())
	finishing := c.finishing
	c.mu.Unlock()

	// A closed socket does not end a Go client's pull, so it is told to stop waiting.
	err := errShuttingDown
	if !finishing {
		err = c.reserveAndServe(&w.pull)
	}
	if err != nil {
		c.refuse(w.header, err)
	}
}

func (c *conn) reserveAndServe(p *pull) (err error) {
	// The topic may have been changed or deleted while the pull waited.
	if p.queue, err = c.queue(p.queue.Topic.Name, int64(queueID(p.queue))); err != nil {
		return err
	}
	if err := c.refreshFilter(p); err != nil {
		return err
	}
	bytes := p.reservation()
	if err := c.reserve(c.server.budgets.replies, bytes); err != nil {
		return err
	}
	defer c.server.budgets.replies.Give(bytes)
	return c.servePull(c.server.ctx, p, true)
}
