package outbox

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/plaitmq/plaitmq/client"
)

// sendTimeout is above the 3 seconds for which a rate limit holds a request.
const sendTimeout = 10 * time.Second

// outcome is what became of a claim. Its stamp can store nothing more.
type outcome struct {
	claim  *claim
	stored []int64 // ids
	latest int64   // the source's highest number, as the broker knows it
	cause  error   // why the rest was not stored; nil for another relay's claim
}

// isHopeless reports whether the broker refuses the message itself.
func isHopeless(err error) bool {
	return errors.Is(err, client.ErrTooLarge) || errors.Is(err, client.ErrInvalid)
}

// send, void and report run beside the term's own goroutine.

func (t *term) send(c *claim, messages []client.Routed) (outcome, bool) {
	ctx, cancel := context.WithTimeout(t.sending, sendTimeout)
	defer cancel()
	if err := t.Client.SendStamped(ctx, client.Stamp{Source: t.source, Number: c.Number}, messages); err != nil {
		return t.void(c, err)
	}
	return outcome{claim: c, stored: c.IDs}, true
}

// void asks until the broker answers or the term ends.
func (t *term) void(c *claim, cause error) (_ outcome, known bool) {
	for pause := firstPause; t.sending.Err() == nil; pause = min(2*pause, longestPause) {
		ctx, cancel := context.WithTimeout(t.sending, sendTimeout)
		voided, err := t.Client.Void(ctx, c.Topic, client.Stamp{Source: t.source, Number: c.Number})
		cancel()
		if err == nil || errors.Is(err, client.ErrNotFound) { // what a deleted topic had stored is gone, and no other takes the stamp
			o := outcome{claim: c, latest: voided.Latest, cause: cause}
			for i, id := range c.IDs {
				if voided.Latest == c.Number && slices.Contains(voided.Stored, c.Queues[i]) {
					o.stored = append(o.stored, id)
				}
			}
			return o, true
		}
		if t.sending.Err() == nil {
			if t.Stats.Errors.Add(1); pause == firstPause {
				t.Logger.Warn("the outbox's rows for a topic must wait until the broker says which it has", "topic", c.Topic, "error", err)
			}
		}
		sleep(t.sending, pause)
	}
	return outcome{}, false
}

func (t *term) report(o outcome, known bool) {
	if known {
		select {
		case t.outcomes <- o:
		case <-t.sending.Done():
		}
	}
}

// settle deletes the rows that are stored, and ends their claims. The commit need not be durable:
// if it is lost, the claims are back, and the broker still knows what they stored.
func (t *term) settle(ctx context.Context) error {
	for len(t.outcomes) > 0 {
		t.arrived = append(t.arrived, <-t.outcomes)
	}
	arrived := t.arrived
	if t.arrived = nil; len(arrived) == 0 {
		return nil
	}
	var e edits
	for _, o := range arrived {
		if errors.Is(o.cause, client.ErrClosed) {
			return o.cause
		}
		e.deleted = append(e.deleted, o.stored...)
		t.state.claims = slices.DeleteFunc(t.state.claims, func(c *claim) bool { return c == o.claim })
		t.state.number = max(t.state.number, o.latest)
		t.learn(o, &e)
	}
	if err := t.commit(ctx, &e, false); err != nil {
		return err
	}
	for _, o := range arrived {
		if o.latest > o.claim.Number && !errors.Is(o.cause, client.ErrTooLate) {
			t.Logger.Warn("the broker has had later sends from this outbox, so the database was restored or copied; rows may be sent twice", "topic", o.claim.Topic)
		}
	}
	t.settled, t.idle = true, false
	return nil
}

// learn decides how a topic goes on. The row at fault in a refused claim is found by halving.
func (t *term) learn(o outcome, e *edits) {
	c, lane := o.claim, topicLane(o.claim.Topic)
	d := t.detours[lane]
	if d != nil {
		d.busy = false
	}
	switch {
	case len(o.stored) == len(c.IDs) || o.cause == nil:
		if d != nil && d.pause > 0 {
			t.Logger.Info("a topic takes the outbox's rows again", "topic", c.Topic)
			d.pause = 0
		}
	case !isHopeless(o.cause):
		t.postpone(c.Topic, o.cause)
	case len(c.IDs) > 1:
		t.divert(lane).limit = len(c.IDs) / 2
	default:
		t.divert(lane).limit = 1
		e.fail(c.IDs[0], c.firstLane, c.Topic, o.cause)
	}
}
