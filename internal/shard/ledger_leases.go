package shard

import (
	"slices"

	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

// A lease is a loan for a time. Unlike one to a connection it is logged, so it outlasts
// its holder and its leader, and any node can end it.

// The results for a receipt that changes nothing.
const (
	// StaleReceipt is for a lease that has run out, or never was.
	StaleReceipt = -40
	// SpentReceipt is for a message that is settled, or a dead letter.
	SpentReceipt = -41
)

// longAgoMs ends a lease at once.
const longAgoMs = 1

// cutOff is in front of a message in a chain once the one that was there has been lent again.
// Its holder may have handled it before that one, so its ack never counts.
const cutOff = -1

func (s *state) changeTimed(id LedgerID, change *shardpb.LeaseChange) {
	var l *ledger
	q := s.queues[id.Queue]
	if q.ledger(id.Group) != nil {
		l, _ = s.changeLedger(id)
	}
	if l == nil {
		for _, receipt := range change.Receipts {
			s.result = append(s.result, slices.Repeat(Result{StaleReceipt}, 1+int(receipt.Further))...)
		}
		return
	}
	nowMs := s.clockMs
	if max(nowMs-change.NowMs, change.NowMs-nowMs) > maxClockHoldMs {
		nowMs = change.NowMs
	}
	answered := len(s.result)
	for _, receipt := range change.Receipts {
		s.changeReceipt(l, q, change, receipt, nowMs)
	}
	s.noteReceipts(change, s.result[answered:])
	if change.Action == shardpb.LeaseChange_LEND {
		l.desk.endPick(change.Holder)
	} else if change.Action != shardpb.LeaseChange_RENEW && change.Token != 0 {
		for offset, a := range l.attempts.all {
			if a.token == change.Token && a.untilMs > nowMs {
				s.note(new(subjectOf(change)), single(offset))
				s.changeLease(l, q, change, offset, nowMs)
			}
		}
	}
}

func (s *state) changeReceipt(l *ledger, q *queue, change *shardpb.LeaseChange, receipt *shardpb.LeaseChange_Receipt, nowMs int64) {
	// Acks of neighbours that are in no chain are settled in one step.
	var acks Bounds
	settleAcks := func() {
		if acks.Start < acks.End {
			s.settleRun(l, q, acks)
		}
		acks = Bounds{}
	}
	lends, stable := change.Action == shardpb.LeaseChange_LEND, q.stable()
	for i := range 1 + int64(receipt.Further) {
		offset, result := receipt.Offset+i, int64(0)
		switch a := l.attempts.get(offset); {
		case offset < 0 || offset >= stable:
			result = StaleReceipt
		case !l.open.has(offset) || l.doomed.has(offset) || !lends && a.acked:
			result = SpentReceipt
		case lends:
			result = l.lease(offset, a, receipt, change.Token, nowMs+change.ForMs)
		case a.token != receipt.Token || a.untilMs <= nowMs:
			result = StaleReceipt
		case change.Action == shardpb.LeaseChange_SETTLE && a.behind == 0 && a.next == 0:
			if acks.End != offset {
				settleAcks()
				acks.Start = offset
			}
			acks.End = offset + 1
		default:
			settleAcks()
			s.changeLease(l, q, change, offset, nowMs)
		}
		s.result = append(s.result, result)
	}
	settleAcks()
}

// lease needs the message to be as it was picked, and the one in front of it to have been leased just now.
func (l *ledger) lease(offset int64, was attempt, receipt *shardpb.LeaseChange_Receipt, token uint32, untilMs int64) (result int64) {
	if was.count != receipt.Attempts || was.untilMs != receipt.UntilMs {
		return StaleReceipt
	}
	count := was.count + 1
	if receipt.Behind != 0 {
		front := l.attempts.get(receipt.Behind - 1)
		if front.token != token || front.untilMs != untilMs {
			return StaleReceipt
		}
		// Those behind a message that keeps failing must not use up their tries with it.
		front.next, count = offset+1, max(was.count, 1)
		l.attempts.set(receipt.Behind-1, front)
	}
	l.putNextBehind(offset, was, cutOff)
	l.setAttempt(offset, attempt{count: count, token: token, untilMs: untilMs, behind: receipt.Behind})
	return 0
}

// waitsInChain reports whether an ack cannot count yet.
func (l *ledger) waitsInChain(a attempt) bool {
	return a.behind == cutOff || a.behind != 0 && l.open.has(a.behind-1)
}

// putNextBehind changes what the next message of a chain waits for, and reports whether it is acked.
func (l *ledger) putNextBehind(offset int64, a attempt, behind int64) (acked bool) {
	next := l.attempts.get(a.next - 1)
	if next.behind != offset+1 {
		return false
	}
	next.behind = behind
	l.attempts.set(a.next-1, next)
	return next.acked
}

// leaveChain joins the neighbours of a message that is settled, and reports whether the next one's ack now counts.
func (l *ledger) leaveChain(offset int64, a attempt) (nextCounts bool) {
	if !l.waitsInChain(a) {
		return a.next != 0 && l.putNextBehind(offset, a, 0)
	}
	if front := l.attempts.get(a.behind - 1); front.next == offset+1 {
		front.next = a.next
		l.attempts.set(a.behind-1, front)
	}
	l.putNextBehind(offset, a, a.behind)
	return false
}

// changeLease is for a lease that is in force.
func (s *state) changeLease(l *ledger, q *queue, change *shardpb.LeaseChange, offset, nowMs int64) {
	a := l.attempts.get(offset)
	switch change.Action {
	case shardpb.LeaseChange_SETTLE:
		if !l.waitsInChain(a) {
			s.settleRun(l, q, single(offset))
			return
		}
		a.untilMs, a.acked = longAgoMs, true
	case shardpb.LeaseChange_DOOM:
		l.changeOpen(change, offset, s.clockMs)
		return
	case shardpb.LeaseChange_RENEW:
		if a.untilMs = nowMs + change.ForMs; change.Token != 0 {
			a.token = change.Token
		}
	case shardpb.LeaseChange_UNSEND:
		a.untilMs, a.count = longAgoMs, a.count-1
	default:
		a.untilMs = longAgoMs
	}
	l.setAttempt(offset, a)
}

func (l *ledger) leased(nowMs int64) (count int64) {
	for _, a := range l.attempts.all {
		if a.untilMs > nowMs {
			count++
		}
	}
	return count
}
