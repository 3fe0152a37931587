package broker

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"

	"github.com/plaitmq/plaitmq/internal/filter"
	"github.com/plaitmq/plaitmq/internal/format/rocketmq"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

// One command settles no more than about so many messages that a filter leaves out.
const maxPicked = 8192

// A Compact answer is read from about so many times its own messages, and so leaves most keys to others.
const compactReach, leastReach, mostReach = 4, 256, 2 * MaxLeaseCount

// fate is what becomes of a message that was picked.
type fate uint8

const (
	unwanted fate = iota // also a marker or a gap
	wanted
	spared
)

// takeFrom picks messages, reads them, and logs leases on those that are wanted. It reports whether it found any.
func (l *leasing) takeFrom(ctx context.Context, share *leaseShare) (found bool, err error) {
	pick := shard.Pick{
		Group: l.Group.ID, Queues: share.places, Holder: rand.Uint64(), MaxCount: l.MaxCount, MaxReturns: l.maxReturns, FIFO: l.FIFO, OneKey: l.OneKey,
	}
	if l.Compact {
		pick.Reach = min(max(compactReach*int64(l.MaxCount), leastReach), mostReach)
	}
	var settles, lends []*shardpb.LeaseChange
	for total, again := 0, true; again && err == nil; pick.MaxCount *= 2 {
		pick.Picked, pick.Unbegun = nil, nil
		if err = share.in.Query(ctx, &pick); err == nil && len(pick.Unbegun) > 0 {
			found, err = true, l.begin(ctx, share, pick.Unbegun)
		}
		if len(pick.Picked) > 0 { // the next in the room need not wait for the rest
			l.leaveRoom()
		}
		count, had := 0, len(l.into.Messages)
		for _, picked := range pick.Picked {
			var fates []fate
			at := share.find(picked.Queue)
			if err == nil {
				fates, err = l.read(ctx, share.queues[at], picked.Messages)
			}
			settle, lend := l.decide(picked, fates, &share.places[at])
			if lend.Holder, lends = pick.Holder, append(lends, lend); len(settle.Ranges) > 0 {
				settles = append(settles, settle)
			}
			count += len(picked.Messages)
		}
		got := len(l.into.Messages)
		total += count
		again = total < maxPicked && got-had < count && !l.isFull() && (count == pick.MaxCount && !l.OneKey || got == 0)
	}
	if len(lends) == 0 {
		return found, err
	} else if len(l.into.Messages) > 0 {
		err = nil // the next request meets it
	}
	if l.RoundUp && !l.FIFO && len(l.into.Records) > 0 {
		lends = append(lends, l.roundUp(ctx, share, pick)...)
	}
	return true, errors.Join(err, l.log(ctx, share, settles, lends))
}

func (l *leasing) isFull() bool {
	return len(l.into.Messages) >= l.MaxCount || len(l.into.Messages) > 0 && l.into.Bytes >= l.MaxBytes
}

