package shard

import (
	"errors"
	"math"

	"github.com/cockroachdb/pebble/v2"

	"github.com/plaitmq/plaitmq/internal/commitlog"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/replica"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

// Restore implements replica.Machine.
func (s *state) Restore(saved pebble.Reader, log *commitlog.Log) error {
	defer s.wakeWatchers()
	s.mu.Lock()
	defer s.mu.Unlock()
	for id := range s.watchers {
		s.collectWatchers(id, math.MaxInt64, math.MaxInt64)
	}
	s.closeDesks()
	s.loadedPages = nil
	s.saved, s.log, s.checkpoints = saved, log, s.checkpoints+1
	s.clockMs, s.droppedQueues, s.droppedGroups, s.segments, s.origins = 0, nil, nil, nil, nil
	s.queues = map[message.QueueID]*queue{}
	s.readers = map[message.GroupID]map[message.QueueID]*reader{}
	s.watchers = map[message.QueueID]map[*watcher]struct{}{}
	s.indexes, s.layers = nil, nil
	s.agendas.reset()
	s.openIndex(commitlog.SegmentID(log.FirstIndex()))

	return errors.Join(
		s.restoreProducers(),
		s.restoreStamps(),
		s.restoreMemberships(),
		replica.ScanKind(saved, keyShard, func(_ []byte, state *shardpb.ShardState) error {
			s.clockMs, s.droppedQueues, s.droppedGroups = state.ClockMs, state.DroppedQueues, state.DroppedGroups
			s.origins, s.stamps.lastTurn = state.Origins, state.LastStampTurn
			return nil
		}),
		replica.ScanKind(saved, keyQueue, func(key []byte, state *shardpb.QueueState) error {
			q := &queue{start: state.Start, end: state.End, lastStoredAtMs: state.LastStoredAtMs, ids: idGeneration{state.IdGeneration, state.IdsSinceMs}}
			q.cleaning = state.Cleaning
			copy(q.holds[:], state.Holds)
			if state.AbortedBefore != nil {
				q.txns = &queueTransactions{abortedBefore: *state.AbortedBefore}
			}
			s.queues[message.QueueID(keyNumber(key, 0))] = q
			return nil
		}),
		s.restoreTransactions(),
		s.restoreLendings(),
		replica.ScanKind(saved, keyReader, func(key []byte, state *shardpb.ReaderState) error {
			*s.ensureReader(readerID{message.GroupID(keyNumber(key, 0)), message.QueueID(keyNumber(key, 1))}) = reader{
				Cursor:    Cursor{Offset: state.GetCursor(), Exists: state.Cursor != nil, Seeking: state.Seeking},
				lockOwner: state.LockOwner, lockGeneration: state.LockGeneration, committed: state.Committed, lost: state.Lost,
			}
			return nil
		}),
		replica.ScanKind(saved, keySegment, func(key []byte, state *shardpb.SegmentState) error {
			id := commitlog.SegmentID(keyNumber(key, 0))
			s.segments = append(s.segments, segment{id, state})
			return nil
		}),
	)
}

// openIndex begins a segment, and with it the changes of the next checkpoint.
func (s *state) openIndex(id commitlog.SegmentID) {
	s.indexes, s.layers = append(s.indexes, commitlog.NewOpenIndex(id)), append(s.layers, newLayer())
	s.changedQueues = map[message.QueueID]struct{}{}
	s.changedReaders = map[readerID]struct{}{}
	s.changedLendings, s.changedTickets = map[message.QueueID]struct{}{}, map[route]struct{}{}
}
