package broker

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/journal"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
)

// A trace looks at so many records, and at more for each message that it wants, as one with all its retries has about 35.
const leastClues, cluesPerMessage = 200, 35

// TraceRequest asks where messages have been.
type TraceRequest struct {
	// Name is a key or the producer's id, which may be escaped. If no message has it, a Locator above 0 is tried.
	Name    string
	Locator int64
	// Topics, unless nil, picks among those that are not a group's own.
	Topics       func(*catalog.Topic) bool
	Group        string // empty for all
	FromMs, ToMs int64  // ToMs 0 has no end
	MaxCount     int
}

// Trace is one search for a caller. It sees only topics and groups that the caller may read. It must be closed.
type Trace struct {
	// Sightings has the newest messages' records, with their holds and copies, and maybe parts of older ones.
	Sightings []*Sighting
	// Only, unless nil, is the one that the locator names.
	Only *Sighting
	// More means that there are older messages. Unless CutAtMs is 0, no record before it was looked at.
	More    bool
	CutAtMs int64
	// Failures are the shards that could not be searched.
	Failures []error
	// KeyWitnesses were asked for the settled messages of work queues, and Witnesses by Follow.
	KeyWitnesses, Witnesses []Witness

	TraceRequest
	s      *Session
	groups map[message.GroupID]*catalog.Group
	// onlyGroups is nil if the caller wants all, and may read all.
	onlyGroups []message.GroupID
	searches   map[*cluster.Shard]*shard.FindClues
	workQueues []message.QueueID
}

