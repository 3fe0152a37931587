package trace

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/group"
	"github.com/plaitmq/plaitmq/internal/journal"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
)

// reader is one group's part in one stop, or that of a work queue's consumers.
type reader struct {
	thread
	of       *catalog.Group // nil for a work queue
	standing *shard.Reading // nil without a cursor
	own      []journal.Event
	// perhapsFetched means that a fetch may have been its own, or another group's.
	perhapsFetched bool
	progress
}

func isOfReader(kind journal.Kind) bool { return kind < journal.Ended }

// tellReaders shows only fetches of a message that does not count, as no other reader is given it.
func (t *thread) tellReaders(counts bool) {
	readers, anonymous := t.readers()
	for _, e := range anonymous {
		if counts || e.Kind == journal.Fetched {
			t.tellAnonymous(e, readers, counts)
		}
	}
	if t.stop.More {
		t.note("Only %d of its groups are shown. Name a group to see another.", broker.MaxTracedGroups)
	}
	if t.stop.Abridged {
		t.note("It was delivered so often that some of the steps in between are left out.")
	}
	for i := 0; i < len(readers) && counts; i++ {
		readers[i].tell()
	}
	if !t.stop.Known && counts && len(readers) == 0 {
		t.conclude(unknown, "its shard did not answer")
	}
}

// readers also returns the deliveries that name no group.
func (t *thread) readers() (sorted []*reader, anonymous []journal.Event) {
	all := map[message.GroupID]*reader{}
	find := func(id message.GroupID) *reader {
		if g := t.GroupByID(id); all[id] == nil && (g != nil || id == 0) {
			all[id] = &reader{thread: *t, of: g}
			if all[id].group = ""; g != nil {
				all[id].group = g.Name
			}
		}
		return cmp.Or(all[id], &reader{})
	}
	if t.stop.In.Topic.Work != nil {
		find(0)
	}
	for i, r := range t.stop.Readers {
		find(r.Group).standing = &t.stop.Readers[i]
	}
	for _, g := range t.stop.Subscribers {
		find(g.ID)
	}
	for _, e := range t.stop.Events {
		switch {
		case !isOfReader(e.Kind):
		case e.Group == 0 && t.stop.In.Topic.Work == nil:
			anonymous = append(anonymous, e)
		case all[e.Group] != nil || !t.stop.More && len(all) < broker.MaxTracedGroups:
			r := find(e.Group)
			r.own = append(r.own, e)
		}
	}
	return slices.SortedFunc(maps.Values(all), func(a, b *reader) int { return cmp.Compare(a.group, b.group) }), anonymous
}

// tellAnonymous gives a Kafka fetch to the one group for which that client commits, or of which it is a member.
func (t *thread) tellAnonymous(e journal.Event, readers []*reader, counts bool) {
	var candidates []*reader
	var names []string
	for _, r := range readers {
		if e.Kind == journal.Fetched && counts && r.hasClient(&e) {
			candidates, names = append(candidates, r), append(names, fmt.Sprintf("%q", r.group))
		}
	}
	detail := "by a client that names no group"
	switch {
	case len(candidates) == 1:
		candidates[0].own = append(candidates[0].own, e)
		return
	case len(candidates) > 1:
		detail = "for one of the groups " + strings.Join(names[:min(len(names), 5)], ", ") + ", whose clients share an id and a host"
	case !t.SeesAllGroups() || e.Kind == journal.Read && !t.filterWants(&e): // it may be of a group that is hidden
		return
	case !counts:
		detail = "a consumer that reads only committed messages is sent it too, and drops it"
	}
	for _, r := range candidates {
		r.perhapsFetched = true
	}
	alone := *t
	alone.group = ""
	if t.stop.Transaction != shard.NoTransaction { // it need not have waited for the verdict
		alone.lastMs = t.stop.StoredAtMs
	}
	added := alone.add(e.Period, "fetched", detail)
	added.Member, added.Address = e.Member, e.Address
}

func hostOf(address string) string {
	host, _, _ := net.SplitHostPort(address) // one that is malformed matches no other
	return host
}

func (r *reader) hasClient(fetch *journal.Event) bool {
	if r.of == nil || r.standing != nil && r.standing.Lends {
		return false
	}
	settled := false
	for _, e := range r.own {
		// A commit that came before the fetch says nothing of it.
		if e.Kind == journal.Committed && e.Address != "" && e.Member == fetch.Member && hostOf(e.Address) == hostOf(fetch.Address) && e.LastMs+clockSlackMs >= fetch.FirstMs {
			return true
		} else if e.FirstMs <= fetch.LastMs {
			settled = e.Kind == journal.Committed && e.LastMs < fetch.FirstMs || e.Kind == journal.Began || e.Kind == journal.Sought || settled && e.Kind != journal.Rewound
		}
	}
	members := r.membership(r.of)
	return !settled && members != nil && !members.Share && slices.ContainsFunc(members.Members, func(m group.Member) bool {
		return m.ClientID == fetch.Member && m.Host == hostOf(fetch.Address)
	})
}

