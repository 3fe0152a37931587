package shard

import (
	"fmt"
	"slices"

	"github.com/plaitmq/plaitmq/internal/disk"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

// Change begins a change to a ledger.
func (id LedgerID) Change(action shardpb.LeaseChange_Action, runs ...Bounds) *shardpb.LeaseChange {
	change := &shardpb.LeaseChange{Group: uint64(id.Group), Queue: uint64(id.Queue), Action: action}
	for _, run := range runs {
		change.Ranges = append(change.Ranges, run.Start, run.End)
	}
	return change
}

// Leases encodes changes as one command.
func Leases(changes ...*shardpb.LeaseChange) Command {
	return Control(&shardpb.Command{Kind: &shardpb.Command_Leases{Leases: &shardpb.Leases{Changes: changes}}})
}

func (s *state) changeLeases(command *shardpb.Leases) error {
	for _, change := range command.Changes {
		if _, known := shardpb.LeaseChange_Action_name[int32(change.Action)]; !known || change.Reason >= uint32(reasons) {
			return fmt.Errorf("action %d on a lease: %w", change.Action, disk.ErrNewerFormat)
		}
		id := LedgerID{message.GroupID(change.Group), message.QueueID(change.Queue)}
		if change.NowMs != 0 {
			s.changeTimed(id, change)
			continue
		}
		switch l, q := s.changeLedger(id); {
		case l == nil:
			s.result = append(s.result, Refused)
		case change.Action == shardpb.LeaseChange_MARK && change.Marks.GetRevision() != l.marks.GetRevision()+1:
			s.result = append(s.result, Refused)
		case change.Action == shardpb.LeaseChange_MARK:
			l.marks, s.result = change.Marks, append(s.result, 0)
		default:
			for pair := range slices.Chunk(change.Ranges[:len(change.Ranges)&^1], 2) {
				s.changeRun(l, q, change, Bounds{max(pair[0], 0), min(pair[1], q.stable())})
			}
			if s.result = append(s.result, 0); l.Group == 0 {
				s.noteFreed(change.Bytes)
			}
		}
	}
	return nil
}

func (s *state) changeRun(l *ledger, q *queue, change *shardpb.LeaseChange, asked Bounds) {
	if asked.Start >= asked.End {
		return
	}
	if s.noteRun(l, change, asked); change.Action == shardpb.LeaseChange_SETTLE {
		if l.open.next(asked.Start) < asked.End {
			s.settleRun(l, q, asked)
		}
	} else {
		for run := range l.open.Runs(asked) {
			for offset := run.Start; offset < run.End; offset++ {
				l.changeOpen(change, offset, s.clockMs)
			}
		}
	}
	l.desk.endLoans(change.Holder, asked)
}

// changeOpen leaves a dead letter as it is.
func (l *ledger) changeOpen(change *shardpb.LeaseChange, offset, clockMs int64) {
	if l.doomed.has(offset) {
		return
	}
	switch a := l.attempts.get(offset); change.Action {
	case shardpb.LeaseChange_RETURN:
		l.setAttempt(offset, attempt{count: a.count + 1})
	default:
		l.setAttempt(offset, attempt{count: a.count, behind: a.behind, next: a.next})
		if len(l.dooms) == 0 { // should the log's end be lost for good, other shards still know its tickets
			l.lastTicket = max(l.lastTicket, clockMs*ticketsPerMs)
		}
		l.lastTicket++
		l.dooms = append(l.dooms, doom{offset, l.lastTicket, Reason(change.Reason)})
		l.doomed.Add(single(offset))
		l.desk.doomed(offset)
	}
}
