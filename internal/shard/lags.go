package shard

import (
	"errors"
	"slices"

	"github.com/plaitmq/plaitmq/internal/commitlog"
	"github.com/plaitmq/plaitmq/internal/message"
)

// lagsPerLook bounds how long a survey keeps apply waiting.
const lagsPerLook = 256

// Lag is what a group, or a work queue's consumers, have yet to get through in one queue.
type Lag struct {
	LedgerID
	// Messages counts from the queue's start for a group without a cursor, and up to the first open transaction.
	Messages int64
	// Head is the first of them, which was stored at HeadAtMs.
	Head, HeadAtMs int64
	// HasTransactions means that some of them may be markers or aborted.
	HasTransactions bool
}

// lagOf needs the lock, and leaves HeadAtMs to dateHead.
func (s *state) lagOf(id LedgerID) Lag {
	q := s.queues[id.Queue]
	if q == nil {
		return Lag{LedgerID: id}
	}
	lag, stable := Lag{LedgerID: id, Head: q.start, HasTransactions: q.txns != nil}, q.stable()
	l := q.ledger(id.Group)
	if l == nil {
		if r := s.readers[id.Group][id.Queue]; r != nil {
			lag.Head = max(lag.Head, r.Offset)
		}
		lag.Messages = max(stable-lag.Head, 0)
		return lag
	}
	for lag.Head = l.floor; lag.Head < stable && l.doomed.has(lag.Head); {
		lag.Head = l.open.next(lag.Head + 1)
	}
	if rest := (Bounds{lag.Head, stable}); lag.Head < stable {
		lag.Messages = l.open.count(rest) - l.doomed.count(rest)
	}
	return lag
}

// dateHead may read the disk. It passes over a gap at the head.
func (s *state) dateHead(lag *Lag, scratch *[]commitlog.Row) error {
	if lag.Messages == 0 {
		return nil
	}
	*scratch = (*scratch)[:0]
	_, rows, err := s.rowsFrom(lag.Queue, lag.Head, 1, scratch)
	switch {
	case errors.Is(err, errTrimmed):
		return nil // it has gone since the look, and the next one finds the new head
	case err != nil:
		return err
	case len(rows) == 0:
		lag.Messages = 0
		return nil
	}
	gap := max(rows[0].Offset-lag.Head, 0)
	lag.Head, lag.HeadAtMs, lag.Messages = lag.Head+gap, rows[0].StoredAtMs, max(lag.Messages-gap, 1)
	return nil
}

// Lags lists those above zero on this replica: of every cursor, and of the readers in also.
// dated has the times of heads that the caller knows already, which spares the disk.
func (s *Shard) Lags(also []LedgerID, dated map[message.Place]int64) (lags []Lag, _ error) {
	var scratch []commitlog.Row
	for ids := range slices.Chunk(s.state.readersAnd(also), lagsPerLook) {
		err := s.replica.View(func() error {
			look := make([]Lag, len(ids))
			s.state.mu.RLock()
			for i, id := range ids {
				look[i] = s.state.lagOf(id)
			}
			s.state.mu.RUnlock()
			for _, lag := range look {
				if lag.HeadAtMs = dated[message.Place{Queue: lag.Queue, Offset: lag.Head}]; lag.HeadAtMs == 0 {
					if err := s.state.dateHead(&lag, &scratch); err != nil {
						return err
					}
				}
				if lag.Messages > 0 {
					lags = append(lags, lag)
				}
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return lags, nil
}

// readersAnd lists each once.
func (s *state) readersAnd(also []LedgerID) (ids []LedgerID) {
	s.mu.RLock()
	for group, readers := range s.readers {
		for queue, r := range readers {
			if r.Exists {
				ids = append(ids, LedgerID{group, queue})
			}
		}
	}
	s.mu.RUnlock()
	listed := make(map[LedgerID]bool, len(ids))
	for _, id := range ids {
		listed[id] = true
	}
	for _, id := range also {
		if !listed[id] {
			ids = append(ids, id)
		}
	}
	return ids
}
