package broker

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
)

// maxPortionBytes is the most that is read for a consumer at once, but for one larger message.
const maxPortionBytes = 512 << 10

var errNotReached = errors.New("the queue has not reached a message that was lent")

// readOnly visits the messages at some ascending offsets, as many as one read gives, and returns
// how far it came. An offset before that which was not visited has no message.
func (b *Broker) readOnly(ctx context.Context, guard *Session, q Queue, only []Bounds, maxCount, maxBytes int, visit func(*message.Stored)) (next int64, _ error) {
	request := ReadRequest{Queue: q, Offset: only[0].Start, MaxCount: maxCount, MaxBytes: maxBytes, only: only, guard: guard}
	for {
		result, err := b.readMessages(ctx, request, visit)
		switch next = max(result.Next, result.Start); {
		case err != nil:
			return 0, err
		case next > request.Offset:
			return next, nil
		case result.NeedBytes <= request.MaxBytes:
			return 0, errNotReached
		}
		request.MaxBytes = result.NeedBytes
	}
}

// loanReader turns the grants of one offer into deliveries. Only the link's own goroutine uses it.
type loanReader struct {
	link     *link
	visit    func(*message.Stored) // deliver, bound once
	grants   []shard.Grant         // that are left
	only     []Bounds
	delivery Delivery
	// Of the last read:
	sent, blank []Bounds
	bytes       int64
}

// deliver gives back what it cannot deliver.
func (l *link) deliver(ctx context.Context, offer shard.Offer) {
	r, session := &l.reader, l.c.b.session
	if r.grants = offer.Grants; r.link == nil {
		r.link, r.visit = l, r.deliver
	}
	for session.b.PauseOfReader(l.c.source.reader()) != nil && !l.c.muted.Load() {
		if !pause(ctx, linkPause) {
			break
		}
	}
	var err error
	for more := true; more && err == nil && len(r.grants) > 0 && ctx.Err() == nil; {
		more, err = r.portion(ctx, offer.Ready)
	}
	if len(r.grants) == 0 {
		return
	}
	if err != nil && ctx.Err() == nil {
		if errors.Is(err, ErrDenied) {
			l.c.deny(err)
		} else if !errors.Is(err, ErrUnavailable) && !errors.Is(err, errNotReached) {
			session.b.lending.complaints.Do(func() {
				session.b.opts.Logger.Error("a consumer's next message cannot be read", "topic", l.queue.Topic.Name, "offset", r.grants[0].Start, "error", err)
			})
		}
		pause(ctx, linkPause)
	}
	l.c.b.mu.Lock()
	defer l.c.b.mu.Unlock()
	var unsent []Bounds
	for _, grant := range r.grants {
		unsent = append(unsent, grant.Bounds)
		l.held.Remove(grant.Bounds)
		l.use(grant.Start - grant.End)
	}
	l.seat.Demand(shard.Demand{Unsent: unsent})
}

// portion reports false if nobody takes deliveries any more.
func (r *loanReader) portion(ctx context.Context, left int64) (bool, error) {
	l, c, b := r.link, r.link.c, r.link.c.b.session.b
	c.sinkMu.Lock()
	defer c.sinkMu.Unlock()
	noAck, maxCount, maxBytes := c.opts.NoAck, math.MaxInt32, maxPortionBytes
	if v, gets := c.sink.(*visitor); c.muted.Load() || c.sink == nil || gets && v.found {
		return false, nil
	} else if gets {
		v.left, noAck = left, v.noAck
	} else if c.opts.Portion != nil {
		messages, bytes := c.opts.Portion()
		if messages == 0 {
			c.muted.Store(true)
			return false, nil
		}
		maxCount, maxBytes = min(messages, maxCount), min(max(bytes, 1), maxBytes)
	}
	r.only, r.sent, r.blank, r.bytes = r.only[:0], r.sent[:0], r.blank[:0], 0
	for i, grant := range r.grants {
		if i > 0 && grant.Start < r.grants[i-1].End {
			break
		}
		r.only = append(r.only, grant.Bounds)
	}
	var next int64
	err := c.stillMayRead()
	if err == nil {
		next, err = b.readOnly(ctx, c.b.session.guardOf(l.queue.Topic), l.queue, r.only, maxCount, maxBytes, r.visit)
	}
	if err == nil {
		r.passOver(next)
	}
	if l.noteLent(r.sent); len(r.sent) > 0 || c.opts.Portion != nil {
		c.sink.Flush()
	}
	if !noAck {
		r.sent = r.sent[:0]
	}
	if len(r.sent)+len(r.blank) > 0 {
		l.ack(r.bytes, r.sent, r.blank)
	}
	if len(r.blank) > 0 && len(r.sent) == 0 && r.bytes == 0 {
		l.skipBlanks(ctx, r.blank[len(r.blank)-1].End)
	}
	return true, err
}

// passOver takes the offsets of this read that come before one for markers or gaps.
func (r *loanReader) passOver(offset int64) {
	for len(r.only) > 0 && r.grants[0].Start < offset {
		blank := Bounds{Start: r.grants[0].Start, End: min(r.grants[0].End, offset)}
		r.blank = append(r.blank, blank)
		r.advance(blank.End)
	}
}

func (r *loanReader) advance(to int64) {
	if r.grants[0].Start = to; to == r.grants[0].End {
		r.grants, r.only = r.grants[1:], r.only[1:]
	}
}

func (r *loanReader) deliver(m *message.Stored) {
	r.passOver(m.Offset)
	grant, size := r.grants[0], m.Size()
	if len(r.sent) == 0 {
		r.link.c.b.session.b.noteDelivered(ViaAMQP, m.StoredAtMs)
	}
	r.advance(m.Offset + 1)
	if last := len(r.sent) - 1; last >= 0 && r.sent[last].End == m.Offset {
		r.sent[last].End++
	} else {
		r.sent = append(r.sent, Bounds{Start: m.Offset, End: m.Offset + 1})
	}
	r.bytes += int64(max(size, 1))
	r.delivery = Delivery{m, Loan{r.link, m.Offset, uint32(size), grant.Attempts}, grant.Attempts > 0 || grant.Doubtful, int(grant.Attempts)}
	r.link.c.sink.Deliver(&r.delivery)
}

// skipBlanks settles all up to the next message, as compaction can leave gaps of millions.
func (l *link) skipBlanks(ctx context.Context, from int64) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	found := int64(math.MaxInt64)
	result, err := l.c.b.session.b.readMessages(ctx, ReadRequest{Queue: l.queue, Offset: from, MaxCount: 1, MaxBytes: maxPortionBytes},
		func(m *message.Stored) { found = m.Offset })
	if until := min(found, result.Next); err == nil && until > from+maxAhead {
		l.c.b.mu.Lock()
		defer l.c.b.mu.Unlock()
		s := l.filling()
		s.blanks = append(s.blanks, Bounds{Start: from, End: until})
		s.hurry()
	}
}
