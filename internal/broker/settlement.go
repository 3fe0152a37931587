package broker

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/plaitmq/plaitmq/internal/shard"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

// Ending is what becomes of a loan.
type Ending uint8

const (
	// Ack settles the message.
	Ack Ending = iota
	// Requeue makes it ready again, in its old place.
	Requeue
	// Reject makes a dead letter of it, or settles it if its queue has none.
	Reject
	endings
)

const (
	// Acks wait so long for others, as each command costs a sync. Their room is free at once.
	ackDelay = 4 * time.Millisecond
	// A message that has come back so often is requeued after a pause, which doubles each time.
	returnsBeforeBackOff   = 10
	minBackOff, maxBackOff = 10 * time.Millisecond, time.Second
)

// Loan is one message that a Borrower has. It must be settled once at most.
type Loan struct {
	link          *link
	offset        int64
	size, returns uint32
}

func (loan Loan) bounds() Bounds { return Bounds{Start: loan.offset, End: loan.offset + 1} }

// settlement is the endings of one link that go into one command.
type settlement struct {
	link   *link
	runs   [endings]shard.OffsetSet
	blanks []Bounds
	bytes  int64
	counts [endings]int64
	timer  *time.Timer
	urgent bool
	done   chan struct{}
}

// Settle does not block. What it does is stored within milliseconds, and a crash before
// that only delivers the messages again.
func (b *Borrower) Settle(ending Ending, loans ...Loan) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, loan := range loans {
		if ending == Requeue && loan.returns >= returnsBeforeBackOff {
			loan.backOff()
		} else {
			loan.end(ending)
		}
	}
	b.serveWaiting()
	for i, loan := range loans {
		if i == 0 || loans[i-1].link != loan.link {
			loan.link.refill()
		}
	}
}

func (loan Loan) end(ending Ending) {
	l := loan.link
	s := l.filling()
	s.runs[ending].Add(loan.bounds())
	s.counts[ending]++
	if ending == Requeue { // its room is free only once it is ready again, or the next message would overtake it
		l.held.Remove(loan.bounds())
	} else {
		s.bytes += int64(loan.size)
		l.use(-1)
	}
	if ending != Ack || l.claim.ByKey {
		s.hurry()
	}
}

// backOff keeps a poison message from spinning. It stays on loan meanwhile, so that a prefetch of 1 keeps the order.
func (loan Loan) backOff() {
	time.AfterFunc(min(minBackOff<<min(loan.returns-returnsBeforeBackOff, 10), maxBackOff), func() {
		b := loan.link.c.b
		b.mu.Lock()
		defer b.mu.Unlock()
		if !b.closing {
			loan.end(Requeue)
		}
	})
}

// ack settles what needs no word from a client.
func (l *link) ack(bytes int64, sent, blank []Bounds) {
	l.c.b.mu.Lock()
	defer l.c.b.mu.Unlock()
	s := l.filling()
	s.bytes += bytes
	for _, run := range sent {
		s.counts[Ack] += run.End - run.Start
	}
	for _, runs := range [][]Bounds{sent, blank} {
		for _, run := range runs {
			s.runs[Ack].Add(run)
			l.use(run.Start - run.End)
		}
	}
}

func (l *link) requeueAll() {
	if l.held.IsEmpty() || l.c.ended != nil {
		return
	}
	s := l.filling()
	for run := range l.held.All() {
		s.runs[Requeue].Add(run)
		s.counts[Requeue] += run.End - run.Start
	}
	l.held = shard.OffsetSet{}
}

func (l *link) filling() *settlement {
	if l.settlement == nil {
		s := &settlement{link: l, done: make(chan struct{})}
		s.timer = time.AfterFunc(ackDelay, s.store)
		l.settlement, l.settling, l.c.b.settlements[s] = s, l.settling+1, struct{}{}
	}
	return l.settlement
}

func (s *settlement) hurry() {
	if !s.urgent && s.timer.Stop() {
		go s.store()
	}
	s.urgent = true
}

// store goes on until the command is applied or the borrower is closed. A repeat loses nothing,
// but counts a requeue as two attempts.
func (s *settlement) store() {
	l, b := s.link, s.link.c.b
	b.mu.Lock()
	l.settlement = nil
	b.mu.Unlock()
	command := shard.Leases(s.changes()...)
	for {
		if _, err := wait(b.ctx, func(done func([]int64, error)) { l.in.Submit(command, done) }); err == nil || !pause(b.ctx, linkPause) {
			break
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, ending := range []Ending{Ack, Reject} {
		for run := range s.runs[ending].All() {
			l.held.Remove(run)
		}
	}
	for ending, count := range s.counts {
		b.session.b.lending.ended[ending].Add(uint64(count))
	}
	if l.use(-s.counts[Requeue]); l.claim.DeadLetters && s.counts[Requeue]+s.counts[Reject] > 0 {
		b.killer = l
	}
	l.settling--
	delete(b.settlements, s)
	close(s.done)
	l.refill()
	b.serveWaiting()
}

func (s *settlement) changes() (changes []*shardpb.LeaseChange) {
	claim := &s.link.claim
	for ending := range endings {
		runs := slices.Collect(s.runs[ending].All())
		if ending == Ack {
			runs = append(runs, s.blanks...)
		}
		if len(runs) == 0 {
			continue
		}
		change := claim.Change(shardpb.LeaseChange_SETTLE, runs...)
		if change.Holder = claim.Holder; ending == Requeue {
			change.Action = shardpb.LeaseChange_RETURN
		} else if ending == Reject {
			if change.Reason = uint32(Rejected); claim.DeadLetters {
				change.Action = shardpb.LeaseChange_DOOM
			}
		} else if s.link.c.opts.NoAck {
			change.Cause = shardpb.LeaseChange_NO_ACK
		}
		changes = append(changes, change)
	}
	changes[0].Bytes = s.bytes
	return changes
}

// Flush returns once every Settle so far has taken effect, but for requeues that back off.
func (b *Borrower) Flush(ctx context.Context) error {
	b.mu.Lock()
	settlements := slices.Collect(maps.Keys(b.settlements))
	for _, s := range settlements {
		s.hurry()
	}
	b.mu.Unlock()
	for _, s := range settlements {
		select {
		case <-s.done:
			continue
		case <-ctx.Done():
		case <-time.After(leaderPatience):
		}
		return fmt.Errorf("%w: acknowledgements are not stored yet, as a queue's leader does not answer", ErrOutcomeUnknown)
	}
	b.mu.Lock()
	killer := b.killer
	b.killer = nil
	b.mu.Unlock()
	if killer != nil {
		killer.awaitDeadLetters(ctx)
	}
	return nil
}

// awaitDeadLetters is a courtesy to clients that look for a dead letter as soon as they have caused it.
func (l *link) awaitDeadLetters(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	for wait := 200 * time.Microsecond; pause(ctx, wait); wait *= 2 {
		if depth := (shard.Depth{Rules: l.claim.Rules}); l.in.Query(ctx, &depth) != nil || depth.Dying == 0 {
			return
		}
	}
}
