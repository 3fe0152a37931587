package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
)

// Receipt says where a message is.
type Receipt struct {
	Queue int
	// Offset is -1 for a message that is scheduled or Kept.
	Offset int64
	// TimerID names a scheduled message.
	TimerID string
	// Kept means that the message is with the Fallback, and reaches the broker later.
	Kept bool

	transactionID string
}

// Send returns once the message is stored. Calls from many goroutines share their requests.
// If ctx ends first the send goes on, and the error is ErrOutcomeUnknown.
func (c *Client) Send(ctx context.Context, m Message) (Receipt, error) {
	return c.sendAndWait(ctx, outgoing{Routed: Routed{Message: m}})
}

func (c *Client) sendAndWait(ctx context.Context, o outgoing) (Receipt, error) {
	type outcome struct {
		receipt Receipt
		err     error
	}
	answer := make(chan outcome, 1)
	o.awaited, o.done = true, func(receipt Receipt, err error) { answer <- outcome{receipt, err} }
	o.detach(ctx)
	if err := c.enqueue(ctx, &o); err != nil {
		return Receipt{}, err
	}
	select {
	case got := <-answer:
		return got.receipt, got.err
	case <-ctx.Done():
		return Receipt{}, interrupted(ctx, ErrOutcomeUnknown)
	}
}

// detach copies what the caller may change if it stops waiting.
func (m *Message) detach(ctx context.Context) {
	if ctx.Done() != nil {
		m.Body, m.Headers = bytes.Clone(m.Body), maps.Clone(m.Headers)
	}
}

// SendAsync calls done once with the outcome, and borrows the body and headers until then.
// Messages to one queue are stored, and their done called, in the order of the calls.
// done holds up later messages while it runs, and must not wait for the Client.
//
// SendAsync blocks, while ctx lasts, for the first message to a topic and while 32 MiB are unanswered.
func (c *Client) SendAsync(ctx context.Context, m Message, done func(Receipt, error)) {
	c.sendAsync(ctx, &outgoing{Routed: Routed{Message: m}, done: done})
}

func (c *Client) sendAsync(ctx context.Context, o *outgoing) {
	if err := c.enqueue(ctx, o); err != nil {
		o.done(Receipt{}, err)
	}
}

// Flush waits until every earlier send has its outcome.
func (c *Client) Flush(ctx context.Context) error {
	var waits []<-chan struct{}
	for _, value := range c.topics.Range {
		t := value.(*topic)
		t.mu.Lock()
		for _, l := range t.lanes {
			waits = append(waits, l.flushed())
		}
		t.mu.Unlock()
	}
	for _, flushed := range waits {
		select {
		case <-flushed:
		case <-ctx.Done():
			return interrupted(ctx, ErrOutcomeUnknown)
		}
	}
	return nil
}

// enqueue copies o. Unless it returns an error, o.done gets the outcome.
func (c *Client) enqueue(ctx context.Context, o *outgoing) (err error) {
	if ctx.Err() != nil {
		return interrupted(ctx, ErrUnavailable)
	} else if err := o.Check(); err != nil {
		return err
	}
	o.Headers = InjectTrace(ctx, o.Headers)
	t := c.topic(o.Topic)
	if o.batch != nil && o.batch.unrouted[t] != nil {
		o.batch.unrouted[t].messages = append(o.batch.unrouted[t].messages, *o)
		return nil
	}
	r := t.route.Load()
	if r == nil {
		if r, err = c.firstRoute(ctx, t, o); r == nil {
			return err
		}
	}
	if o.Queue, err = t.pick(r, &o.Message); err != nil && t.isStale() { // the topic may have changed since the last send
		t.refresh(ctx)
		r = cmp.Or(t.route.Load(), r)
		o.Queue, err = t.pick(r, &o.Message)
	}
	if err != nil {
		return err
	}
	o.size = o.Size()
	room := int64(min(o.size, maxUnsentBytes))
	if !c.room.TryAcquire(room) && c.room.Acquire(ctx, room) != nil {
		return interrupted(ctx, ErrUnavailable)
	}
	c.gate.RLock()
	l, closed := r.lanes[o.Queue], c.closed
	direct := !closed && l.add(o)
	if c.gate.RUnlock(); closed {
		c.room.Release(room)
		return ErrClosed
	} else if direct {
		l.sendDirectly(ctx, o)
	}
	return nil
}

// firstRoute returns neither a route nor an error if o has its outcome, or gets that from its batch.
func (c *Client) firstRoute(ctx context.Context, t *topic, o *outgoing) (*route, error) {
	if c.lifetime.Err() != nil {
		return nil, ErrClosed
	}
	patience := c.options.SendTimeout
	if o.batch != nil && len(o.batch.unrouted) > 0 { // it has waited once already
		patience = min(patience, probeTimeout)
	}
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	r, err := t.awaitRoute(limited)
	switch {
	case err == nil:
		return r, nil
	case ctx.Err() != nil:
		return nil, errors.Join(interrupted(ctx, ErrUnavailable), err)
	case mayPass(err) && o.batch != nil:
		o.batch.unrouted[t] = &unrouted{err, []outgoing{*o}}
		return nil, nil
	case mayPass(err):
		c.giveUp([]outgoing{*o}, failedAttempt{}, err)
		return nil, nil
	}
	return nil, err
}