// read adds the wanted messages to the answer, and returns the fates of as many as it came to.
func (l *leasing) read(ctx context.Context, q Queue, picked []shard.PickedMessage) (fates []fate, _ error) {
	var only []Bounds
	for _, m := range picked {
		only = appendOffset(only, m.Offset)
	}
	fates = make([]fate, 0, len(picked))
	want, spare := l.filters(q)
	request := ReadRequest{Queue: q, Filter: want, only: only}
	if !l.isRetry(q) { // whose filter wants only topics that may be read
		request.guard = l.s.guardOf(q.Topic)
	}
	if spare != nil && want != nil {
		request.Filter = filter.Any(want, spare)
	}
	take := func(m *message.Stored) {
		// The filter of retries sees the topic that was subscribed to, which may be another group's dead letters.
		unwanted := spare != nil && want != nil && !want.Wants(&candidate{m}) || request.guard == nil && l.s.MayReadMessage(q.Topic, m) != nil
		if fates = passTo(picked, fates, m.Offset); unwanted || isBlocked(picked, fates) {
			fates = append(fates, spared)
		} else {
			l.keep(m, q, &picked[len(fates)], behindOf(picked, fates, len(fates)))
			fates = append(fates, wanted)
		}
	}
	readStep := l.s.b.readMessages
	if l.Whole {
		readStep = l.readWhole
	}
	for need := 0; len(fates) < len(picked) && !l.isFull(); {
		request.Offset, request.MaxCount, request.MaxBytes = picked[len(fates)].Offset, l.MaxCount-len(l.into.Messages), max(l.MaxBytes-l.into.Bytes, need, 1)
		if err := l.hold(max(l.held, l.MaxBytes, need)); err != nil {
			return fates, err
		}
		result, err := readStep(ctx, request, take)
		if err != nil {
			return fates, err
		} else if next := max(result.Next, result.Start); next > request.Offset {
			fates = passTo(picked, fates, next)
		} else if result.NeedBytes <= request.MaxBytes {
			return fates, ErrUnavailable // the leader that read is behind the one that picked
		}
		if need = result.NeedBytes; need > 0 && len(l.into.Messages) > 0 {
			l.MaxBytes = min(l.MaxBytes, l.into.Bytes)
		}
	}
	return fates, nil
}

// passTo takes all that was picked before an offset, and not met, for unwanted.
func passTo(picked []shard.PickedMessage, fates []fate, offset int64) []fate {
	for len(fates) < len(picked) && picked[len(fates)].Offset < offset {
		fates = append(fates, unwanted)
	}
	return fates
}

func appendOffset(runs []Bounds, offset int64) []Bounds {
	if last := len(runs) - 1; last >= 0 && runs[last].End == offset {
		runs[last].End++
		return runs
	}
	return append(runs, Bounds{Start: offset, End: offset + 1})
}

func (l *leasing) keep(m *message.Stored, q Queue, picked *shard.PickedMessage, behind int64) {
	into := l.into
	leased := Leased{*m, q, int(picked.Attempts) + 1, behind}
	if leased.Payload = into.copyOf(m.Payload); m.Message != nil {
		leased.Message = into.copyMessage(m.Message)
	}
	into.Messages, into.Bytes = append(into.Messages, leased), into.Bytes+m.Size()
}

// inFront returns the place of the nearest message in front of one that is not settled unread, or -1.
func inFront(picked []shard.PickedMessage, fates []fate, at int) int {
	for picked[at].Behind != 0 {
		at, _ = slices.BinarySearchFunc(picked[:at], picked[at].Behind-1, func(m shard.PickedMessage, offset int64) int { return int(m.Offset - offset) })
		if fates[at] != unwanted {
			return at
		}
	}
	return -1
}

// behindOf is one past the offset of inFront, or 0.
func behindOf(picked []shard.PickedMessage, fates []fate, at int) int64 {
	if front := inFront(picked, fates, at); front >= 0 {
		return picked[front].Offset + 1
	}
	return 0
}

// isBlocked reports whether the next message waits behind one that is left for another member.
func isBlocked(picked []shard.PickedMessage, fates []fate) bool {
	front := inFront(picked, fates, len(fates))
	return front >= 0 && fates[front] == spared
}

func (l *leasing) decide(picked shard.Picked, fates []fate, from *message.Place) (settle, lend *shardpb.LeaseChange) {
	id := shard.LedgerID{Group: l.Group.ID, Queue: picked.Queue}
	lend = id.Change(shardpb.LeaseChange_LEND)
	lend.Token, lend.ForMs = l.Token, l.For.Milliseconds()
	var left []Bounds
	var receipts receiptList
	for i, fate := range fates {
		switch m := &picked.Messages[i]; {
		case fate == unwanted:
			left = appendOffset(left, m.Offset)
		case fate == wanted:
			receipts.add(m.Offset, receiptTerms{attempts: m.Attempts, untilMs: m.UntilMs, behind: behindOf(picked.Messages, fates, i)}, lend)
		case m.Behind == 0: // this request must not pick it again and again
			from.Offset = max(from.Offset, m.Offset+1)
		}
	}
	settle = id.Change(shardpb.LeaseChange_SETTLE, left...)
	if settle.Cause = shardpb.LeaseChange_FILTERED; len(lend.Receipts) > 0 {
		lend.Member, lend.Address = l.s.signature(l.Member)
	}
	return settle, lend
}

