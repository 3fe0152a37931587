package trace

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/filter"
	"github.com/plaitmq/plaitmq/internal/journal"
)

// clockSlackMs allows for the clocks of a consumer's node and a shard's leader, and for the time that a command waits in its entry.
const clockSlackMs = 50

// progress is what a reader's events have come to.
type progress struct {
	deliveries int
	out        *journal.Event // the delivery that has had no answer
	// leaseEnds is when its lease runs out, if it has one.
	leaseEnds                         journal.Period
	postponed, broadcast, firstCommit bool
	// state is empty unless the reader is done with the message.
	state, detail string
	endedMs       int64
}

func isDelivery(kind journal.Kind) bool {
	return kind == journal.Read || kind == journal.Fetched || kind == journal.Lent || kind == journal.Leased
}

// answersDelivery reports whether a consumer's having the message comes first.
func answersDelivery(e *journal.Event) bool {
	switch e.Kind {
	case journal.Postponed, journal.Unsent, journal.Returned, journal.Abandoned, journal.Acked, journal.AutoAcked, journal.Committed:
		return true
	}
	return (e.Kind == journal.Dropped || e.Kind == journal.Doomed) && broker.Reason(e.A) == broker.Rejected
}

// inOrder goes by time and, where periods leave the order open, by what makes sense. It uses up its argument.
func inOrder(events []journal.Event) (ordered []journal.Event) {
	slices.SortStableFunc(events, func(a, b journal.Event) int { return cmp.Compare(a.FirstMs, b.FirstMs) })
	out, settled := false, false
	for len(events) > 0 {
		byMs, next := slices.MinFunc(events, func(a, b journal.Event) int { return cmp.Compare(a.LastMs, b.LastMs) }).LastMs, 0
		if !out && !settled && answersDelivery(&events[0]) {
			byMs += clockSlackMs
		}
		for i := 1; i < len(events) && events[i].FirstMs <= byMs; i++ {
			if oddness(events[i].Kind, out, settled) < oddness(events[next].Kind, out, settled) {
				next = i
			}
		}
		kind := events[next].Kind
		out, settled = isDelivery(kind) || kind == journal.Postponed, isFinal(kind) || settled && kind != journal.Rewound
		ordered, events = append(ordered, events[next]), slices.Delete(events, next, next+1)
	}
	return ordered
}

// oddness is lowest for the kind that is likeliest to come next.
func oddness(kind journal.Kind, out, settled bool) int {
	switch {
	case kind == journal.Rewound && settled:
		return 0
	case kind == journal.Rewound:
		return 5
	case isFinal(kind):
		return 4
	case isDelivery(kind):
		return 2
	case out:
		return 1
	}
	return 3
}

func isFinal(kind journal.Kind) bool { return kind >= journal.Acked && kind <= journal.Sought }

var reasons = map[broker.Reason]string{
	broker.Rejected: "its consumer rejected it", broker.Expired: "its time to live ran out",
	broker.Overflowed: "the queue was over its limit", broker.ReturnedTooOften: "it had used up its attempts",
}

func (r *reader) take(e *journal.Event) {
	switch {
	case isDelivery(e.Kind):
		r.takeDelivery(e)
	case isFinal(e.Kind):
		r.takeEnd(e)
	case e.Kind == journal.Rewound:
		r.sign(e, "rewound", [...]string{"a commit moved the group back before it", "a seek moved the group back before it"}[e.A&1])
		r.state, r.out = "", nil
	case e.Kind == journal.Postponed:
		r.add(e.Period, "postponed", fmt.Sprintf("hidden for %s, for a retry or by a renewal", length(e.A)))
		r.leaseEnds, r.postponed = later(e.Period, e.A), true
	case e.Kind == journal.Unsent:
		r.add(e.Period, "taken back", "it did not reach its client")
		r.deliveries, r.out = max(r.deliveries-1, 0), nil
	case e.Kind == journal.Abandoned:
		r.add(e.Period, "returned", "its consumer's node was lost")
		r.out = nil
	default:
		r.add(e.Period, "returned", "its consumer gave it back, or went away")
		r.out = nil
	}
}

