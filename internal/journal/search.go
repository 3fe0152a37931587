package journal

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/plaitmq/plaitmq/internal/message"
)

const (
	// Of a message that one group keeps being given, a witness's first and last so many events are returned.
	keptAtEachEnd = 40
	maxEvents     = 50_000
	maxGaps       = 100
)

// Search asks what happened to some messages.
type Search struct {
	Offsets map[message.QueueID][]int64 // ascending
	// Groups, unless nil, are the only ones wanted, ascending. Events without a group always are.
	Groups []message.GroupID
	// FromMs is when the first of the messages was stored.
	FromMs int64
}

// Coverage is the time that a node can answer for.
type Coverage struct {
	SinceMs int64
	// Gaps are times of which some is missing: after a crash, for want of memory or space, or through damage.
	Gaps []Period
}

// Findings are the answer to a Search.
type Findings struct {
	Coverage
	// Events has each subject's in order.
	Events []Event
	// Abridged are the messages that have more events.
	Abridged []message.Place
}

type thread struct {
	message.Place
	group   message.GroupID
	witness uint32
}

type finder struct {
	*Search
	Findings
	threads  map[thread][]Event
	count    int
	abridged map[message.Place]bool
}

// Find reads the files that were written since the search's time.
func (j *Journal) Find(ctx context.Context, search *Search) *Findings {
	j.flush()
	f := &finder{Search: search, threads: map[thread][]Event{}, abridged: map[message.Place]bool{}}
	f.SinceMs = j.Stats().EventsSinceMs
	damaged := j.events.scan(ctx, &search.FromMs, f.section)
	j.waitingMu.Lock()
	f.addGap(j.missing)
	j.waitingMu.Unlock()
	f.Gaps = append(f.Gaps, damaged...)
	for id, events := range f.threads {
		f.Events = append(f.Events, f.abridge(id, events)...)
	}
	for at := range f.abridged {
		f.Abridged = append(f.Abridged, at)
	}
	return &f.Findings
}

func (f *finder) addGap(gap Period) {
	if gap.LastMs < f.FromMs || gap == (Period{}) {
		return
	} else if len(f.Gaps) == maxGaps {
		f.Gaps[maxGaps-1] = f.Gaps[maxGaps-1].with(gap)
		return
	}
	f.Gaps = append(f.Gaps, gap)
}

func (f *finder) section(queue message.QueueID, section fields) {
	offsets := f.Offsets[queue]
	if len(offsets) == 0 && queue != 0 {
		return
	}
	var e Event
	e.Queue, e.Kind, e.Witness = queue, Kind(section.number()), uint32(section.number())
	e.Group, e.A, e.B = message.GroupID(section.number()), section.number(), section.number()
	if _, wanted := slices.BinarySearch(f.Groups, e.Group); !wanted && f.Groups != nil && e.Group != 0 {
		return
	}
	member, address, filter := section.bytes(), section.bytes(), section.bytes()
	for end, named := int64(0), false; len(section) > 0; {
		start := end + section.number()
		end = start + section.number()
		e.FirstMs = e.LastMs + section.number()
		if e.LastMs = e.FirstMs + section.number(); e.Kind == lost {
			f.addGap(e.Period)
			continue
		}
		for at, _ := slices.BinarySearch(offsets, start); at < len(offsets) && offsets[at] < end; at++ {
			if !named {
				e.Member, e.Address, e.Filter, named = asText(member), asText(address), asText(filter), true
			}
			e.Offset = offsets[at]
			f.add(&e)
		}
	}
}

func asText(b []byte) string { return strings.ToValidUTF8(string(b), "\uFFFD") }

func (f *finder) add(e *Event) {
	id := thread{e.Place(), e.Group, e.Witness}
	if f.count >= maxEvents {
		f.abridged[id.Place] = true
		return
	}
	f.threads[id] = append(f.threads[id], *e)
	if f.count++; len(f.threads[id]) >= 4*keptAtEachEnd {
		f.threads[id] = f.abridge(id, f.threads[id])
	}
}

func (f *finder) abridge(id thread, events []Event) []Event {
	slices.SortStableFunc(events, func(a, b Event) int { return cmp.Compare(a.FirstMs, b.FirstMs) })
	if extra := len(events) - 2*keptAtEachEnd; extra > 0 {
		f.abridged[id.Place], f.count = true, f.count-extra
		return slices.Delete(events, keptAtEachEnd, keptAtEachEnd+extra)
	}
	return events
}

// Merge makes one event of those that several witnesses tell of, with the time on which they agree,
// and orders them by time. It reorders its argument.
func Merge(events []Event) (merged []Event) {
	slices.SortStableFunc(events, func(a, b Event) int {
		return cmp.Or(cmp.Compare(a.Witness, b.Witness), cmp.Compare(a.FirstMs, b.FirstMs))
	})
	type same struct {
		Subject
		offset int64
	}
	known := map[same][]int{}
	for _, e := range events {
		id := same{e.Subject, e.Offset}
		at := slices.IndexFunc(known[id], func(i int) bool { return merged[i].Witness != e.Witness && merged[i].Overlaps(e.Period) })
		if at < 0 {
			known[id], merged = append(known[id], len(merged)), append(merged, e)
			continue
		}
		m := &merged[known[id][at]]
		m.Witness, m.Period = e.Witness, Period{max(m.FirstMs, e.FirstMs), min(m.LastMs, e.LastMs)}
	}
	slices.SortStableFunc(merged, func(a, b Event) int {
		return cmp.Or(cmp.Compare(a.FirstMs, b.FirstMs), cmp.Compare(a.LastMs, b.LastMs), cmp.Compare(a.Kind, b.Kind))
	})
	return merged
}
