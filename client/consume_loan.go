package client

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/plaitmq/plaitmq/api/packed"
	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
)

// fate is what has become of a message on loan.
type fate = uint32

const (
	unfinished fate = iota
	acked
	retried
	retriedAfter
	rejected
	released
	reported // to the broker
)

// loan is one answer's messages. Those of one key form a chain, which one worker handles in
// order. In a group without order, each message is a chain.
type loan struct {
	deliveries []Delivery
	slots      []slot
	chains     []chain
	bundles    []*pb.Bundle
	claimed    atomic.Int64 // chains; it may run past their number

	ctx  context.Context // of its handlers
	lose context.CancelCauseFunc
	// endsAt, on the member's clock, is a little before the lease does.
	endsAt atomic.Int64

	// The rest belongs to the member's loop.
	arrivedAt, renewAt time.Duration
	firstOpen          int // all before it are reported
}

// slot goes with a delivery, which its handler may change.
type slot struct {
	offset int64
	// These two are written before fate.
	took, wait time.Duration
	fate       atomic.Uint32
	next       int32 // in its chain, or 0
	bundle     int32
	bytes      int32
}

type chain struct {
	first int32
	rest  int32 // counts the messages of this chain and all later ones
}

func newLoan(answer *pb.ReceiveResponse, s *Subscription) (l *loan, err error) {
	most := min(max(int(answer.GetPacked().GetCount()), 0), maxReceiveCount)
	l = &loan{bundles: answer.GetBundles(), slots: make([]slot, 0, most), chains: make([]chain, 0, most)}
	l.deliveries, err = unpack(answer.GetPacked(), s, func(d *Delivery, back int) {
		at := int32(len(l.slots))
		if l.slots = append(l.slots, slot{offset: d.Offset, bytes: int32(d.heldBytes())}); back > 0 {
			l.slots[at-int32(back)].next = at
		} else {
			l.chains = append(l.chains, chain{first: at})
		}
	})
	at := 0
	for number, bundle := range l.bundles {
		for end := min(at+int(bundle.GetCount()), len(l.slots)); at < end; at++ {
			l.slots[at].bundle, l.deliveries[at].Attempt = int32(number), int(bundle.GetAttempt())
		}
	}
	rest := int32(0)
	for i, chain := range slices.Backward(l.chains) {
		for at, more := chain.first, true; more; at, more = l.after(at) {
			rest++
		}
		l.chains[i].rest = rest
	}
	if err != nil || at != len(l.slots) || int(rest) != at {
		return nil, packed.ErrMalformed
	}
	return l, nil
}

func (l *loan) after(at int32) (next int32, exists bool) {
	return l.slots[at].next, l.slots[at].next != 0
}

// claim returns the first message of a chain that nobody has.
func (l *loan) claim() (first int32, found bool) {
	if number := l.claimed.Add(1) - 1; number < int64(len(l.chains)) {
		return l.chains[number].first, true
	}
	return 0, false
}

func (l *loan) unclaimed() (chains, messages int) {
	if number := int(l.claimed.Load()); number < len(l.chains) {
		return len(l.chains) - number, int(l.chains[number].rest)
	}
	return 0, 0
}

// releaseFrom gives up the rest of a chain.
func (l *loan) releaseFrom(at int32, exists bool) {
	for ; exists; at, exists = l.after(at) {
		l.slots[at].fate.Store(released)
	}
}

// hasUnfinished looks among some offsets of one bundle, which are ascending.
func (l *loan) hasUnfinished(receipt string, offsets []int64) bool {
	for i := l.firstOpen; i < len(l.slots) && len(offsets) > 0; i++ {
		if s := &l.slots[i]; s.offset == offsets[0] && l.bundles[s.bundle].GetReceipt() == receipt {
			if offsets = offsets[1:]; s.fate.Load() == unfinished {
				return true
			}
		}
	}
	return false
}

// changeList gathers neighbours with one fate into ranges. An unfinished message is renewed for its wait.
type changeList struct {
	changes []*pb.LeaseChange
	count   int
	// These describe the last change.
	bundle *pb.Bundle
	fate   fate
	wait   time.Duration
}

func (c *changeList) add(bundle *pb.Bundle, offset int64, f fate, wait time.Duration) {
	if c.count++; bundle != c.bundle || f != c.fate || wait != c.wait {
		c.bundle, c.fate, c.wait = bundle, f, wait
		c.changes = append(c.changes, newChange(bundle.GetReceipt(), f, wait))
	}
	change := c.changes[len(c.changes)-1]
	if last := len(change.Ranges) - 1; last > 0 && change.Ranges[last] == offset {
		change.Ranges[last]++
	} else {
		change.Ranges = append(change.Ranges, offset, offset+1)
	}
}

func newChange(receipt string, f fate, wait time.Duration) *pb.LeaseChange {
	change := &pb.LeaseChange{Receipt: receipt}
	switch f {
	case unfinished:
		change.Action = &pb.LeaseChange_Renew{Renew: durationpb.New(wait)}
	case acked:
		change.Action = &pb.LeaseChange_Ack{Ack: true}
	case retried:
		change.Action = &pb.LeaseChange_Retry{Retry: true}
	case retriedAfter:
		change.Action = &pb.LeaseChange_RetryAfter{RetryAfter: durationpb.New(wait)}
	case rejected:
		change.Action = &pb.LeaseChange_Reject{Reject: true}
	default:
		change.Action = &pb.LeaseChange_Release{Release: true}
	}
	return change
}
