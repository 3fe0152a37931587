package shard

import (
	"context"

	"github.com/plaitmq/plaitmq/internal/commitlog"
	"github.com/plaitmq/plaitmq/internal/message"
)

// QueueStatus asks how far a queue reaches and, if Group is set, where that group is.
type QueueStatus struct {
	Queue message.QueueID
	Group message.GroupID
	// Unconfirmed skips the round trip that proves the leader is still one.
	Unconfirmed bool
	// CountLeases asks for Settled and Leased.
	CountLeases bool

	Bounds
	LastStoredAtMs int64
	Cursor         Cursor
	// Lost is how many messages were deleted before the group had read them.
	Lost int64
	// Stable is where the first open transaction begins, or else End.
	Stable int64
	// HasTransactions means that some offsets may be markers or aborted.
	HasTransactions bool
	// Of the offsets beyond the cursor, so many are settled already, and so many on a lease that has not run out.
	Settled, Leased int64
}

func (q *QueueStatus) answer(_ context.Context, shard *Shard) error {
	s := shard.state
	s.mu.RLock()
	defer s.mu.RUnlock()
	if queue := s.queues[q.Queue]; queue != nil {
		q.Bounds, q.LastStoredAtMs = Bounds{queue.start, queue.end}, queue.lastStoredAtMs
		q.Stable, q.HasTransactions = queue.stable(), queue.txns != nil
		if l := queue.ledger(q.Group); l != nil && q.CountLeases {
			q.Settled, q.Leased = max(q.Stable-l.floor, 0)-l.open.count(Bounds{l.floor, q.Stable}), l.leased(s.nowMs())
		}
	}
	if r := s.readers[q.Group][q.Queue]; r != nil {
		q.Cursor, q.Lost = r.Cursor, r.lost
	}
	return nil
}

// GroupCursors asks for all the cursors of a group.
type GroupCursors struct {
	Group message.GroupID

	Cursors map[message.QueueID]Cursor
}

func (q *GroupCursors) answer(_ context.Context, shard *Shard) error {
	s := shard.state
	s.mu.RLock()
	defer s.mu.RUnlock()
	q.Cursors = map[message.QueueID]Cursor{}
	for id, r := range s.readers[q.Group] {
		if r.Exists {
			q.Cursors[id] = r.Cursor
		}
	}
	return nil
}

// Usage is what the shard's log takes on one replica.
type Usage struct {
	Bytes            int64
	Segments         int
	OldestStoredAtMs int64 // 0 if nothing is stored
}

// Usage describes this replica.
func (s *Shard) Usage() (usage Usage, err error) {
	err = s.replica.View(func() error {
		usage = s.state.usage()
		return nil
	})
	return usage, err
}

func (s *state) usage() (q Usage) {
	_, q.Bytes = s.log.Active()
	s.mu.RLock()
	segments := s.segments
	s.mu.RUnlock()
	var last commitlog.File
	for _, seg := range segments { // it may read the disk, so apply must not wait for it
		if !last.Covers(seg.id) {
			last = s.log.FileOf(seg.id)
			q.Bytes, q.Segments = q.Bytes+s.log.FileBytes(last), q.Segments+1
		}
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	q.Segments += len(s.indexes)
	if len(s.segments) > 0 {
		q.OldestStoredAtMs = s.segments[0].FirstStoredAtMs
	} else if runs := s.indexes[0].Runs(); len(runs) > 0 {
		q.OldestStoredAtMs = runs[0].Rows[0].StoredAtMs
	}
	return q
}

// HasCursor reports whether this replica leads and has a cursor at offset. It does not block.
func (s *Shard) HasCursor(group message.GroupID, queue message.QueueID, offset int64) bool {
	s.state.mu.RLock()
	defer s.state.mu.RUnlock()
	r := s.state.readers[group][queue]
	return r != nil && r.Exists && r.Offset == offset && s.replica.Status().Serving
}
