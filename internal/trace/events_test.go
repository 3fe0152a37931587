package trace

import (
	"slices"
	"testing"

	"github.com/plaitmq/plaitmq/internal/journal"
)

func TestEventsWhosePeriodsOverlapAreOrderedBySense(t *testing.T) {
	event := func(kind journal.Kind, firstMs, lastMs int64) journal.Event {
		return journal.Event{Subject: journal.Subject{Kind: kind}, Period: journal.Period{FirstMs: firstMs, LastMs: lastMs}}
	}
	for name, want := range map[string][]journal.Event{
		"an ack whose range began first": {event(journal.Lent, 500, 1400), event(journal.Acked, 100, 900)},
		"a node whose clock is ahead":    {event(journal.Lent, 130, 130), event(journal.Acked, 100, 100)},
		"a requeue within a busy second": {event(journal.Lent, 10, 990), event(journal.Returned, 500, 500), event(journal.Lent, 501, 501), event(journal.Acked, 0, 999)},
		"all in one millisecond":         {event(journal.Leased, 5, 5), event(journal.Returned, 5, 5), event(journal.Leased, 5, 5), event(journal.Acked, 5, 5)},
		"a quick seek back": {
			event(journal.Read, 1, 1), event(journal.Committed, 2, 2), event(journal.Rewound, 3, 3), event(journal.Read, 3, 3), event(journal.Committed, 4, 4),
		},
		"a read after a seek past it": {event(journal.Sought, 1, 1), event(journal.Fetched, 20, 20)},
	} {
		reversed := slices.Clone(want)
		slices.Reverse(reversed)
		if got := inOrder(reversed); !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
	}
}