func later(p journal.Period, byMs int64) journal.Period {
	return journal.Period{FirstMs: p.FirstMs + byMs, LastMs: p.LastMs + byMs}
}

func (r *reader) sign(e *journal.Event, kind, detail string) {
	added := r.add(e.Period, kind, detail)
	added.Member, added.Address = e.Member, e.Address
}

// endLease tells of a lease that had run out by a time, with no answer. A wait for a retry needs no word.
func (r *reader) endLease(byMs int64) {
	if r.out != nil && r.out.Kind == journal.Leased && !r.postponed && r.leaseEnds.FirstMs <= byMs {
		r.add(journal.Period{FirstMs: r.leaseEnds.FirstMs, LastMs: min(r.leaseEnds.LastMs, byMs)}, "lease ended", "with no ack")
	}
	r.out = nil
}

// filterWants is true of a filter that was not recorded.
func (t *thread) filterWants(e *journal.Event) bool {
	wanted, err := filter.Parse([...]string{filter.KindTags, filter.KindSQL}[e.A&1], e.Filter)
	return err != nil || e.Filter == journal.LongFilter || t.stop.Message == nil || broker.Matching(wanted)(t.stop.Message)
}

func (r *reader) takeDelivery(e *journal.Event) {
	if r.broadcast = r.broadcast || e.Kind == journal.Read && e.B != 0; e.Kind == journal.Read && !r.filterWants(e) {
		detail := fmt.Sprintf("the filter %.200q does not want it", e.Filter)
		if r.detail != detail || r.state != skipped {
			r.sign(e, skipped, detail)
		}
		if r.deliveries == 0 {
			r.state, r.detail = skipped, detail
		}
		return
	}
	r.endLease(e.LastMs)
	var detail string
	switch r.deliveries++; {
	case e.Kind == journal.Leased:
		detail = "on lease for " + length(e.A)
	case e.Filter == journal.LongFilter:
		detail = "unless its filter, which is too long to record, left it out"
	case e.Kind == journal.Fetched:
		detail = "in a Kafka fetch, matched to the group by client id and host"
	}
	r.sign(e, "delivered", detail)
	if r.out, r.leaseEnds, r.postponed = e, later(e.Period, e.A), false; r.endedMs == 0 {
		r.state = "" // only a filter had passed over it
	}
}

func (r *reader) takeEnd(e *journal.Event) {
	if r.state != "" { // a cursor passes what is settled already
		r.endedMs = max(r.endedMs, e.LastMs)
		return
	}
	kind, state, detail := skipped, skipped, ""
	switch reason := reasons[broker.Reason(e.A)]; e.Kind {
	case journal.Acked:
		kind, state = "acked", done
	case journal.AutoAcked:
		kind, state, detail = "acked", done, "as it was sent, since its consumer asked for no acks"
	case journal.Committed:
		kind, state, r.firstCommit = "committed", done, e.A != 0
	case journal.Filtered:
		detail = "the group's filter does not want it"
	case journal.Began:
		detail = "the group began after it"
	case journal.Sought:
		detail = "a seek moved the group past it"
	case journal.Purged:
		kind, state, detail = dropped, dropped, "the queue was purged"
	case journal.Dropped:
		kind, state, detail = dropped, dropped, reason+", and the queue has no dead-letter exchange"
	default:
		r.endLease(e.LastMs)
		kind, state, detail = r.doom(reason)
	}
	r.sign(e, kind, detail)
	r.state, r.detail, r.endedMs, r.out = state, detail, e.LastMs, nil
}

// doom knows that a delayed-message exchange lets its messages go as a queue does its dead letters.
func (r *reader) doom(reason string) (kind, state, detail string) {
	if owner := r.Routing.OwnerOf(r.stop.In.Topic); owner != nil && owner.Exchange != "" {
		r.deliveries++
		return "released", done, fmt.Sprintf("to the bindings of exchange %q; each queue's copy is a message of its own", owner.Exchange)
	} else if r.of == nil {
		reason += "; any copy that was routed on is a message of its own"
	}
	return "given up", deadLetter, reason
}
