package shard

import (
	"context"
	"slices"
	"time"

	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

// deskQuery may have to wait for a command, and so takes its locks itself.
type deskQuery interface {
	Query
	rules() *Rules
}

func (r *Rules) rules() *Rules { return r }

// Depth asks how a ledger stands.
type Depth struct {
	Rules
	// Use starts the idle time again.
	Use bool
	// Bar, unless nil, keeps new consumers and uses waiting for a moment if the ledger is
	// unused, so that its queue can be deleted from under nobody.
	Bar *Unused

	Barred           bool
	Ready, Unsettled int64
	Dying            int64 // no longer count as unsettled, and have yet to go
	Consumers        int
	HadConsumer      bool
	IdleMs           int64
}

// Unused describes a ledger that has no consumer.
type Unused struct {
	IdleMs               int64
	NoneReady, NoneDying bool
}

func (u *Unused) describes(q *Depth) bool {
	return u != nil && q.Consumers == 0 && q.IdleMs >= u.IdleMs && (!u.NoneReady || q.Ready == 0) && (!u.NoneDying || q.Dying == 0)
}

// BarTime is shorter than callers wait. A deletion that takes longer asks again.
const BarTime = 1500 * time.Millisecond

func (q *Depth) answer(ctx context.Context, s *Shard) error {
	return s.atDesk(ctx, q.Rules, func(d *desk) error {
		d.dispatch()
		nowMs := d.s.nowMs()
		if q.Use && nowMs < d.barredUntilMs || q.Bar != nil && d.consumers == 0 && nowMs < d.s.settledAtMs() {
			return errDeskClosed
		} else if q.Use {
			d.usedAtMs = nowMs
		}
		all := Bounds{d.l.floor, d.q.stable()}
		q.Ready, q.Dying = d.readyCount, d.l.doomed.count(all)+d.leaving
		for i := range d.condemned {
			q.Dying += d.condemned[i].count(all)
		}
		q.Unsettled = d.l.open.count(all) - q.Dying
		if d.keys != nil {
			q.Ready += d.ready.count(Bounds{d.seen, all.End}) + d.keys.waitingCount()
		}
		q.Unsettled = max(q.Unsettled, q.Ready)
		if q.Consumers, q.HadConsumer = d.consumers, d.hadConsumer; d.consumers == 0 {
			// Consumers of the last leader may still be on their way.
			q.IdleMs = max(nowMs-max(d.usedAtMs, d.s.settledAtMs()), 0)
		}
		if q.Barred = q.Bar.describes(q); q.Barred {
			d.barredUntilMs = nowMs + BarTime.Milliseconds()
		}
		return d.fault
	})
}

// Reserve asks a queue that refuses new messages past its limits for room.
type Reserve struct {
	Rules
	Messages, Bytes int64
	// A ticket that the queue has stored needs no room.
	Ticket message.Ticket

	Granted bool
}

func (q *Reserve) answer(ctx context.Context, s *Shard) error {
	return s.atDesk(ctx, q.Rules, func(d *desk) error {
		d.dispatch()
		q.Granted = d.s.isPunched(q.Queue, q.Ticket) || d.reserve(q.Messages, q.Bytes)
		return d.fault
	})
}

// Purge settles all that is ready.
type Purge struct {
	Rules

	Count int64
}

func (q *Purge) answer(ctx context.Context, s *Shard) error {
	var purged OffsetSet
	var term uint64
	err := s.atDesk(ctx, q.Rules, func(d *desk) error {
		if term = d.s.office.term; d.s.nowMs() < d.lendsFromMs {
			return errDeskClosed // what seems ready may be on loan
		}
		d.dispatch()
		all := Bounds{0, d.q.stable()}
		for run := range d.ready.Runs(all) {
			purged.Add(run)
		}
		for run := range purged.All() {
			d.take(run)
		}
		if d.keys != nil {
			d.keys.addWaiting(&purged)
		}
		return d.fault
	})
	if err != nil {
		return err
	}
	for runs := range slices.Chunk(slices.Collect(purged.All()), maxChoreRanges) {
		count := purged.count(Bounds{runs[0].Start, runs[len(runs)-1].End})
		change := q.Change(shardpb.LeaseChange_SETTLE, runs...)
		change.Bytes, change.Cause = count*guessedBytes, shardpb.LeaseChange_PURGED
		if err = s.Log(term, change); err != nil {
			return err
		}
		q.Count += count
	}
	return nil
}

// AreSettled asks which of some messages a ledger is done with.
type AreSettled struct {
	LedgerID
	Offsets []int64

	Are []bool
}

func (q *AreSettled) answer(_ context.Context, s *Shard) error {
	s.state.mu.RLock()
	defer s.state.mu.RUnlock()
	l := s.state.queues[q.Queue].ledger(q.Group)
	q.Are = make([]bool, len(q.Offsets))
	for i, offset := range q.Offsets {
		q.Are[i] = l != nil && (!l.open.has(offset) || l.doomed.has(offset))
	}
	return nil
}

// Doomed is a dead letter that is logged and not yet settled.
type Doomed struct {
	Offset   int64
	Reason   Reason
	Attempts uint32
	Ticket   message.Ticket
}

// Doomed returns up to limit of a ledger's dead letters, oldest first.
func (s *Shard) Doomed(id LedgerID, limit int) (doomed []Doomed) {
	s.atOpenDesk(id, func(d *desk) {
		for _, m := range d.l.dooms {
			if len(doomed) == limit {
				return
			} else if d.l.doomed.has(m.offset) {
				doomed = append(doomed, Doomed{m.offset, m.reason, d.l.attempts.get(m.offset).count, message.Ticket{Source: id.Queue, Number: m.ticket, Floor: d.l.dooms[0].ticket}})
			}
		}
	})
	return doomed
}

// OpenDesk makes sure that a ledger's messages expire and its dead letters are noticed, though nobody asks for them.
func (s *Shard) OpenDesk(ctx context.Context, rules Rules) error {
	return s.atDesk(ctx, rules, func(*desk) error { return nil })
}
