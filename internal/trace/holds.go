package trace

import (
	"fmt"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/journal"
	"github.com/plaitmq/plaitmq/internal/message"
)

var settlers = map[broker.Settler]string{
	broker.ByBroker: "by the broker", broker.ByProducer: "by its producer", broker.ByCheck: "in answer to a check", broker.ByOperator: "by an operator",
}

func (t *thread) tellHold() {
	if t.stop.Hold.Kind == message.Half {
		t.tellHalf()
	} else {
		t.tellTimer(at(t.stop.StoredAtMs))
	}
}

func (t *thread) tellHalf() {
	h := t.stop.Hold
	t.add(at(t.stop.StoredAtMs), "half stored", fmt.Sprintf("of producer group %.255q", t.stop.ProducerGroup()))
	var checks uint32
	var committed journal.Period
	for _, e := range t.stop.Events {
		switch e.Kind {
		case journal.Checked:
			checks++
			t.add(e.Period, "checked", "a producer was asked for the verdict")
		case journal.Rechecked:
			checks = 0
			t.add(e.Period, "checked", "an operator began the checks afresh")
		case journal.Parked:
			t.add(e.Period, parked, "its checks ran out")
		case journal.HalfCommitted:
			committed = e.Period
		}
	}
	if checks < h.Checks {
		t.note("It has had %s, of which %d are shown%s.", count(h.Checks, "check"), checks, t.excuse(t.stop.StoredAtMs, t.Now.UnixMilli()))
	}
	if h.Disputed {
		t.note("The opposite verdict came later, and was ignored. Compare it with the producer's own records.")
	}
	switch command := fmt.Sprintf("see `plaitmq txn show %d`", broker.HoldID{Queue: t.stop.In, Offset: t.stop.Offset}.Locator()); h.State {
	case broker.Undecided:
		t.conclude(undecided, fmt.Sprintf("no verdict after %s, and the next is due at %s; %s", count(h.Checks, "check"), clock(h.DueMs), command))
	case broker.Parked:
		t.conclude(parked, fmt.Sprintf("no verdict after %s; %s", count(h.Checks, "check"), command))
	case broker.Dropped:
		t.add(at(h.DueMs), rolledBack, settlers[h.Settler])
		t.conclude(rolledBack, "")
	default:
		t.tellCommitted(committed)
	}
}

func (t *thread) tellCommitted(when journal.Period) {
	h := t.stop.Hold
	if h.State == broker.HalfCommitted {
		when = at(h.DueMs)
	} else if when == (journal.Period{}) {
		t.note("When it was committed was not recorded%s.", t.excuse(t.stop.StoredAtMs, h.DueMs))
	}
	switch t.add(t.before(when), "transaction committed", settlers[h.Settler]); {
	case h.DeliverAtMs > 0:
		t.tellTimer(t.before(when))
	case h.State == broker.Released:
		t.add(at(h.DueMs), "released", "into its queue").Offset = &h.ReleasedTo
	default:
		t.conclude(waiting, "it is committed, and about to be released")
	}
}

// before narrows the time of something that preceded the hold's end.
func (t *thread) before(when journal.Period) journal.Period {
	if h := t.stop.Hold; !h.State.Pending() {
		when.LastMs = min(when.LastMs, h.DueMs)
	}
	return when
}

func (t *thread) tellTimer(set journal.Period) {
	h, moves := t.stop.Hold, t.events(journal.Moved)
	noun, fired, state, detail := "timer", "timer fired", scheduled, ""
	if h.Kind == message.Retry {
		noun, fired, state, detail = "retry", "retry due", retrying, fmt.Sprintf("after %s; ", count(t.stop.Tries, "failed attempt"))
	}
	dueMs := h.DeliverAtMs
	if len(moves) > 0 {
		dueMs = moves[0].A
	} else if excuse := t.excuseOfLog(t.stop.StoredAtMs); excuse != "" && h.Kind != message.Retry {
		t.note("A move of its timer may be missing%s.", excuse)
	}
	t.add(set, noun+" set", detail+"due at "+clock(dueMs))
	for _, move := range moves {
		t.add(t.before(move.Period), noun+" moved", "to "+clock(move.B))
	}
	switch h.State {
	case broker.Released:
		t.add(at(h.DueMs), fired, length(max(h.DueMs-h.DeliverAtMs, 0))+" after its time").Offset = &h.ReleasedTo
	case broker.Dropped:
		t.add(at(h.DueMs), noun+" cancelled", settlers[h.Settler])
		t.conclude(cancelled, fmt.Sprintf("its %s was cancelled %s", noun, settlers[h.Settler]))
	default:
		t.conclude(state, detail+"due at "+clock(h.DeliverAtMs))
	}
}
