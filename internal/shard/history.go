package shard

import (
	"github.com/plaitmq/plaitmq/internal/commitlog"
	"github.com/plaitmq/plaitmq/internal/journal"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

// Apply tells the node's journal what it does, on every replica. Nothing that it decides depends on that.

func (s *state) note(what *journal.Subject, offsets Bounds) {
	s.history.Add(what, offsets.Start, offsets.End, s.clockMs)
}

func bit(set bool) int64 {
	if set {
		return 1
	}
	return 0
}

// noteCursor takes the kind of a move forward.
func (s *state) noteCursor(what journal.Subject, from, to Cursor) {
	passed := Bounds{from.Offset, to.Offset}
	if what.A = bit(!from.Exists); !from.Exists {
		passed.Start = 0
	} else if to.Offset < from.Offset {
		what.Kind, what.A, passed = journal.Rewound, bit(what.Kind == journal.Sought), Bounds{to.Offset, from.Offset}
	}
	s.note(&what, passed)
}

func (s *state) noteCommit(by *shardpb.CommitOffsets, queue uint64, from, to Cursor) {
	what := moveOf(by.Group, queue, shardpb.SetCursors_COMMIT)
	what.Member, what.Address = by.Member, by.Address
	s.noteCursor(what, from, to)
}

func moveOf(group, queue uint64, mode shardpb.SetCursors_Mode) journal.Subject {
	what := journal.Subject{Queue: message.QueueID(queue), Group: message.GroupID(group), Kind: journal.Committed}
	switch mode {
	case shardpb.SetCursors_BEGIN:
		what.Kind = journal.Began
	case shardpb.SetCursors_SEEK:
		what.Kind = journal.Sought
	}
	return what
}

var (
	kindOfAction = [...]journal.Kind{
		shardpb.LeaseChange_SETTLE: journal.Acked, shardpb.LeaseChange_RETURN: journal.Returned, shardpb.LeaseChange_DOOM: journal.Doomed,
		shardpb.LeaseChange_LEND: journal.Leased, shardpb.LeaseChange_RENEW: journal.Postponed, shardpb.LeaseChange_UNSEND: journal.Unsent,
	}
	kindOfCause = map[shardpb.LeaseChange_Cause]journal.Kind{
		shardpb.LeaseChange_NO_ACK: journal.AutoAcked, shardpb.LeaseChange_FILTERED: journal.Filtered,
		shardpb.LeaseChange_PURGED: journal.Purged, shardpb.LeaseChange_ABANDONED: journal.Abandoned,
	}
)

func subjectOf(change *shardpb.LeaseChange) journal.Subject {
	what := journal.Subject{
		Queue: message.QueueID(change.Queue), Group: message.GroupID(change.Group), Kind: kindOfAction[change.Action], A: change.ForMs,
		Member: change.Member, Address: change.Address,
	}
	if change.Cause != shardpb.LeaseChange_ASKED {
		what.Kind = kindOfCause[change.Cause]
	} else if change.Reason != 0 {
		if what.A = int64(change.Reason); what.Kind == journal.Acked {
			what.Kind = journal.Dropped
		}
	}
	return what
}

// noteRun comes before the change. It leaves out what is settled, and dead letters, whose end has been told.
func (s *state) noteRun(l *ledger, change *shardpb.LeaseChange, asked Bounds) {
	what := subjectOf(change)
	for run := range l.open.Runs(asked) {
		if len(l.dooms) > 0 {
			for dead := range l.doomed.Runs(run) {
				s.note(&what, Bounds{run.Start, dead.Start})
				run.Start = dead.End
			}
		}
		s.note(&what, run)
	}
}

// noteReceipts takes the results of a change's receipts.
func (s *state) noteReceipts(change *shardpb.LeaseChange, results Result) {
	what := subjectOf(change)
	var run Bounds
	for _, receipt := range change.Receipts {
		for i, result := range results[:1+receipt.Further] {
			if offset := receipt.Offset + int64(i); result == 0 && offset == run.End {
				run.End++
			} else if result == 0 {
				s.note(&what, run)
				run = single(offset)
			}
		}
		results = results[1+receipt.Further:]
	}
	s.note(&what, run)
}

func (s *state) noteEnd(id message.QueueID, command *shardpb.TxnMark, written Bounds) {
	s.note(&journal.Subject{Queue: id, Kind: journal.Ended, A: command.ProducerId, B: bit(command.Commit)}, written)
}

// noteHold tells what the row will not show once the hold has ended.
func (s *state) noteHold(at message.Place, action shardpb.Settle_Action, old, h *Hold) {
	what := journal.Subject{Queue: at.Queue}
	switch {
	case action == shardpb.Settle_COMMIT:
		what.Kind, what.A = journal.HalfCommitted, int64(h.Settler)
	case action == shardpb.Settle_MOVE:
		what.Kind, what.A, what.B = journal.Moved, old.DeliverAtMs, h.DeliverAtMs
	case action == shardpb.Settle_RECHECK:
		what.Kind = journal.Rechecked
	case h.Checks > old.Checks:
		what.Kind = journal.Checked
	case h.State == Parked && old.State != Parked:
		what.Kind = journal.Parked
	default:
		return
	}
	s.note(&what, single(at.Offset))
}

// findWorkQueues is called at a seal.
func (c *checkpoint) findWorkQueues() {
	for i, run := range c.index.Runs() {
		if c.state.history.IsOn() && c.state.queues[run.Queue].ledger(0) != nil {
			if c.workKeys == nil {
				c.workKeys = make([]*journal.Keys, len(c.index.Runs()))
			}
			c.workKeys[i] = journal.NewKeys(run.Queue, len(run.Rows))
		}
	}
}

// rememberKeys lets a work queue's messages be traced once they are settled, and the segment's index has gone.
func (c *checkpoint) rememberKeys() {
	if c.workKeys == nil {
		return
	}
	c.index.EachKey(func(run int, row *commitlog.Row, hash uint32) {
		if keys := c.workKeys[run]; keys != nil && row.Count == 1 && !keys.Add(hash, row.Offset, row.StoredAtMs) {
			c.state.history.Remember(keys)
			of := c.index.Runs()[run]
			c.workKeys[run] = journal.NewKeys(of.Queue, len(of.Rows))
		}
	})
	for _, keys := range c.workKeys {
		if keys != nil {
			c.state.history.Remember(keys)
		}
	}
}
