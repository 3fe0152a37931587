package shard

import (
	"context"
	"slices"

	"github.com/plaitmq/plaitmq/internal/commitlog"
	"github.com/plaitmq/plaitmq/internal/message"
)

// arrivalWindowMs is short, so that a burst which has ended soon stops counting.
const arrivalWindowMs = 10_000

// Situations asks how a group, or with Group 0 a work queue, is doing: in Queues, and wherever
// else it has a cursor. It opens no desk, and so changes nothing.
type Situations struct {
	Group  message.GroupID
	Queues []message.QueueID
	NowMs  int64

	All []Situation
}

// Situation is all that may explain a Lag.
type Situation struct {
	Lag
	// Withheld is how many messages lie from an open transaction on, for a reader that has not gone past its start.
	Withheld int64
	// These are when the head last moved, and when any message was last done with. They are 0 if unknown.
	MovedAtMs, DoneAtMs             int64
	DonePerSecond, ArrivedPerSecond float64
	LockOwner                       string

	// Lends means that messages are lent one by one. The rest needs that.
	Lends bool
	// The head has been lent Tries times, last under Token, and is hidden until HiddenUntilMs.
	Tries, Token  uint32
	HiddenUntilMs int64
	// HeldBack is how many are known to wait behind the head for its key. With MoreHeldBack others do too.
	HeldBack     int
	MoreHeldBack bool
	// Dying are dead letters that have yet to be moved. With Choked so many wait that nothing is lent.
	Dying  int64
	Choked bool
	// Consumers counts those with a standing request. The latest sat down at SeatedAtMs.
	Consumers  int
	SeatedAtMs int64
	// Holder has the head on loan to its connection, or else holds most.
	Holder Holder
}

// Who is a consumer to an operator: its own name, that by which rate limits know it, and its address.
type Who struct{ Name, Client, Remote string }

// Holder is a consumer that has messages on loan to its connection.
type Holder struct {
	Who
	Loans   int64
	HasHead bool
}

func (q *Situations) answer(_ context.Context, shard *Shard) error {
	s := shard.state
	var scratch []commitlog.Row
	q.All = nil
	for _, id := range s.queuesOf(q.Group, q.Queues) {
		situation, bounds, lastAtMs := s.situationOf(LedgerID{q.Group, id}, q.NowMs)
		if err := s.dateHead(&situation.Lag, &scratch); err != nil {
			return err
		}
		if sinceMs := q.NowMs - arrivalWindowMs; lastAtMs >= sinceMs {
			first, err := s.searchRows(id, bounds, func(row *commitlog.Row) bool { return row.StoredAtMs >= sinceMs })
			if err != nil {
				return err
			}
			situation.ArrivedPerSecond = float64(bounds.End-first) * 1000 / arrivalWindowMs
		}
		q.All = append(q.All, situation)
	}
	return nil
}

func (s *state) queuesOf(group message.GroupID, also []message.QueueID) []message.QueueID {
	ids := slices.Clone(also)
	s.mu.RLock()
	for id, r := range s.readers[group] {
		if r.Exists {
			ids = append(ids, id)
		}
	}
	s.mu.RUnlock()
	slices.Sort(ids)
	return slices.Compact(ids)
}

func (s *state) situationOf(id LedgerID, nowMs int64) (st Situation, _ Bounds, lastAtMs int64) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	q := s.queues[id.Queue]
	if st.Lag = s.lagOf(id); q == nil {
		return st, Bounds{}, 0
	} else if st.Head <= q.stable() {
		st.Withheld = q.end - q.stable()
	}
	if r := s.readers[id.Group][id.Queue]; r != nil {
		p := r.pace
		p.catchUp(r)
		st.MovedAtMs, st.DoneAtMs, st.DonePerSecond, st.LockOwner = p.lastAtMs, p.lastAtMs, p.perSecond(nowMs), r.lockOwner
	}
	// A group that once leased and now commits cursors keeps its ledger, which then only follows.
	if l := q.ledger(id.Group); l != nil && (id.Group == 0 || l.desk != nil) {
		a := l.attempts.get(st.Head)
		st.Lends, st.Tries, st.Token, st.HiddenUntilMs = true, a.count, a.token, a.untilMs
		st.MovedAtMs, st.DoneAtMs, st.DonePerSecond = max(st.MovedAtMs, l.movedAtMs), l.pace.lastAtMs, l.pace.perSecond(nowMs)
		st.Dying, st.Choked = l.doomed.count(Bounds{l.floor, q.end}), len(l.dooms) >= maxRejectedDooms
		l.desk.describe(&st)
	}
	return st, Bounds{q.start, q.end}, q.lastStoredAtMs
}

func (d *desk) describe(st *Situation) {
	if d == nil {
		return
	}
	if d.keys != nil && d.keys.keyed[st.Head] != nil {
		st.HeldBack, st.MoreHeldBack = len(d.keys.behind(st.Head)), d.keys.keyed[st.Head].isLong()
	}
	st.Consumers = d.consumers
	for _, seat := range d.seats {
		if seat.Consumes {
			st.SeatedAtMs = max(st.SeatedAtMs, seat.SinceNs/1e6)
		}
		holder := Holder{seat.Who, seat.held.count(Bounds{d.l.floor, d.q.end}), seat.held.has(st.Head)}
		if holder.Remote != "" && !st.Holder.HasHead && (holder.HasHead || holder.Loans >= st.Holder.Loans) {
			st.Holder = holder
		}
	}
}
