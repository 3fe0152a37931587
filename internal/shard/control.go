package shard

import (
	"fmt"
	"math"

	"google.golang.org/protobuf/proto"

	"github.com/plaitmq/plaitmq/internal/disk"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

func (s *state) applyControl(encoded []byte) error {
	var command shardpb.Command
	if err := proto.Unmarshal(encoded, &command); err != nil {
		return fmt.Errorf("%w: %w", errMalformedCommand, err)
	}
	switch kind := command.Kind.(type) {
	case *shardpb.Command_SetCursors:
		return s.setCursors(kind.SetCursors)
	case *shardpb.Command_Lock:
		s.lock(kind.Lock)
	case *shardpb.Command_Unlock:
		s.unlock(kind.Unlock)
	case *shardpb.Command_Trim:
		s.trim(kind.Trim)
	case *shardpb.Command_Discard:
		s.discard(kind.Discard)
	case *shardpb.Command_Drop:
		s.drop(kind.Drop)
	case *shardpb.Command_ClaimGroup:
		s.claimGroup(kind.ClaimGroup)
	case *shardpb.Command_WriteGroup:
		s.writeGroup(kind.WriteGroup)
	case *shardpb.Command_CommitOffsets:
		s.commitOffsets(kind.CommitOffsets)
	case *shardpb.Command_Settle:
		return s.settle(kind.Settle)
	case *shardpb.Command_ForgetHolds:
		s.forgetHolds(kind.ForgetHolds)
	case *shardpb.Command_ClaimIds:
		return s.claimIDs(kind.ClaimIds)
	case *shardpb.Command_SetCleaning:
		s.setCleaning(kind.SetCleaning)
	case *shardpb.Command_Leases:
		return s.changeLeases(kind.Leases)
	case *shardpb.Command_VoidStamp:
		s.voidStamp(kind.VoidStamp)
	default:
		return fmt.Errorf("an unknown control command: %w", disk.ErrNewerFormat)
	}
	return nil
}

// changeReader returns nil if the group or the queue was dropped.
func (s *state) changeReader(group, queue uint64) *reader {
	if s.droppedGroups.has(group) || s.droppedQueues.has(queue) {
		return nil
	}
	id := readerID{message.GroupID(group), message.QueueID(queue)}
	s.changedReaders[id] = struct{}{}
	s.touch(s.queues[id.queue])
	r := s.ensureReader(id)
	r.pace.catchUp(r)
	r.pace.changedAtMs = s.clockMs
	return r
}

func (s *state) ensureReader(id readerID) *reader {
	readers := s.readers[id.group]
	if readers == nil {
		readers = map[message.QueueID]*reader{}
		s.readers[id.group] = readers
	}
	if readers[id.queue] == nil {
		readers[id.queue] = &reader{}
	}
	return readers[id.queue]
}

// cursorAt stays within the queue: a cursor past its end would skip messages that are yet to come.
func (s *state) cursorAt(queue uint64, offset int64) Cursor {
	bounds := s.boundsLocked(message.QueueID(queue))
	return Cursor{Offset: min(max(offset, bounds.Start), bounds.End), Exists: true}
}

func (s *state) setCursors(command *shardpb.SetCursors) error {
	for _, wanted := range command.Cursors {
		r := s.changeReader(wanted.Group, wanted.Queue)
		if r == nil {
			s.result = append(s.result, Refused)
			continue
		}
		moved := s.cursorAt(wanted.Queue, wanted.Offset)
		var takes bool
		switch command.Mode {
		case shardpb.SetCursors_COMMIT:
			takes = !r.Seeking
		case shardpb.SetCursors_ADVANCE:
			takes = !r.Seeking && moved.Offset >= r.Offset
		case shardpb.SetCursors_BEGIN:
			takes = !r.Exists
		case shardpb.SetCursors_SEEK:
			takes, moved.Seeking = true, true
			s.transactions.supersede(wanted.Group, wanted.Queue)
			s.forgetLedger(wanted.Group, wanted.Queue)
		case shardpb.SetCursors_RESUME:
			takes = r.Seeking && r.Offset == max(wanted.Offset, s.boundsLocked(message.QueueID(wanted.Queue)).Start) // a trim may have raised it
		default:
			return fmt.Errorf("cursor mode %d: %w", command.Mode, disk.ErrNewerFormat)
		}
		if takes {
			s.noteCursor(moveOf(wanted.Group, wanted.Queue, command.Mode), r.Cursor, moved)
			r.Cursor, r.committed = moved, nil
		}
		s.result = append(s.result, r.Offset)
	}
	return nil
}

func (s *state) drop(command *shardpb.Drop) {
	for _, rawID := range command.Groups {
		group := message.GroupID(rawID)
		s.droppedGroups.add(rawID)
		for queue := range s.readers[group] {
			s.changedReaders[readerID{group, queue}] = struct{}{}
			s.touch(s.queues[queue])
		}
		delete(s.readers, group)
		s.memberships.drop(group)
	}
	dropped := make(map[message.QueueID]struct{}, len(command.Queues))
	for _, rawID := range command.Queues {
		queue := message.QueueID(rawID)
		dropped[queue] = struct{}{}
		s.droppedQueues.add(rawID)
		s.dropQueue(queue)
		s.dropQueue(queue.Held())
		s.collectWatchers(queue, math.MaxInt64, math.MaxInt64)
	}
	s.dropTickets()
	s.dropStamps()
	eachReader(s, dropped, func(id readerID, _ *reader) {
		s.changedReaders[id] = struct{}{}
		delete(s.readers[id.group], id.queue)
	})
}

// droppedBytes stands for the size of a dropped queue, which apply does not know. It is enough for a seal.
const droppedBytes = 1 << 30

func (s *state) dropQueue(id message.QueueID) {
	q := s.queues[id]
	if q == nil {
		return
	}
	s.changedQueues[id] = struct{}{}
	delete(s.queues, id)
	s.dropLending(id, q)
	if q.start < q.end {
		s.noteFreed(droppedBytes)
	}
	if q.holds != (HoldCounts{}) {
		s.openLayer().clear(key(keyHold, uint64(id)), key(keyHold, uint64(id)+1))
	}
	if q.ids.number > 0 {
		s.openLayer().clear(key(keyID, uint64(id)), key(keyID, uint64(id)+1))
	}
}
