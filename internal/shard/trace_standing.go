package shard

import (
	"context"
	"slices"

	"github.com/plaitmq/plaitmq/internal/message"
)

// Standings asks how the readers of some messages stand with each.
type Standings struct {
	Places []message.Place
	// Groups, unless nil, are the only ones wanted, ascending. Each queue's oldest MaxGroups are returned.
	Groups    []message.GroupID
	MaxGroups int

	Found []Standing // one for each place
}

// Standing is how things stand with one message.
type Standing struct {
	// Start and Stable are its queue's.
	Start, Stable int64
	// Readers have a cursor in the queue. A work queue's own has the group 0.
	Readers []Reading
	More    bool
}

// Reading is how one reader stands with a message.
type Reading struct {
	Group message.GroupID
	// Ahead is how many offsets before it the reader has yet to settle.
	Ahead int64
	// Lends means that the reader has a ledger, without which only Settled is known.
	Settled, Lends, Doomed, OnLoan bool
	Attempts                       uint32
	// HiddenUntilMs is the end of its lease, if that is in force.
	HiddenUntilMs int64
	// Consumers counts those that borrow through connections.
	Consumers int
}

func (q *Standings) answer(_ context.Context, shard *Shard) error {
	s := shard.state
	queues, groups := map[message.QueueID]struct{}{}, map[message.QueueID][]message.GroupID{}
	for _, at := range q.Places {
		queues[at.Queue] = struct{}{}
	}
	for id := range s.glanceAtCursors(queues) {
		if _, wanted := slices.BinarySearch(q.Groups, id.group); wanted || q.Groups == nil {
			groups[id.queue] = append(groups[id.queue], id.group)
		}
	}
	q.Groups, q.Found = nil, make([]Standing, len(q.Places))
	for i, at := range q.Places {
		all := groups[at.Queue]
		slices.Sort(all)
		q.Found[i] = s.standing(at, all[:min(len(all), q.MaxGroups)])
		q.Found[i].More = len(all) > q.MaxGroups
	}
	return nil
}

func (s *state) standing(at message.Place, groups []message.GroupID) (found Standing) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	q := s.queues[at.Queue]
	if q == nil {
		return found
	}
	found.Start, found.Stable = q.start, q.stable()
	if l := q.ledger(0); l != nil {
		found.Readers = append(found.Readers, l.reading(at.Offset, s.nowMs()))
	}
	for _, group := range groups {
		if l := q.ledger(group); l != nil {
			found.Readers = append(found.Readers, l.reading(at.Offset, s.nowMs()))
		} else if r := s.readers[group][at.Queue]; r != nil {
			found.Readers = append(found.Readers, Reading{Group: group, Settled: r.Offset > at.Offset, Ahead: max(at.Offset-r.Offset, 0)})
		}
	}
	return found
}

func (l *ledger) reading(offset, nowMs int64) Reading {
	a := l.attempts.get(offset)
	r := Reading{Group: l.Group, Lends: true, Settled: !l.open.has(offset), Doomed: l.doomed.has(offset), Attempts: a.count}
	if r.Settled {
		return r
	}
	if r.Ahead = l.open.count(Bounds{l.floor, offset}); a.untilMs > nowMs {
		r.HiddenUntilMs = a.untilMs
	}
	if l.desk != nil {
		r.Consumers = l.desk.consumers
		for _, seat := range l.desk.seats {
			r.OnLoan = r.OnLoan || seat.held.has(offset)
		}
	}
	return r
}
