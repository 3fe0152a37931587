package shard

import (
	"context"

	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

// commitOffsets takes a coordinator's word, even while a cursor is seeking: the
// broker moves no cursor of a group while its coordinator has members.
func (s *state) commitOffsets(command *shardpb.CommitOffsets) {
	verdict := s.passFence(command.Group, command.Term)
	for _, item := range command.Items {
		if verdict != 0 {
			s.result = append(s.result, verdict)
			continue
		}
		r := s.changeReader(command.Group, item.Queue)
		if r == nil {
			s.result = append(s.result, Refused)
			continue
		}
		s.transactions.supersede(command.Group, item.Queue)
		s.forgetLedger(command.Group, item.Queue)
		from := r.Cursor
		r.Cursor, r.committed = Cursor{}, item.Committed
		if item.Committed != nil {
			r.Cursor = s.cursorAt(item.Queue, item.Committed.Offset)
			s.noteCommit(command, item.Queue, from, r.Cursor)
		}
		s.result = append(s.result, 0)
	}
}

// Committed is a position as its reader gave it. Unlike the cursor that follows from
// it, it may lie outside the queue.
type Committed struct {
	Offset      int64
	LeaderEpoch int32 // -1 if there is none
	Metadata    string
	// Unstable means that an open transaction has one for the queue. There is then no other.
	Unstable bool
}

// CommittedOffsets asks where a group is in some queues, or in all if Queues is empty.
// A cursor that was last moved without a coordinator has only an offset.
type CommittedOffsets struct {
	Group  message.GroupID
	Queues []message.QueueID
	// FindUnstable has the answer say where a transaction may yet move the group.
	FindUnstable bool

	Offsets map[message.QueueID]Committed
}

func (q *CommittedOffsets) answer(_ context.Context, shard *Shard) error {
	s := shard.state
	s.mu.RLock()
	defer s.mu.RUnlock()
	q.Offsets = map[message.QueueID]Committed{}
	add := func(id message.QueueID, r *reader) {
		if r != nil && r.committed != nil {
			q.Offsets[id] = Committed{Offset: r.committed.Offset, LeaderEpoch: r.committed.LeaderEpoch, Metadata: string(r.committed.Metadata)}
		} else if r != nil && r.Exists {
			q.Offsets[id] = Committed{Offset: r.Offset, LeaderEpoch: -1}
		}
	}
	for _, id := range q.Queues {
		add(id, s.readers[q.Group][id])
	}
	if len(q.Queues) == 0 {
		for id, r := range s.readers[q.Group] {
			add(id, r)
		}
	}
	if q.FindUnstable {
		q.markUnstable(s.transactions.staged)
	}
	return nil
}

func (q *CommittedOffsets) markUnstable(staged map[readerID]int) {
	unstable := Committed{Offset: -1, LeaderEpoch: -1, Unstable: true}
	for _, id := range q.Queues {
		if staged[readerID{q.Group, id}] > 0 {
			q.Offsets[id] = unstable
		}
	}
	if len(q.Queues) == 0 {
		for id := range staged {
			if id.group == q.Group {
				q.Offsets[id.queue] = unstable
			}
		}
	}
}