// tell shows the reader's events, and then where the message stands with it.
func (r *reader) tell() {
	for _, e := range inOrder(r.own) {
		r.take(&e)
	}
	if r.of != nil && r.group == broker.DeadLettersOf(r.stop.In.Topic) {
		return // its dead letter says more
	}
	switch standing := r.standing; {
	case !r.stop.Known && r.state == "":
		r.conclude(unknown, "its shard did not answer")
	case r.broadcast && r.state == "":
		r.conclude(done, "broadcast members keep their own positions, so there is no commit to show")
	case r.state != "" && (standing == nil || standing.Settled || r.isFresh()):
		r.concludeSettled()
	case standing != nil && standing.Settled:
		r.tellUnrecordedEnd()
	case standing != nil && standing.Doomed:
		r.conclude(deadLetter, "it waits to be moved to where dead letters go")
	case r.stop.Offset < r.stop.Start:
		r.conclude(dropped, "it was deleted before the group had read it")
	default:
		r.concludeOpen()
	}
}

// isFresh reports whether the last event may have come after the standing was taken, which then is out of date.
func (r *reader) isFresh() bool {
	return r.endedMs+clockSlackMs >= r.Now.UnixMilli() || r.state == skipped && !r.standing.Lends
}

func (r *reader) concludeSettled() {
	if r.state == done && r.deliveries == 0 && !r.perhapsFetched {
		excuse := r.excuse(r.stop.StoredAtMs, r.endedMs)
		if excuse == "" && r.firstCommit {
			r.conclude(skipped, "its first commit was past the message, and no delivery was recorded")
			return
		} else if excuse == "" && !r.lent() {
			excuse = ". A client may commit past what it has not read, or Kafka's may fetch under another id"
		}
		r.note("%s: no delivery was recorded%s.", r.title(), excuse)
	}
	r.conclude(r.state, r.detail)
}

func (r *reader) lent() bool { return r.of == nil || r.standing != nil && r.standing.Lends }

func (r *reader) title() string {
	if r.of == nil {
		return "Its queue"
	}
	return fmt.Sprintf("Group %q", r.group)
}

func (r *reader) tellUnrecordedEnd() {
	missing := "when and how it ended was"
	if r.deliveries == 0 {
		missing = "its deliveries and its end were"
	}
	r.note("%s: %s not recorded%s.", r.title(), missing, r.excuse(r.lastMs, r.Now.UnixMilli()))
	if r.of == nil {
		r.conclude(done, "it has left the queue: acked, or else expired, purged or dead-lettered")
	} else {
		r.conclude(done, "the group is past it: it was acked, committed or skipped")
	}
}

func (r *reader) concludeOpen() {
	standing := cmp.Or(r.standing, &shard.Reading{Ahead: r.stop.Offset - r.stop.Start})
	switch {
	case standing.HiddenUntilMs != 0 && r.postponed:
		r.conclude(retrying, fmt.Sprintf("after %s it is hidden until %s, for a retry or by a renewal", count(standing.Attempts, "attempt"), clock(standing.HiddenUntilMs)))
	case standing.HiddenUntilMs != 0:
		r.conclude(inFlight, "it is on lease until "+clock(standing.HiddenUntilMs))
	case standing.OnLoan:
		r.conclude(inFlight, "a consumer has it, and has not acked it")
	case !standing.Lends && (r.out != nil || r.perhapsFetched):
		r.conclude(inFlight, "the group has not committed past it")
	case standing.Attempts > 0:
		r.endLease(r.Now.UnixMilli())
		r.conclude(retrying, fmt.Sprintf("it waits for attempt %d: %s", standing.Attempts+1, r.whyWaiting(standing)))
	default:
		r.conclude(waiting, r.whyWaiting(standing))
	}
	if excuse := r.excuse(r.stop.StoredAtMs, r.Now.UnixMilli()); r.deliveries == 0 && excuse != "" {
		r.note("%s: a delivery may be missing%s.", r.title(), excuse)
	}
}

func (r *reader) whyWaiting(standing *shard.Reading) string {
	var reasons []string
	if r.of != nil {
		if pause := r.of.PauseAt(r.Now.UnixMilli()); pause != nil {
			reasons = append(reasons, strings.TrimSuffix("the group is paused: "+pause.Reason, ": "))
		} else if broker.IsBanned(r.of, r.stop.In.Topic.Name) {
			reasons = append(reasons, "the group is banned from the topic")
		}
	}
	if r.stop.Offset >= r.stop.Stable {
		reasons = append(reasons, fmt.Sprintf("a Kafka transaction that is open since offset %d is in the way", r.stop.Stable))
	}
	if standing.Consumers == 0 && r.of == nil {
		reasons = append(reasons, "the queue has no consumer")
	} else if standing.Consumers == 0 && len(r.Presence.Members(r.group)) == 0 {
		if members := r.membership(r.of); members != nil && len(members.Members) == 0 {
			reasons = append(reasons, "the group has no members")
		}
	}
	if r.standing == nil && r.of != nil {
		reasons = append(reasons, "the group has no position in this queue yet")
	} else if standing.Ahead > 0 {
		reasons = append(reasons, count(standing.Ahead, "earlier message")+" to go")
	}
	return cmp.Or(strings.Join(reasons, "; "), "it is next")
}
