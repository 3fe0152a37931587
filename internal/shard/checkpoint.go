package shard

import (
	"errors"
	"math"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/plaitmq/plaitmq/internal/commitlog"
	"github.com/plaitmq/plaitmq/internal/journal"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/replica"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

// checkpoint is what changed during one segment. It judges which segments are
// needed by the queues' starts at the seal, never by later ones, which a power
// cut could still take back.
type checkpoint struct {
	state    *state
	index    *commitlog.OpenIndex
	layer    *layer
	changes  replica.Changes
	starts   map[message.QueueID]int64 // of the queues that were trimmed or dropped
	aborted  []abortedIn
	pages    []*termsPage
	workKeys []*journal.Keys // by run; nil but for work queues
	segments []segment       // once written
}

// Seal implements replica.Machine.
func (s *state) Seal(next commitlog.SegmentID) replica.Checkpoint {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := &checkpoint{state: s, index: s.indexes[len(s.indexes)-1], layer: s.openLayer(), starts: map[message.QueueID]int64{}}
	c.changes.Put(key(keyShard), &shardpb.ShardState{
		ClockMs: s.clockMs, DroppedQueues: slices.Clone(s.droppedQueues), DroppedGroups: slices.Clone(s.droppedGroups),
		Origins: cloneOrigins(s.origins), LastStampTurn: s.stamps.lastTurn,
	})
	for _, run := range c.index.Runs() {
		c.noteQueue(run.Queue)
	}
	for id := range s.changedQueues {
		c.starts[id] = c.noteQueue(id)
	}
	for id := range s.changedReaders {
		c.noteReader(id)
	}
	for id := range s.changedLendings {
		c.noteLending(id)
	}
	c.noteTickets()
	c.findWorkQueues()
	s.producers.seal(&c.changes)
	s.stamps.seal(&c.changes)
	s.memberships.seal(&c.changes)
	c.aborted = s.transactions.seal(&c.changes)
	s.openIndex(next)
	return c
}

// noteQueue returns the first offset that must be kept.
func (c *checkpoint) noteQueue(id message.QueueID) int64 {
	q := c.state.queues[id]
	if q == nil {
		c.changes.Delete(key(keyQueue, uint64(id)))
		return math.MaxInt64
	}
	c.changes.Put(key(keyQueue, uint64(id)), &shardpb.QueueState{
		Start: q.start, End: q.end, LastStoredAtMs: q.lastStoredAtMs,
		Holds: q.holds.saved(), IdGeneration: q.ids.number, IdsSinceMs: q.ids.sinceMs, AbortedBefore: q.txns.saved(),
		Cleaning: q.cleaning,
	})
	return q.start
}

func (c *checkpoint) noteReader(id readerID) {
	k, r := key(keyReader, uint64(id.group), uint64(id.queue)), c.state.readers[id.group][id.queue]
	if r == nil {
		c.changes.Delete(k)
		return
	}
	saved := &shardpb.ReaderState{Seeking: r.Seeking, LockOwner: r.lockOwner, LockGeneration: r.lockGeneration, Committed: r.committed, Lost: r.lost}
	if r.Exists {
		saved.Cursor = new(r.Offset)
	}
	c.changes.Put(k, saved)
}

// Write implements replica.Checkpoint.
func (c *checkpoint) Write(batch *pebble.Batch) ([]commitlog.SegmentID, error) {
	c.rememberKeys()
	// Only checkpoints change the list, and they run one at a time.
	c.segments = slices.Clone(c.state.segments)
	dead := c.deadRanges()
	if err := errors.Join(c.cutSpans(dead), c.addSpans(dead), c.saveAborted(), c.layer.write(batch)); err != nil {
		return nil, err
	}
	needed := make([]commitlog.SegmentID, len(c.segments))
	for i, seg := range c.segments {
		needed[i] = seg.id
	}
	return needed, c.changes.Write(batch)
}

// Written implements replica.Checkpoint.
func (c *checkpoint) Written() {
	s := c.state
	s.mu.Lock()
	defer s.mu.Unlock()
	c.releaseAborted()
	for _, page := range c.pages {
		page.rows = nil
	}
	for _, thinned := range []map[message.QueueID][]Bounds{c.layer.forgotten, c.layer.discarded} {
		for id := range thinned {
			s.noteThinned(id)
		}
	}
	s.checkpoints++
	s.indexes, s.layers, s.segments = slices.Clone(s.indexes[1:]), slices.Clone(s.layers[1:]), c.segments
}
