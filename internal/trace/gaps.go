package trace

import (
	"fmt"
	"slices"
	"strings"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/journal"
)

// flaw says why a node's history may lack something of a period, or is empty.
func flaw(w broker.Witness, during journal.Period) string {
	if w.Silent {
		return fmt.Sprintf("node %s did not answer", w.Address)
	} else if w.SinceMs > during.FirstMs {
		return fmt.Sprintf("the history of node %s begins at %s", w.Address, clock(w.SinceMs))
	} else if i := slices.IndexFunc(w.Gaps, during.Overlaps); i >= 0 {
		return fmt.Sprintf("node %s crashed or lost history between %s and %s", w.Address, clock(w.Gaps[i].FirstMs), clock(w.Gaps[i].LastMs))
	}
	return ""
}

func (t *teller) flaws(during journal.Period) (all []string) {
	for _, w := range t.Witnesses {
		if text := flaw(w, during); text != "" {
			all = append(all, text)
		}
	}
	return all
}

func because(flaws []string) string {
	if len(flaws) == 0 {
		return ""
	}
	return ": " + strings.Join(flaws[:min(len(flaws), 3)], "; ")
}

// excuse ends a sentence with why something that one node records may be missing. It is empty if no reason is known.
func (t *teller) excuse(fromMs, toMs int64) string {
	return because(t.flaws(journal.Period{FirstMs: fromMs, LastMs: toMs}))
}

// excuseOfLog is excuse for what every replica records, and gets back from its log after a crash.
func (t *teller) excuseOfLog(fromMs int64) string {
	if slices.ContainsFunc(t.Witnesses, func(w broker.Witness) bool { return !w.Silent && w.SinceMs <= fromMs }) {
		return ""
	}
	return t.excuse(fromMs, fromMs)
}

func (t *teller) addNotes(answer *pb.TraceResponse) {
	note := func(format string, arguments ...any) {
		answer.Notes = append(answer.Notes, valid(fmt.Sprintf(format, arguments...)))
	}
	for _, err := range t.Failures {
		note("Part of the store could not be searched: %v.", err)
	}
	var sinceMs int64
	for _, w := range t.Witnesses {
		if sinceMs = max(sinceMs, w.SinceMs); w.Silent {
			note("Node %s did not answer. Pulls, Kafka fetches and AMQP deliveries are recorded only by the node that served them, so its own are missing.", w.Address)
		} else if i := slices.IndexFunc(w.Gaps, t.unsettled(answer).Overlaps); i >= 0 {
			note("Node %s crashed or lost history between %s and %s, so deliveries of that time may be missing.", w.Address, clock(w.Gaps[i].FirstMs), clock(w.Gaps[i].LastMs))
		}
	}
	if answer.HistorySince = timestamp(sinceMs); len(answer.Messages) > 0 {
		return
	}
	note("A message cannot be traced once retention or compaction has removed it, or its topic or queue is deleted. Nor can one that AMQP routed nowhere, or only to exclusive queues.")
	sinceMs = 0
	for _, w := range t.KeyWitnesses {
		if sinceMs = max(sinceMs, w.SinceMs); w.Silent {
			note("Node %s did not answer.", w.Address)
		}
	}
	if sinceMs != 0 {
		note("Of the messages that have left AMQP queues, those stored before %s may be forgotten.", clock(sinceMs))
	}
}

// unsettled is the time in which the answer's messages were under way.
func (t *teller) unsettled(answer *pb.TraceResponse) (during journal.Period) {
	for i, one := range answer.Steps {
		if ms := one.GetAt().AsTime().UnixMilli(); i == 0 {
			during.FirstMs = ms
		} else {
			during.LastMs = max(during.LastMs, ms, one.GetAtLatest().AsTime().UnixMilli())
		}
	}
	return during
}
