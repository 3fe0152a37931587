package client

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
)

// maxRequestBytes bounds a request, unless it has only one message.
const maxRequestBytes = 1 << 20

// lane sends the messages of some queues of one shard, one request at a time, which keeps their
// order. What arrives during one request is the next.
type lane struct {
	topic *topic
	shard uint32

	mu           sync.Mutex
	waiting      []parcel // oldest first
	spare        []outgoing
	running      bool
	added, ended int64 // counts of messages
	flushes      []flush

	stamp Stamp // only the worker uses it
}

// parcel is about one request's worth of messages.
type parcel struct {
	messages []outgoing
	bytes    int
}

// flush waits until a count of messages has ended.
type flush struct {
	count   int64
	reached chan struct{}
}

// add needs the client's gate.
func (l *lane) add(o *outgoing) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waiting) == 0 || l.waiting[len(l.waiting)-1].bytes+o.size > maxRequestBytes {
		if len(l.waiting) > 0 {
			l.topic.turn.Add(1)
		}
		l.waiting, l.spare = append(l.waiting, parcel{messages: l.spare}), nil
	}
	last := &l.waiting[len(l.waiting)-1]
	last.messages, last.bytes, l.added = append(last.messages, *o), last.bytes+o.size, l.added+1
	if !l.running {
		l.running = true
		l.topic.client.workers.Go(l.run)
	}
}

func (l *lane) run() {
	c := l.topic.client
	for {
		runtime.Gosched() // senders that were just answered can then share the request
		l.mu.Lock()
		if l.running = len(l.waiting) > 0; !l.running {
			l.mu.Unlock()
			return
		}
		next := l.waiting[0]
		l.waiting = slices.Delete(l.waiting, 0, 1)
		l.mu.Unlock()
		l.topic.turn.Add(1)

		if unsent, attempt, err := l.send(next.messages); err != nil {
			// What waits behind them fails too, since it would otherwise overtake them.
			l.mu.Lock()
			behind := l.waiting
			l.waiting = nil
			l.mu.Unlock()
			c.giveUp(unsent, attempt, err)
			for _, p := range behind {
				c.giveUp(p.messages, failedAttempt{}, asKind(ErrUnavailable, fmt.Errorf("an earlier send failed: %s", err.Error())))
				l.finish(p)
			}
		}
		l.finish(next)
		l.topic.refresh(c.lifetime)
	}
}

// failedAttempt is a stamp that may have stored the first count messages.
type failedAttempt struct {
	stamp Stamp
	count int
}

// send gives the messages their outcomes, up to the first that could not be sent in time.
func (l *lane) send(messages []outgoing) (unsent []outgoing, _ failedAttempt, _ error) {
	ctx, cancel := context.WithTimeout(context.Background(), l.topic.client.options.SendTimeout)
	defer cancel()
	for limit := len(messages); len(messages) > 0; {
		count, err := l.sendSome(ctx, messages[:min(limit, len(messages))])
		switch {
		case errors.Is(err, ErrOutcomeUnknown):
			attempt := failedAttempt{l.stamp, count}
			l.stamp = Stamp{} // the broker can tell what became of a source's last stamp only
			return messages, attempt, err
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
	leader, maxBatchBytes := uint32(0), maxRequestBytes
	if r := l.topic.route.Load(); r != nil {
		leader, maxBatchBytes = r.GetLeaders()[l.shard], int(r.GetMaxBatchBytes())
	}
	if l.stamp.Number++; l.stamp.Source == 0 {
		l.stamp.Source = 1 + rand.Uint64N(math.MaxUint64)
	}
	encoded := encode(messages, maxBatchBytes)
	defer encoded.release()
	answer, err := l.topic.transmit(ctx, leader, l.stamp.wire(false), encoded)
	for i := 0; i < len(encoded.places) && err == nil; i++ {
		messages[i].done(encoded.receipt(answer, i), nil)
	}
	return len(encoded.places), err
}

// finish follows the outcomes of a parcel's messages.
func (l *lane) finish(p parcel) {
	l.topic.client.room.Release(int64(min(p.bytes, maxUnsentBytes)))
	count := len(p.messages)
	clear(p.messages)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.spare, l.ended = p.messages[:0], l.ended+int64(count)
	for len(l.flushes) > 0 && l.flushes[0].count <= l.ended {
		close(l.flushes[0].reached)
		l.flushes = l.flushes[1:]
	}
}

// flushed is closed once all messages so far have their outcome.
func (l *lane) flushed() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	f := flush{l.added, make(chan struct{})}
	if l.ended == l.added {
		close(f.reached)
	} else {
		l.flushes = append(l.flushes, f)
	}
	return f.reached
}
