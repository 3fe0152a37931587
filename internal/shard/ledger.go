package shard

import (
	"slices"

	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

// The lease engine has two halves. A ledger is what every replica knows of one group's
// messages in one queue: which are settled, and how often each was tried. A desk is what
// only the leader knows: which are ready, and who has the others.

// LedgerID names a ledger. Group is 0 for a work queue's own, whose messages go as they are settled.
type LedgerID struct {
	Group message.GroupID
	Queue message.QueueID
}

// Reason is why a message is a dead letter. The values are stored.
type Reason uint8

// The reasons.
const (
	Rejected Reason = iota + 1
	Lapsed
	Overflowed
	ReturnedTooOften
	reasons
)

// lending is a queue's part of the lease engine.
type lending struct {
	ledgers []*ledger    // replaced when one goes
	pages   []*termsPage // ascending
	touched bool         // by the command that is being applied
}

type ledger struct {
	LedgerID
	open     OffsetSet // unsettled, or yet to come
	floor    int64     // the first of those, and the group's cursor
	attempts attempts
	// dooms is by ticket. All but the first may have been settled.
	dooms      []doom
	doomed     OffsetSet
	lastTicket int64
	marks      *shardpb.LeaseMarks // replaced, never changed
	desk       *desk               // nil unless this replica leads, and has been asked

	pace      pace
	movedAtMs int64 // when floor last did; like pace, it is not stored
}

type attempt struct {
	count uint32
	// The rest is of its last lease.
	token   uint32
	untilMs int64
	// Messages of one key that are leased together form a chain. These are one past the offsets on either side, or 0.
	behind, next int64 // behind may also be cutOff
	// acked came before the message in front was settled, and counts only if that one is under the same lease.
	acked bool
}

type doom struct {
	offset, ticket int64
	reason         Reason
}

func (q *queue) ensureLending() *lending {
	if q.lending == nil {
		q.lending = &lending{}
	}
	return q.lending
}

func (q *queue) ledger(group message.GroupID) *ledger {
	if q != nil && q.lending != nil {
		for _, l := range q.lending.ledgers {
			if l.Group == group {
				return l
			}
		}
	}
	return nil
}

// changeLedger returns nil if the group or the queue was dropped.
func (s *state) changeLedger(id LedgerID) (*ledger, *queue) {
	if id.Queue.IsHeld() || id.Group != 0 && s.changeReader(uint64(id.Group), uint64(id.Queue)) == nil {
		return nil, nil
	}
	q := s.ensureQueue(id.Queue)
	if q == nil {
		return nil, nil
	}
	l := q.ledger(id.Group)
	if l == nil {
		l = &ledger{LedgerID: id, floor: q.start, marks: &shardpb.LeaseMarks{}}
		if r := s.readers[id.Group][id.Queue]; r != nil {
			l.floor = max(r.Offset, q.start)
			r.Offset, r.Exists = l.floor, true
		}
		l.open = offsetsFrom(l.floor)
		lending := q.ensureLending()
		lending.ledgers = append(lending.ledgers, l)
	}
	s.changedLendings[id.Queue] = struct{}{}
	s.touch(q)
	return l, q
}

// touch has a queue's ledgers and desks catch up with it once the command is applied.
func (s *state) touch(q *queue) {
	if q != nil && q.lending != nil && !q.lending.touched {
		q.lending.touched, s.touched = true, append(s.touched, q)
	}
}

func (s *state) catchUpLedgers() {
	for _, q := range s.touched {
		for _, l := range q.lending.ledgers {
			if s.followCursor(l, q); l.desk != nil {
				l.desk.dispatch()
			}
		}
		q.lending.touched = false
	}
	clear(s.touched)
	s.touched = s.touched[:0]
}

// followCursor lets retention, a seek or a commit overrule a ledger.
func (s *state) followCursor(l *ledger, q *queue) {
	floor := q.start
	if l.Group != 0 {
		r := s.readers[l.Group][l.Queue]
		if r == nil || !r.Exists || r.Offset < l.floor {
			s.removeLedger(l, q)
			return
		}
		floor = max(floor, r.Offset)
	}
	if floor > l.floor {
		s.settleRun(l, q, Bounds{l.floor, floor})
		s.changedLendings[l.Queue] = struct{}{}
	}
}

func (s *state) removeLedger(l *ledger, q *queue) {
	l.desk.close(errDeskClosed)
	q.lending.ledgers = slices.DeleteFunc(slices.Clone(q.lending.ledgers), func(other *ledger) bool { return other == l })
	s.changedLendings[l.Queue] = struct{}{}
}

// forgetLedger is for a cursor that is set outright: what was settled beyond it is to be read again too.
func (s *state) forgetLedger(group, queue uint64) {
	q := s.queues[message.QueueID(queue)]
	if l := q.ledger(message.GroupID(group)); l != nil {
		s.removeLedger(l, q)
	}
}

func (s *state) dropLending(id message.QueueID, q *queue) {
	// One that is empty is nil after a restart, and the checkpoint must not tell the two apart.
	if s.changedLendings[id] = struct{}{}; q.lending == nil {
		return
	}
	for _, l := range q.lending.ledgers {
		l.desk.close(ErrDropped)
	}
	if len(q.lending.pages) > 0 {
		s.openLayer().clear(key(keyTerms, uint64(id)), key(keyTerms, uint64(id)+1))
	}
	q.lending.ledgers = nil
}

// settleRun ends some messages for good.
func (s *state) settleRun(l *ledger, q *queue, run Bounds) {
	l.desk.settled(run)
	if l.pace.add(run.End-run.Start, s.clockMs); run.has(l.floor) {
		l.movedAtMs = s.clockMs
	}
	acked := l.forgetAttempts(run)
	l.open.Remove(run)
	l.doomed.Remove(run)
	for len(l.dooms) > 0 && !l.doomed.has(l.dooms[0].offset) {
		l.dooms = l.dooms[1:]
	}
	switch floor := l.open.next(l.floor); {
	case floor == l.floor && l.Group == 0:
		s.openLayer().discard(l.Queue, run)
	case floor == l.floor:
	case l.Group == 0:
		l.floor, q.start, s.changedQueues[l.Queue] = floor, max(q.start, floor), struct{}{}
	default:
		l.floor = floor
		if r := s.changeReader(uint64(l.Group), uint64(l.Queue)); r.Offset < floor {
			r.Cursor, r.committed = Cursor{Offset: floor, Exists: true}, nil
		}
	}
	for _, offset := range acked {
		s.settleRun(l, q, single(offset))
	}
}

// forgetAttempts returns the messages whose acks waited only for those of the run.
func (l *ledger) forgetAttempts(run Bounds) (acked []int64) {
	forget := func(offset int64) {
		a := l.attempts.get(offset)
		if a == (attempt{}) {
			return
		} else if l.leaveChain(offset, a) && !run.has(a.next-1) {
			acked = append(acked, a.next-1)
		}
		l.setAttempt(offset, attempt{})
	}
	if int64(l.attempts.count) >= run.End-run.Start {
		for offset := run.Start; offset < run.End; offset++ {
			forget(offset)
		}
		return acked
	}
	for offset := range l.attempts.all { // a chain is left from its front
		if run.has(offset) {
			forget(offset)
		}
	}
	return acked
}

func (b Bounds) has(offset int64) bool { return b.Start <= offset && offset < b.End }

func (l *ledger) setAttempt(offset int64, a attempt) {
	l.desk.retime(offset, l.attempts.set(offset, a).untilMs, a.untilMs)
}

func (l *ledger) saved() *shardpb.LedgerState {
	saved := &shardpb.LedgerState{Group: uint64(l.Group), OpenFrom: l.open.tailFrom, OpenBlocks: l.open.words(), LastTicket: l.lastTicket, Marks: l.marks}
	for offset, a := range l.attempts.all {
		saved.Attempts = append(saved.Attempts, &shardpb.LedgerState_Attempt{
			Offset: offset, Count: a.count, UntilMs: a.untilMs, Token: a.token, Behind: a.behind, Next: a.next, Acked: a.acked,
		})
	}
	for _, d := range l.dooms {
		if l.doomed.has(d.offset) {
			saved.Dooms = append(saved.Dooms, &shardpb.LedgerState_Doom{Offset: d.offset, Reason: uint32(d.reason), Ticket: d.ticket})
		}
	}
	return saved
}

func ledgerOf(queue message.QueueID, saved *shardpb.LedgerState) *ledger {
	l := &ledger{
		LedgerID: LedgerID{message.GroupID(saved.Group), queue}, open: offsetsOf(saved.OpenBlocks, saved.OpenFrom),
		lastTicket: saved.LastTicket, marks: saved.Marks,
	}
	l.floor = l.open.next(0)
	for _, a := range saved.Attempts {
		l.attempts.set(a.Offset, attempt{a.Count, a.Token, a.UntilMs, a.Behind, a.Next, a.Acked})
	}
	for _, d := range saved.Dooms {
		l.dooms = append(l.dooms, doom{d.Offset, d.Ticket, Reason(d.Reason)})
		l.doomed.Add(single(d.Offset))
	}
	return l
}
