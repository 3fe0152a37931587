package client

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
)

// failedAttempt is a stamp that may have stored the first count messages.
type failedAttempt struct {
	stamp Stamp
	count int
}

// sendDirectly releases l.sending. If the caller stops waiting, the worker carries on.
func (l *lane) sendDirectly(ctx context.Context, o *outgoing) {
	defer l.sending.Unlock()
	p := parcel{messages: []outgoing{*o}, bytes: o.size}
	l.topic.moveOn()
	if !l.sendWhile(ctx, p) {
		p.tried = true
		l.putBack(p)
	} else if l.topic.isStale() {
		l.topic.client.spawn(func() { l.topic.refresh(l.topic.client.lifetime) })
	}
}

// sendWhile gives the messages their outcomes, and reports false if ctx ended first.
func (l *lane) sendWhile(ctx context.Context, p parcel) bool {
	c := l.topic.client
	limited, cancel := context.WithTimeout(ctx, c.options.SendTimeout)
	defer cancel()
	unsent, attempt, err := l.sendAll(limited, p)
	if err != nil && ctx.Err() != nil {
		return false
	} else if err == nil {
		l.finish(p)
		return true
	}
	l.stamp = Stamp{} // the broker can tell what became of a source's last stamp only
	l.failBehind(err)
	c.giveUp(unsent, attempt, err)
	l.finish(p)
	return true
}

// sendAll gives the messages their outcomes, up to the first that could not be sent in time.
func (l *lane) sendAll(ctx context.Context, p parcel) (unsent []outgoing, _ failedAttempt, _ error) {
	messages := p.messages
	for limit := len(messages); len(messages) > 0; {
		if !p.tried {
			l.stamp.Number++
		}
		count, err := l.sendSome(ctx, messages[:min(limit, len(messages))])
		switch {
		case errors.Is(err, ErrOutcomeUnknown) || err != nil && p.tried:
			return messages, failedAttempt{l.stamp, count}, asKind(ErrOutcomeUnknown, err)
		case mayPass(err):
			return messages, failedAttempt{}, err
		case count > 1 && (errors.Is(err, ErrInvalid) || errors.Is(err, ErrTooLarge)):
			limit = count / 2 // to find the message that is at fault
			continue
		case err != nil:
			for i := range count {
				messages[i].done(Receipt{}, err)
			}
		}
		messages, limit = messages[count:], min(2*limit, len(messages))
	}
	return nil, failedAttempt{}, nil
}

// sendSome makes one request of the first count messages, and if it succeeds gives them their receipts.
func (l *lane) sendSome(ctx context.Context, messages []outgoing) (count int, _ error) {
	leader, batchBytes := uint32(0), maxBatchBytes
	if r := l.topic.route.Load(); r != nil {
		leader, batchBytes = r.GetLeaders()[l.shard], min(batchBytes, int(r.GetMaxBatchBytes()))
	}
	if l.stamp.Source == 0 {
		l.stamp.Source, l.stamp.Passing = 1+rand.Uint64N(math.MaxUint64), true
	}
	encoded := encode(messages, batchBytes)
	defer encoded.release()
	answer, err := l.topic.transmit(ctx, leader, l.stamp.wire(), encoded)
	l.answeredAt = l.added.Load()
	for i := 0; i < len(encoded.places) && err == nil; i++ {
		messages[i].done(encoded.receipt(answer, i), nil)
	}
	return len(encoded.places), err
}
