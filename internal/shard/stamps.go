package shard

import (
	"cmp"
	"math"
	"slices"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/replica"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

// A stamped command is an append that ends with a Stamp, so that it is stored once however often it comes.
//
//	 0  scope
//	 8  source
//	16  number
//	24  1 if lasting
const stampSize = 25

// Stamp names one append. Its source has one on its way at a time, and counts upwards.
type Stamp struct {
	// Scope is a queue of the shard. Each has its own sources, which go with it.
	Scope   message.QueueID
	Source  uint64
	Number  int64
	Lasting bool // the source is never forgotten
}

// The results of each record of a stamped append that was not stored.
const (
	// StaleStamp means that the number was voided, was used for other records, or is below a later one.
	StaleStamp = -30
	// TooManySources means that there is no room to remember another.
	TooManySources = -31
)

// Replicas must agree on these, so they are not settings.
const (
	// MaxStampedRecords bounds the results that are kept for a repeat.
	MaxStampedRecords = 1024
	// A shard keeps this many words for its sources, and half as many for the lasting ones alone.
	maxStampWords = 4 << 20
	sourceWords   = 24 // beside its results
	// To make room, a source is forgotten after minProducerLifeMs already.
	sourceLifeMs = 7 * 24 * 60 * 60 * 1000
)

// Stamped ends the command, which takes no more records until it is truncated to nothing.
func (a *Append) Stamped(stamp Stamp) {
	a.command[0] = commandStamped
	a.command = le.AppendUint64(le.AppendUint64(le.AppendUint64(a.command, uint64(stamp.Scope)), stamp.Source), uint64(stamp.Number))
	if a.command = append(a.command, 0); stamp.Lasting {
		a.command[len(a.command)-1] = 1
	}
}

type sourceID struct {
	scope  message.QueueID
	source uint64
}

// stamps has the last stamp of each source. Its values are replaced, never changed.
type stamps struct {
	passing             *simplelru.LRU[sourceID, *shardpb.SourceState]
	lasting             map[sourceID]*shardpb.SourceState
	changed             map[sourceID]struct{}
	words, lastingWords int
	lastTurn            uint64
	limit               int
}

func (ss *stamps) find(id sourceID) *shardpb.SourceState {
	if last, found := ss.passing.Peek(id); found {
		return last
	}
	return ss.lasting[id]
}

// set forgets the source if last is nil.
func (ss *stamps) set(id sourceID, last *shardpb.SourceState) {
	if old := ss.find(id); old != nil {
		if ss.words -= sourceWords + len(old.Results); old.Lasting {
			ss.lastingWords -= sourceWords + len(old.Results)
			delete(ss.lasting, id)
		} else {
			ss.passing.Remove(id)
		}
	}
	if ss.changed[id] = struct{}{}; last == nil {
		return
	}
	if ss.words += sourceWords + len(last.Results); last.Lasting {
		ss.lasting[id], ss.lastingWords = last, ss.lastingWords+sourceWords+len(last.Results)
	} else {
		ss.passing.Add(id, last)
	}
}

func (ss *stamps) forgetOldest(nowMs, ageMs int64) bool {
	id, oldest, ok := ss.passing.GetOldest()
	if ok = ok && max(nowMs-oldest.UsedAtMs, oldest.UsedAtMs-nowMs) >= ageMs; ok {
		ss.set(id, nil)
	}
	return ok
}

// makeRoom is for a new source. One that is known is never refused.
func (ss *stamps) makeRoom(lasting bool, nowMs int64) bool {
	for ss.words >= ss.limit && ss.forgetOldest(nowMs, minProducerLifeMs) {
		continue
	}
	return ss.words < ss.limit && (!lasting || ss.lastingWords < ss.limit/2)
}

// advance takes results, which are none for a number that is voided.
func (ss *stamps) advance(id sourceID, number int64, lasting bool, results []int64, nowMs int64) {
	ss.lastTurn++
	ss.set(id, &shardpb.SourceState{Number: number, Results: results, Lasting: lasting || ss.find(id).GetLasting(), UsedAtMs: nowMs, Turn: ss.lastTurn})
	for range 2 {
		ss.forgetOldest(nowMs, sourceLifeMs)
	}
}

func (s *state) applyStamped(command []byte, position uint32) error {
	if len(command) <= stampSize {
		return errMalformedCommand
	}
	records, tail := command[:len(command)-stampSize], command[len(command)-stampSize:]
	id, number, lasting := sourceID{message.QueueID(le.Uint64(tail)), le.Uint64(tail[8:])}, int64(le.Uint64(tail[16:])), tail[24] != 0
	last, refusal := s.stamps.find(id), int64(StaleStamp)
	switch {
	case s.droppedQueues.has(uint64(id.scope)):
		refusal = Refused
	case last == nil && !s.stamps.makeRoom(lasting, s.clockMs):
		refusal = TooManySources
	case number > last.GetNumber():
		err := s.applyAppend(records, position)
		s.stamps.advance(id, number, lasting, slices.Clone(s.result), s.clockMs)
		return err
	}
	for r := firstRecord(records); r != nil; r = firstRecord(records) {
		s.result, records = append(s.result, refusal), records[len(r):]
	}
	if number == last.GetNumber() && len(s.result) == len(last.GetResults()) {
		copy(s.result, last.GetResults())
	}
	return nil
}

func (s *state) voidStamp(command *shardpb.VoidStamp) {
	id := sourceID{message.QueueID(command.Scope), command.Source}
	switch last := s.stamps.find(id); {
	case s.droppedQueues.has(command.Scope):
		s.result = append(s.result, Refused, 0)
	case last == nil && !s.stamps.makeRoom(command.Lasting, s.clockMs):
		s.result = append(s.result, TooManySources, 0)
	case command.Number > last.GetNumber():
		s.stamps.advance(id, command.Number, command.Lasting, nil, s.clockMs)
		s.result = append(s.result, command.Number, 0)
	default:
		s.result = append(s.result, last.GetNumber(), int64(len(last.GetResults())))
	}
}

func (s *state) dropStamps() {
	ss := &s.stamps
	for id := range ss.lasting {
		if s.droppedQueues.has(uint64(id.scope)) {
			ss.set(id, nil)
		}
	} // the others are forgotten in time
}

func (ss *stamps) seal(changes *replica.Changes) {
	for id := range ss.changed {
		if k, last := key(keySource, uint64(id.scope), id.source), ss.find(id); last != nil {
			changes.Put(k, last)
		} else {
			changes.Delete(k)
		}
	}
	ss.changed = map[sourceID]struct{}{}
}

func (s *state) restoreStamps() error {
	ids := map[*shardpb.SourceState]sourceID{}
	var all []*shardpb.SourceState
	err := replica.ScanKind(s.saved, keySource, func(k []byte, last *shardpb.SourceState) error {
		ids[last], all = sourceID{message.QueueID(keyNumber(k, 0)), keyNumber(k, 1)}, append(all, last)
		return nil
	})
	slices.SortFunc(all, func(a, b *shardpb.SourceState) int { return cmp.Compare(a.Turn, b.Turn) })
	ss := &s.stamps
	*ss = stamps{lasting: map[sourceID]*shardpb.SourceState{}, changed: map[sourceID]struct{}{}, limit: cmp.Or(ss.limit, maxStampWords)}
	ss.passing, _ = simplelru.NewLRU[sourceID, *shardpb.SourceState](math.MaxInt, nil) // it fails only for a size below 1
	for _, last := range all {
		ss.set(ids[last], last)
	}
	clear(ss.changed)
	return err
}
