package shard

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/plaitmq/plaitmq/internal/commitlog"
	"github.com/plaitmq/plaitmq/internal/message"
)

// Clue is where a record is, or was.
type Clue struct {
	message.Place
	StoredAtMs int64
	// These are 0 if they are not known.
	Segment     commitlog.SegmentID
	Size, Count uint32
}

// FindClues asks for the newest records that have a key with some hash, in some queues and their hidden twins.
// Unlike FindKey it reads none, and takes in those that are uncommitted or have left their queues.
type FindClues struct {
	Hash uint32
	// Both are ascending. ToMs does not apply to Later.
	Queues, Later []message.QueueID
	FromMs, ToMs  int64
	MaxCount      int

	Clues []Clue // newest first
}

func (q *FindClues) untilMs(id message.QueueID) int64 {
	if _, found := slices.BinarySearch(q.Queues, id.Visible()); found {
		return q.ToMs
	} else if _, found = slices.BinarySearch(q.Later, id.Visible()); found {
		return math.MaxInt64
	}
	return 0
}

func (q *FindClues) answer(ctx context.Context, shard *Shard) error {
	s, newest := shard.state, &commitlog.Newest{Hash: q.Hash, MaxCount: q.MaxCount, FromMs: q.FromMs, UntilMs: q.untilMs}
	s.mu.RLock()
	segments := s.segments
	for _, index := range slices.Backward(s.indexes) {
		index.FindNewest(newest)
	}
	s.mu.RUnlock()
	var lookups errgroup.Group
	lookups.SetLimit(lookupsAtOnce)
	var last commitlog.File
	for _, seg := range slices.Backward(segments) {
		if last.Covers(seg.id) || !newest.Wants(seg.LastStoredAtMs) || seg.FirstStoredAtMs > q.ToMs && len(q.Later) == 0 || ctx.Err() != nil {
			continue
		}
		f := s.log.FileOf(seg.id)
		last = f
		lookups.Go(func() error {
			if err := s.log.FindNewest(f, newest); err != nil && s.needs(f) { // else retention took it meanwhile
				return err
			}
			return nil
		})
	}
	err := cmp.Or(lookups.Wait(), ctx.Err())
	hits := newest.Hits()
	q.Queues, q.Later, q.Clues = nil, nil, make([]Clue, len(hits)) // the lists need not travel back
	for i, hit := range hits {
		q.Clues[i] = Clue{message.Place{Queue: hit.Queue, Offset: hit.Offset}, hit.StoredAtMs, hit.Segment, hit.Size, hit.Count}
	}
	return err
}

// Verdict is how the transaction of a record stands.
type Verdict uint8

// The verdicts.
const (
	NoTransaction Verdict = iota
	TransactionOpen
	TransactionCommitted
	TransactionAborted
)

// Inspect asks for the records at some clues, whatever has become of them.
type Inspect struct {
	Clues []Clue

	Found []Inspected // one for each
}

// Inspected is what is left of a record.
type Inspected struct {
	// Record has no queue if it is gone. Of a work queue, it may be one that is settled.
	Record  message.Stored
	Start   int64 // of the queue
	Hold    Hold
	Verdict Verdict
}

func (q *Inspect) answer(_ context.Context, shard *Shard) (err error) {
	q.Found = make([]Inspected, len(q.Clues))
	for i := 0; i < len(q.Clues) && err == nil; i++ {
		if err = shard.state.inspect(q.Clues[i], &q.Found[i]); errors.Is(err, errTrimmed) {
			q.Found[i], err = Inspected{}, nil
		}
	}
	return err
}

func (s *state) inspect(clue Clue, found *Inspected) (err error) {
	s.mu.RLock()
	bounds, isWork := s.boundsLocked(clue.Queue), s.queues[clue.Queue].ledger(0) != nil
	s.mu.RUnlock()
	found.Start = bounds.Start
	found.Record, err = s.liveRecord(clue, bounds)
	if errors.Is(err, errTrimmed) && isWork && clue.Segment != 0 {
		found.Record, err = s.settledRecord(clue)
	}
	if err != nil {
		return err
	} else if found.Hold, err = s.hold(clue.Place); err == nil && clue.Queue.IsHeld() && found.Hold.State == NoHold {
		return errTrimmed
	} else if err == nil && found.Record.Transactional {
		found.Verdict, err = s.verdictOn(&found.Record)
	}
	return err
}

func (s *state) liveRecord(clue Clue, bounds Bounds) (message.Stored, error) {
	from, end := max(clue.Offset, bounds.Start), min(clue.Offset+int64(max(clue.Count, 1)), bounds.End)
	if from >= end {
		return message.Stored{}, errTrimmed
	}
	in, rows, err := s.rowsFrom(clue.Queue, from, 1, new([]commitlog.Row))
	if err != nil || len(rows) == 0 || rows[0].Offset >= end {
		return message.Stored{}, cmp.Or(err, errTrimmed)
	}
	loaded, _, err := s.load(nil, nil, clue.Queue, in, rows)
	if err != nil {
		return message.Stored{}, err
	}
	return loaded[0], nil
}

// settledRecord reads a record that this replica's files still happen to have.
func (s *state) settledRecord(clue Clue) (message.Stored, error) {
	var in source
	var rows []commitlog.Row
	s.mu.RLock()
	for _, index := range s.indexes {
		if index.Segment == clue.Segment {
			in.Extent, rows = index.Extent, index.RowsFrom(clue.Queue, clue.Offset)
		}
	}
	s.mu.RUnlock()
	if len(rows) == 0 && s.needs(s.log.FileOf(clue.Segment)) {
		rows, in.Extent, _ = s.log.AppendRows(nil, clue.Segment, clue.Queue, clue.Offset, 1) // nothing depends on it any more
	}
	if len(rows) > 0 && rows[0].Offset == clue.Offset {
		if loaded, _, err := s.load(nil, nil, clue.Queue, in, rows[:1]); err == nil {
			return loaded[0], nil
		}
	}
	return message.Stored{}, errTrimmed
}

func (s *state) verdictOn(r *message.Stored) (Verdict, error) {
	s.mu.RLock()
	first, enrolled := s.transactions.openGates[r.ProducerID].GetQueues()[uint64(r.Queue)]
	s.mu.RUnlock()
	if enrolled && first != notWritten && r.Offset >= first {
		return TransactionOpen, nil
	}
	last := r.Offset + int64(r.Count) - 1
	aborted, err := s.appendAborted(nil, r.Queue, Bounds{last, last + 1})
	if isHidden(r, aborted) {
		return TransactionAborted, err
	}
	return TransactionCommitted, err
}