// Trace finds the records. A shard that fails is an error only if the others have none.
func (s *Session) Trace(ctx context.Context, request TraceRequest) (*Trace, error) {
	if err := s.LoggedIn(); err != nil {
		return nil, err
	}
	select {
	case s.b.tracer.turns <- struct{}{}:
	case <-ctx.Done():
		return nil, fmt.Errorf("%w: this node is busy with other traces", ErrUnavailable)
	}
	s.b.tracer.traces.Add(1)
	t := &Trace{TraceRequest: request, s: s}
	t.ToMs = cmp.Or(t.ToMs, math.MaxInt64)
	if err := t.run(ctx); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// Close lets the next trace begin.
func (t *Trace) Close() { <-t.s.b.tracer.turns }

func (t *Trace) run(ctx context.Context) error {
	if err := t.s.b.cluster.Sync(ctx); err != nil {
		return err
	} else if err = t.chooseGroups(); err != nil {
		return err
	}
	t.chooseQueues()
	if t.search(ctx, string(message.FromText([]byte(t.Name)))); len(t.Sightings) == 0 && t.Locator > 0 {
		t.searchLocator(ctx)
	}
	if t.addReleased(); len(t.Sightings) == 0 && len(t.Failures) > 0 {
		return t.Failures[0]
	}
	return ctx.Err()
}

func (t *Trace) chooseGroups() error {
	all := t.s.b.catalog.Groups()
	if t.Group != "" {
		if err := t.s.May(auth.Read, auth.Group(t.Group)); err != nil {
			return err
		} else if t.s.b.catalog.Group(t.Group) == nil {
			return notFound(ErrNoGroup, t.Group)
		}
	}
	t.groups, t.onlyGroups = map[message.GroupID]*catalog.Group{}, []message.GroupID{}
	for _, g := range all {
		if (t.Group == "" || t.Group == g.Name) && t.s.allows(auth.Read, auth.Group(g.Name)) {
			t.groups[g.ID], t.onlyGroups = g, append(t.onlyGroups, g.ID)
		}
	}
	if slices.Sort(t.onlyGroups); len(t.groups) == len(all) && t.Group == "" {
		t.onlyGroups = nil
	}
	return nil
}

// SeesAllGroups is false if some group's steps are left out.
func (t *Trace) SeesAllGroups() bool { return t.onlyGroups == nil }

// GroupByID returns nil for one that is deleted or left out.
func (t *Trace) GroupByID(id message.GroupID) *catalog.Group { return t.groups[id] }

func (t *Trace) covers(topic *catalog.Topic) bool {
	if owner, isOwn := groupOfTopic(topic.Name); isOwn && t.Group != "" && owner != t.Group || !isOwn && t.Topics != nil && !t.Topics(topic) {
		return false
	}
	return isSearchable(topic) && t.s.allows(auth.Read, auth.Topic(topic.Name))
}

func (t *Trace) chooseQueues() {
	t.searches = map[*cluster.Shard]*shard.FindClues{}
	for _, topic := range t.s.b.catalog.Topics() {
		if !t.covers(topic) {
			continue
		} else if topic.Work != nil {
			t.workQueues = append(t.workQueues, topic.Queues...)
		}
		for number, id := range topic.Queues {
			in := t.s.b.shardOf(Queue{topic, number})
			if t.searches[in] == nil {
				t.searches[in] = &shard.FindClues{}
			}
			if search := t.searches[in]; holdsCopies(topic) { // they come later than their message
				search.Later = append(search.Later, id)
			} else {
				search.Queues = append(search.Queues, id)
			}
		}
	}
	slices.Sort(t.workQueues)
	for _, search := range t.searches {
		slices.Sort(search.Queues)
		slices.Sort(search.Later)
	}
}

func (t *Trace) maxClues() int { return leastClues + cluesPerMessage*t.MaxCount }

// search asks the histories last, since a segment's keys get there before its index goes.
func (t *Trace) search(ctx context.Context, name string) {
	hash := shard.HashKey([]byte(name))
	var mu sync.Mutex
	var clues []shard.Clue
	var asking sync.WaitGroup
	for in, queues := range t.searches {
		asking.Go(func() {
			search := *queues
			search.Hash, search.FromMs, search.ToMs, search.MaxCount = hash, t.FromMs, t.ToMs, t.maxClues()+1
			err := in.Query(ctx, &search)
			mu.Lock()
			defer mu.Unlock()
			clues = append(clues, search.Clues...)
			t.fail(err)
		})
	}
	asking.Wait()
	clues = append(clues, t.remembered(ctx, hash)...)
	slices.SortFunc(clues, func(a, b shard.Clue) int {
		return cmp.Or(cmp.Compare(b.StoredAtMs, a.StoredAtMs), cmp.Compare(a.Queue, b.Queue), cmp.Compare(b.Offset, a.Offset), cmp.Compare(b.Segment, a.Segment))
	})
	if clues = slices.CompactFunc(clues, func(a, b shard.Clue) bool { return a.Place == b.Place }); len(clues) > t.maxClues() {
		t.More, t.CutAtMs, clues = true, clues[t.maxClues()].StoredAtMs, clues[:t.maxClues()]
	}
	t.inspect(ctx, clues, func(m *message.Stored) bool { return hasKey(m, name) })
}

func (t *Trace) fail(err error) {
	if err != nil && !slices.ContainsFunc(t.Failures, func(known error) bool { return known.Error() == err.Error() }) {
		t.Failures = append(t.Failures, err)
	}
}

func (t *Trace) remembered(ctx context.Context, hash uint32) (clues []shard.Clue) {
	if len(t.workQueues) == 0 {
		return nil
	}
	search := &journal.KeySearch{Hash: hash, Queues: t.workQueues, Stored: journal.Period{FirstMs: t.FromMs, LastMs: t.ToMs}, MaxCount: t.maxClues() + 1}
	var replies []journal.FoundKeys
	t.KeyWitnesses, replies = askHistories(ctx, t.s.b, methodJournalKeys, search, t.s.b.cluster.Journal().FindKey)
	for i, reply := range replies {
		t.KeyWitnesses[i].Coverage = reply.Coverage
		for _, one := range reply.Newest {
			clues = append(clues, shard.Clue{Place: one.Place, StoredAtMs: one.StoredAtMs})
		}
	}
	return clues
}

// searchLocator finds the rest of a message's records by the id or key of the one that is named.
func (t *Trace) searchLocator(ctx context.Context) {
	topic, number := t.s.b.catalog.QueueInSlot(message.QueueID(t.Locator >> locatorSlotShift))
	if topic == nil || !t.covers(topic) {
		return
	}
	status := shard.QueueStatus{Queue: topic.Queues[number]}
	if t.Locator&locatorHeld != 0 {
		status.Queue = status.Queue.Held()
	}
	if err := t.s.b.shardOf(Queue{topic, number}).Query(ctx, &status); err != nil {
		t.fail(err)
		return
	}
	at := message.Place{Queue: status.Queue, Offset: status.Start + (t.Locator-status.Start)&locatorOffsetMask}
	if t.inspect(ctx, []shard.Clue{{Place: at}}, func(m *message.Stored) bool { return m.Offset == at.Offset }); len(t.Sightings) == 0 {
		return
	}
	t.Only, t.Sightings = t.Sightings[0], nil
	if m := t.Only.Message; len(m.ID) > 0 {
		t.search(ctx, string(m.ID))
	} else if len(m.Key) > 0 {
		t.ToMs = t.Only.StoredAtMs // or a busy key's later messages would crowd it out
		t.search(ctx, string(m.Key))
	}
	t.More, t.Sightings = false, append(slices.DeleteFunc(t.Sightings, func(s *Sighting) bool { return s.Place == at }), t.Only)
}

// RetriesOf returns the group whose retry topic it is, or "".
func RetriesOf(topic *catalog.Topic) string { return ownerIf(topic, catalog.RetryPrefix) }

// DeadLettersOf is RetriesOf for a dead-letter topic.
func DeadLettersOf(topic *catalog.Topic) string { return ownerIf(topic, catalog.DeadLetterPrefix) }

func ownerIf(topic *catalog.Topic, prefix string) string {
	if group, is := strings.CutPrefix(topic.Name, prefix); is {
		return group
	}
	return ""
}

// IsOfHold reports whether a Locator would be a hold's.
func IsOfHold(locator int64) bool { return locator&locatorHeld != 0 }

// ShellWord quotes a name for a command that an answer suggests.
func ShellWord(text string) string { return shellWord(text) }
