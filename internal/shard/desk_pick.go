package shard

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/replica"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

const (
	// A pick that is not leased by then is ready again. Its holder may still be the first to lease it.
	pickMs = 1000
	// A desk stops lending in order once nobody has asked for that for so long.
	orderedForMs = 10_000
)

// Pick sets ready messages aside for a moment, so that their holder can read them and then
// log a lease on those that it wants.
type Pick struct {
	Group message.GroupID
	// Queues are tried in turn, each from an offset on.
	Queues     []message.Place
	Holder     uint64
	MaxCount   int
	MaxReturns int64
	// A FIFO pick has as few keys as it can, and with OneKey no more than one.
	FIFO, OneKey bool
	// Reach, unless 0, is how many offsets the messages of one key may span.
	Reach int64

	Picked []Picked
	// Unbegun are the queues in which the group has no cursor.
	Unbegun []message.QueueID
}

// Picked is some messages of one queue, ascending.
type Picked struct {
	Queue    message.QueueID
	Messages []PickedMessage
}

// PickedMessage has what a receipt for LEND needs.
type PickedMessage struct {
	_                       struct{} `cbor:",toarray"`
	Offset, UntilMs, Behind int64
	Attempts                uint32
}

func (q *Pick) answer(ctx context.Context, s *Shard) error {
	for {
		var missing []*shardpb.LeaseChange
		q.Picked, q.Unbegun = nil, nil
		err := s.locked(func() (err error) {
			missing, err = q.take(s.state)
			return err
		})
		if len(q.Picked) > 0 {
			return nil
		} else if err != nil || len(missing) == 0 {
			return err
		} else if err = s.replica.Do(ctx, Leases(missing...), nil); err != nil {
			return fmt.Errorf("%w: %s", replica.ErrUnavailable, err.Error()) // it is safe to repeat
		}
	}
}

// take returns the changes that make the ledgers which it lacks.
func (q *Pick) take(s *state) (missing []*shardpb.LeaseChange, _ error) {
	left, nowMs := q.MaxCount, s.nowMs()
	for _, from := range q.Queues {
		rules := Rules{LedgerID: LedgerID{q.Group, from.Queue}, MaxMessages: NoLimit, MaxBytes: NoLimit, MaxReturns: q.MaxReturns, ByKey: q.FIFO, FIFO: q.FIFO}
		if l := s.queues[from.Queue].ledger(q.Group); l != nil && l.desk != nil && l.desk.FIFO && !q.FIFO && nowMs > l.desk.orderedAtMs+orderedForMs {
			l.desk.close(errDeskClosed)
		}
		d, err := s.openDesk(rules)
		switch r := s.readers[q.Group][from.Queue]; {
		case err != nil:
			return nil, err
		case s.droppedGroups.has(uint64(q.Group)) || s.droppedQueues.has(uint64(from.Queue)):
			return nil, ErrDropped
		case d == nil && (r == nil || !r.Exists):
			q.Unbegun = append(q.Unbegun, from.Queue)
		case d == nil:
			missing = append(missing, rules.Change(shardpb.LeaseChange_SETTLE))
		case len(missing) > 0: // else a backlog in one queue would keep the others from getting theirs
		default:
			if d.MaxReturns = q.MaxReturns; q.FIFO {
				d.orderedAtMs = nowMs
			}
			if picked := d.pick(q, from.Offset, left, nowMs); len(picked) > 0 {
				q.Picked, left = append(q.Picked, Picked{from.Queue, picked}), left-len(picked)
			}
			if left == 0 || q.OneKey && d.keys != nil && len(q.Picked) > 0 {
				return nil, nil
			}
		}
	}
	return missing, nil
}

func (d *desk) canPick(from, nowMs int64) bool {
	return d.readyCount > 0 && d.hasRoom() && nowMs >= d.lendsFromMs && d.ready.next(from) < d.seen
}