// log takes out of the answer what another consumer was lent first.
func (l *leasing) log(ctx context.Context, share *leaseShare, settles, lends []*shardpb.LeaseChange) error {
	into := l.into
	into.Token, into.FromMs = l.Token, l.s.b.Now().UnixMilli()
	for _, lend := range lends {
		lend.NowMs = into.FromMs
	}
	command := shard.Leases(append(settles, lends...)...)
	results, err := wait(context.WithoutCancel(ctx), func(done func([]int64, error)) { share.in.Submit(command, done) })
	if err != nil {
		into.reset()
		return err
	}
	kept := into.Messages[:0]
	for i, result := range results[len(settles):] {
		if result == 0 {
			kept = append(kept, into.Messages[i])
		}
	}
	l.s.b.lending.leased.Add(uint64(len(kept)))
	if into.Messages = kept; ctx.Err() != nil {
		l.s.Unsend(l.Group, into)
	}
	if ctx.Err() != nil || len(kept) == 0 {
		into.reset()
	}
	l.noteDelivered()
	for rest := into.Messages; len(rest) > 0; {
		count := slices.IndexFunc(rest, func(m Leased) bool { return m.In.Topic != rest[0].In.Topic })
		if count < 0 {
			count = len(rest)
		}
		l.s.b.CountDelivery(l.Group, rest[0].In, count)
		rest = rest[count:]
	}
	return nil
}

// filters are nil where there is none. A retry was wanted once, whatever the filter is now.
func (l *leasing) filters(q Queue) (want, spare filter.Filter) {
	if l.isRetry(q) {
		return cameFrom(l.Queues), filter.Tags{}
	} else if l.Filter == nil || l.Filter.All() {
		return nil, nil
	}
	if l.Spare != nil {
		spare = l.Spare()
	}
	l.spares = l.spares || spare != nil
	return l.Filter, spare
}

// cameFrom wants the retries of some queues' topics.
type cameFrom []Queue

func (cameFrom) All() bool      { return false }
func (cameFrom) List() []string { return nil }

func (queues cameFrom) Wants(m filter.Message) bool {
	origin := m.Property(rocketmq.PropertyRetryTopic)
	return slices.ContainsFunc(queues, func(q Queue) bool { return q.Topic.Name == string(origin) })
}

// receiptList makes a command's receipts, of which neighbours on the same terms share one.
type receiptList struct{ room []shardpb.LeaseChange_Receipt }

type receiptTerms struct {
	attempts, token uint32
	untilMs, behind int64
}

func (r *receiptList) add(offset int64, terms receiptTerms, to *shardpb.LeaseChange) *shardpb.LeaseChange_Receipt {
	if count := len(to.Receipts); count > 0 && terms.behind == 0 {
		if last := to.Receipts[count-1]; last.Offset+int64(last.Further)+1 == offset &&
			terms == (receiptTerms{last.Attempts, last.Token, last.UntilMs, last.Behind}) {
			last.Further++
			return last
		}
	}
	r.room = append(withRoom(r.room, 1), shardpb.LeaseChange_Receipt{
		Offset: offset, Attempts: terms.attempts, UntilMs: terms.untilMs, Behind: terms.behind, Token: terms.token,
	})
	to.Receipts = append(to.Receipts, &r.room[len(r.room)-1])
	return &r.room[len(r.room)-1]
}
