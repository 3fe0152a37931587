package shard

import (
	"cmp"
	"slices"

	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/replica"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

// Isolation says what a read sees of transactions.
type Isolation uint8

const (
	// OnlyCommitted stops at the first open transaction, and leaves out markers and what was aborted.
	OnlyCommitted Isolation = iota
	// UpToStable stops there too, but leaves it to the reader to drop records by Read.Aborted.
	UpToStable
	// Everything is all that is stored.
	Everything
)

// Aborted is a transaction that was aborted: its producer's records from First up to its marker.
type Aborted struct{ ProducerID, First, Marker int64 }

type abortedIn struct {
	queue message.QueueID
	*shardpb.TxnAborted
}

// appendAborted adds the aborted transactions that overlap some offsets, by marker. Like
// an index's rows, they are in memory until the next checkpoint, and only there afterwards.
func (s *state) appendAborted(list []Aborted, id message.QueueID, within Bounds) ([]Aborted, error) {
	s.mu.RLock()
	q := s.queues[id]
	if q == nil || q.txns == nil || within.Start >= min(within.End, q.txns.abortedBefore) {
		s.mu.RUnlock()
		return list, nil
	}
	recent, savedBefore := q.txns.aborted, q.txns.abortedBefore
	s.mu.RUnlock()

	more := true
	take := func(a *shardpb.TxnAborted) {
		if more = a.Stable < within.End; a.First < within.End {
			list = append(list, Aborted{a.ProducerId, a.First, a.Marker})
		}
	}
	if len(recent) > 0 {
		savedBefore = recent[0].Marker
	}
	if within.Start < savedBefore {
		from, to := key(keyTxnAborted, uint64(id), uint64(within.Start)), key(keyTxnAborted, uint64(id), uint64(savedBefore))
		err := replica.ScanMessages(s.saved, from, to, func(_ []byte, a *shardpb.TxnAborted) error {
			if take(a); !more {
				return replica.ErrStopScan
			}
			return nil
		})
		if err != nil {
			return list, err
		}
	}
	at, _ := slices.BinarySearchFunc(recent, within.Start, func(a *shardpb.TxnAborted, offset int64) int { return cmp.Compare(a.Marker, offset) })
	for ; more && at < len(recent); at++ {
		take(recent[at])
	}
	// Retention may have taken some of the list since the records were read.
	return list, s.unlessTrimmed(nil, id, within.Start)
}

func describeTransactional(stored *message.Stored, r record) {
	if stored.Marker, stored.Transactional = r.has(flagMarker), r.has(flagTransactional); stored.Transactional {
		stored.ProducerID = r.producer().ID
	}
}

// isHidden reports whether a record is a marker or was aborted. The list is by marker.
func isHidden(r *message.Stored, aborted []Aborted) bool {
	if !r.Transactional {
		return r.Marker
	}
	after, _ := slices.BinarySearchFunc(aborted, r.Offset, func(a Aborted, offset int64) int { return cmp.Compare(a.Marker, offset) })
	for _, a := range aborted[after:] {
		if a.ProducerID == r.ProducerID {
			return a.First <= r.Offset
		}
	}
	return false
}

// isolate takes the records after the first so many, which were read from an offset on.
// Those that it cannot judge are dropped, as if they had not been read.
func (q *Read) isolate(s *state, from int64, had int) error {
	aborted, err := s.appendAborted(nil, q.Queue, Bounds{from, q.Next})
	if err != nil {
		q.Records = q.Records[:had]
		return err
	}
	if q.Isolation == UpToStable {
		for _, a := range aborted {
			if had == 0 || a.First >= from { // the others are listed already
				q.Aborted = append(q.Aborted, a)
			}
		}
		return nil
	}
	shown := slices.DeleteFunc(q.Records[had:], func(r message.Stored) bool {
		hidden := isHidden(&r, aborted)
		if hidden {
			q.messages -= int(r.Offset + int64(r.Count) - max(r.Offset, q.Offset))
		}
		return hidden
	})
	if q.Records = q.Records[:had+len(shown)]; len(q.Records) == 0 {
		q.hiddenBytes, q.buf = q.hiddenBytes+len(q.buf), q.buf[:0]
	}
	return nil
}

// appendIfCommitted is for a record that was found other than by a Read.
func (s *state) appendIfCommitted(records []message.Stored, r message.Stored) ([]message.Stored, error) {
	if !r.Transactional {
		return append(records, r), nil
	}
	if verdict, err := s.verdictOn(&r); err != nil || verdict != TransactionCommitted {
		return records, err
	}
	return append(records, r), nil
}

// saveAborted adds the segment's aborted transactions, and removes those before queues' starts.
func (c *checkpoint) saveAborted() error {
	for _, a := range c.aborted {
		if a.Marker >= c.starts[a.queue] {
			c.changes.Put(key(keyTxnAborted, uint64(a.queue), uint64(a.Marker)), a.TxnAborted)
		}
	}
	for id, start := range c.starts {
		from, to := key(keyTxnAborted, uint64(id)), key(keyTxnAborted, uint64(id), uint64(start))
		err := replica.ScanMessages(c.state.saved, from, to, func(k []byte, _ *shardpb.TxnAborted) error {
			c.changes.Delete(slices.Clone(k))
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// releaseAborted lets go of what the checkpoint now has.
func (c *checkpoint) releaseAborted() {
	for _, a := range c.aborted {
		if q := c.state.queues[a.queue]; q != nil {
			if q.txns.aborted = q.txns.aborted[1:]; len(q.txns.aborted) == 0 {
				q.txns.aborted = nil
			}
		}
	}
}