func (d *desk) pick(q *Pick, from int64, count int, nowMs int64) (picked []PickedMessage) {
	if d.wakeTimers(nowMs); !d.canPick(from, nowMs) {
		return nil
	}
	seat := d.seats[q.Holder]
	if seat == nil {
		seat = &Seat{Claim: Claim{Holder: q.Holder}, lostAtMs: nowMs}
		d.seats[q.Holder], d.picks = seat, append(d.picks, seat)
		d.schedule(nowMs + pickMs)
	}
	picked = make([]PickedMessage, 0, min(count, max(int(d.readyCount), 64)))
	add := func(offset, behind int64) {
		a := d.l.attempts.get(offset)
		picked = append(picked, PickedMessage{Offset: offset, UntilMs: a.untilMs, Behind: behind, Attempts: a.count})
	}
	for run := range d.ready.Runs(Bounds{from, d.seen}) {
		offset := run.Start
		for ; offset < run.End && len(picked) < count; offset++ {
			add(offset, 0)
			front := offset
			for _, next := range d.keys.behind(offset) {
				if len(picked) == count || q.Reach > 0 && next-offset >= q.Reach || d.timers.has(next, d.l.attempts.get(next).untilMs) || d.l.doomed.has(next) {
					break
				}
				add(next, front+1)
				front = next
				seat.held.Add(single(next))
			}
			if q.OneKey && d.keys != nil {
				count = len(picked)
			}
		}
		d.take(Bounds{run.Start, offset})
		if seat.held.Add(Bounds{run.Start, offset}); len(picked) == count {
			break
		}
	}
	if d.usedAtMs = nowMs; d.keys != nil {
		slices.SortFunc(picked, func(a, b PickedMessage) int { return cmp.Compare(a.Offset, b.Offset) })
		d.schedule(d.keysDueMs())
	}
	return picked
}

// endPick makes ready again what a holder has picked and not leased.
func (d *desk) endPick(holder uint64) {
	if d != nil {
		d.endLoans(holder, Bounds{0, endless})
		delete(d.seats, holder)
	}
}

func (d *desk) lapsePicks(nowMs int64) {
	for ; len(d.picks) > 0; d.picks[0], d.picks = nil, d.picks[1:] {
		if seat := d.picks[0]; d.seats[seat.Holder] != seat {
			continue
		} else if seat.lostAtMs+pickMs > nowMs {
			d.schedule(seat.lostAtMs + pickMs)
			return
		}
		d.endPick(d.picks[0].Holder)
	}
}

// AwaitReady is answered once a Pick with the same fields may find something.
type AwaitReady struct {
	Group  message.GroupID
	Queues []message.Place
}

type readyWaiter struct {
	from int64
	wake chan struct{}
}

func (q *AwaitReady) answer(ctx context.Context, s *Shard) error {
	wake, waiters := make(chan struct{}, 1), make([]readyWaiter, len(q.Queues))
	desks := make([]*desk, 0, len(q.Queues))
	defer func() {
		s.state.mu.Lock()
		defer s.state.mu.Unlock()
		for i, d := range desks {
			delete(d.waiters, &waiters[i])
		}
	}()
	err := s.locked(func() error {
		nowMs := s.state.nowMs()
		for i, from := range q.Queues {
			l := s.state.queues[from.Queue].ledger(q.Group)
			if l == nil || l.desk == nil || l.desk.canPick(from.Offset, nowMs) {
				replica.Signal(wake)
				break
			} else if l.desk.waiters == nil {
				l.desk.waiters = map[*readyWaiter]struct{}{}
			}
			waiters[i], desks = readyWaiter{from.Offset, wake}, append(desks, l.desk)
			l.desk.waiters[&waiters[i]] = struct{}{}
		}
		return nil
	})
	if err != nil {
		return err
	}
	select {
	case <-wake:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("%w: %w", replica.ErrUnavailable, ctx.Err())
	}
}

func (d *desk) wakeWaiters(nowMs int64) {
	if d.readyCount == 0 {
		return
	}
	for w := range d.waiters {
		if d.canPick(w.from, nowMs) {
			replica.Signal(w.wake)
		}
	}
}
