package broker

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/format/amqp"
	"github.com/plaitmq/plaitmq/internal/format/rocketmq"
	"github.com/plaitmq/plaitmq/internal/journal"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
)

const (
	// One trace reads no more than about this much of the log, in steps, and keeps no more than this of headers.
	maxTracedBytes, maxTracedHeaderBytes = 256 << 20, 16 << 20
	maxCluesPerStep                      = 128
	// MaxTracedGroups is how many groups a trace shows for one message.
	MaxTracedGroups = 50
)

// Sighting is one place where a message is or was: its queue, a hold, a retry or a dead letter.
type Sighting struct {
	// Place has the hidden queue for a hold.
	message.Place
	In         Queue
	StoredAtMs int64
	// Sample keeps all headers, for filters. It has no message if the record is gone, and was not there to be compared.
	Sample
	Format      message.Format
	Hold        shard.Hold
	Transaction shard.Verdict
	ProducerID  int64
	// These are a copy's: where and when its message was first stored, if it says so, and its failures so far.
	Origin     message.Place
	OriginAtMs int64
	Tries      int
	// Exchange and RoutingKey are AMQP's, and LeftQueue the queue of which it is a dead letter.
	Exchange, RoutingKey, LeftQueue string

	// Follow fills in the rest. Without Known, the shard did not answer.
	shard.Standing
	Known bool
	// Subscribers are the groups that want the topic and have no cursor in the queue.
	Subscribers []*catalog.Group
	Events      []journal.Event // by time
	Abridged    bool
}

// ShortSample is the sample that a list shows.
func (s *Sighting) ShortSample() Sample {
	return Sample{sampleOfMessage(*s.Message).Message, s.BodyBytes}
}

// Next is where a hold that has fired, or a dead letter that was redriven, has gone. The topic is nil if there is no such place.
func (t *Trace) Next(s *Sighting) (q Queue, offset int64) {
	if s.Hold.State != Released {
		return Queue{}, 0
	} else if s.Queue.IsHeld() {
		return s.In, s.Hold.ReleasedTo
	}
	retries := t.s.b.catalog.Topic(catalog.RetryPrefix + DeadLettersOf(s.In.Topic))
	if retries == nil || s.In.Number >= len(retries.Queues) || retries.CreatedAtMs > s.Hold.DueMs+maxClockStep.Milliseconds() {
		return Queue{}, 0
	}
	return Queue{retries, s.In.Number}, s.Hold.ReleasedTo
}

// addReleased needs no record: a release copies the message as it is.
func (t *Trace) addReleased() {
	seen := map[message.Place]*Sighting{}
	for _, s := range t.Sightings {
		seen[s.Place] = s
	}
	for _, s := range t.Sightings {
		q, offset := t.Next(s)
		if q.Topic == nil {
			continue
		}
		released := *s
		released.Place, released.In, released.StoredAtMs, released.Hold = message.Place{Queue: q.ID(), Offset: offset}, q, s.Hold.DueMs, shard.Hold{}
		if known := seen[released.Place]; known == nil {
			t.Sightings = append(t.Sightings, &released)
		} else if known.Message == nil {
			*known = released
		}
	}
}

// inspection is the state of reading the records at some clues.
type inspection struct {
	*Trace
	matches            func(*message.Stored) bool
	originals          int
	bytes, headerBytes int
}

// inspect takes clues newest first. Once it has enough messages, it looks only at holds and copies.
func (t *Trace) inspect(ctx context.Context, clues []shard.Clue, matches func(*message.Stored) bool) {
	in, failed := &inspection{Trace: t, matches: matches}, map[*cluster.Shard]bool{}
	for len(clues) > 0 && ctx.Err() == nil {
		if in.bytes > maxTracedBytes || in.headerBytes > maxTracedHeaderBytes {
			t.More, t.CutAtMs = true, clues[0].StoredAtMs
			return
		}
		steps := map[*cluster.Shard]*shard.Inspect{}
		for bytes, count := 0, 0; len(clues) > 0 && bytes < maxSearchStepBytes && count < maxCluesPerStep; clues = clues[1:] {
			q, exists := t.s.b.queueByID(clues[0].Queue)
			if !exists || failed[t.s.b.shardOf(q)] || in.originals > t.MaxCount && isOriginal(clues[0].Queue, q) {
				continue
			}
			from := t.s.b.shardOf(q)
			steps[from] = cmp.Or(steps[from], &shard.Inspect{})
			steps[from].Clues, bytes, count = append(steps[from].Clues, clues[0]), bytes+int(clues[0].Size), count+1
		}
		originals := in.originals
		for from, step := range steps {
			asked := step.Clues
			err := from.Query(ctx, step)
			failed[from] = err != nil
			for i, before := 0, in.originals; i < len(asked) && err == nil; i++ {
				// One shard's share must not use up the room of another's, whose messages may be newer.
				err = in.add(asked[i], &step.Found[i], originals+in.originals-before <= t.MaxCount)
			}
			t.fail(err)
		}
	}
}

func isOriginal(id message.QueueID, q Queue) bool { return !id.IsHeld() && !holdsCopies(q.Topic) }

func (in *inspection) add(clue shard.Clue, found *shard.Inspected, wantsOriginals bool) error {
	q, exists := in.s.b.queueByID(clue.Queue)
	if !exists || !wantsOriginals && isOriginal(clue.Queue, q) {
		return nil
	}
	record, had := &found.Record, len(in.Sightings)
	if in.bytes += len(record.Payload); record.Marker {
		return nil
	} else if record.Queue == 0 {
		if q.Topic.Work != nil && !clue.Queue.IsHeld() && clue.Count <= 1 && clue.StoredAtMs != 0 {
			in.Sightings, in.originals = append(in.Sightings, &Sighting{Place: clue.Place, In: q, StoredAtMs: clue.StoredAtMs}), in.originals+1
		}
		return nil
	}
	// A batch may have the key a million times, so its last matches are found before any is copied.
	var offsets []int64
	err := new(unpacker).each(record, func(m *message.Stored) bool {
		if (m.Offset >= found.Start || q.Topic.Work != nil) && in.matches(m) && in.s.MayReadMessage(q.Topic, m) == nil {
			offsets = append(offsets[max(len(offsets)-in.MaxCount, 0):], m.Offset)
		}
		return true
	})
	if err == nil && len(offsets) > 0 {
		err = new(unpacker).each(record, func(m *message.Stored) bool {
			if m.Offset == offsets[0] {
				in.Sightings, offsets = append(in.Sightings, in.sightingOf(m, q, found)), offsets[1:]
			}
			return len(offsets) > 0
		})
	}
	if isOriginal(clue.Queue, q) {
		in.originals += len(in.Sightings) - had
	}
	return err
}

func (in *inspection) sightingOf(stored *message.Stored, q Queue, found *shard.Inspected) *Sighting {
	m := decodeAnyhow(stored)
	s := &Sighting{
		Place: message.Place{Queue: stored.Queue, Offset: stored.Offset}, In: q, StoredAtMs: stored.StoredAtMs, Format: stored.Format,
		Hold: found.Hold, Transaction: found.Verdict, ProducerID: found.Record.ProducerID,
	}
	s.BodyBytes, m.Body = len(m.Body), m.Body[:min(len(m.Body), SampleBytes)]
	s.Message = m.Clone()
	in.bytes, in.headerBytes = in.bytes+max(s.BodyBytes-len(stored.Payload), 0), in.headerBytes+m.Size()+64*len(m.Headers)
	var content amqp.Content
	if stored.Format == message.FormatAMQP && content.Parse(stored.Payload) == nil {
		s.Exchange, s.RoutingKey = string(content.Exchange), string(content.RoutingKey)
		s.LeftQueue = string(rocketmq.PropertyOf(&m, "x-last-death-queue"))
	} else if stored.Format == message.FormatRocketMQ && holdsCopies(q.Topic) {
		sent, _ := asSent(stored) // one that is malformed has no tries
		s.Tries = int(sent.ReconsumeTimes)
		s.Origin, s.OriginAtMs = parseIdentity(string(rocketmq.Property(stored.Payload, IdentityHeader)))
	}
	return s
}

// parseIdentity undoes Identities.Append, or returns zeros.
func parseIdentity(identity string) (_ message.Place, storedAtMs int64) {
	var numbers []uint64
	for part := range strings.SplitSeq(identity, "-") {
		number, err := strconv.ParseUint(part, 16, 63)
		if numbers = append(numbers, number); err != nil && len(numbers) > 1 {
			return message.Place{}, 0
		}
	}
	if len(numbers) != 4 {
		return message.Place{}, 0
	}
	return message.Place{Queue: message.QueueID(numbers[1]), Offset: int64(numbers[3])}, int64(numbers[2])
}

// Follow adds to some of the trace's sightings how their readers stand, and what every node remembers of them.
func (t *Trace) Follow(ctx context.Context, sightings []*Sighting) error {
	if len(sightings) == 0 {
		return nil
	}
	// In this order, whatever made a reader done with a message is among the events.
	t.addStandings(ctx, slices.DeleteFunc(slices.Clone(sightings), func(s *Sighting) bool { return s.Queue.IsHeld() }))
	search := &journal.Search{Offsets: map[message.QueueID][]int64{}, Groups: t.onlyGroups, FromMs: sightings[0].StoredAtMs}
	byPlace := map[message.Place]*Sighting{}
	for _, s := range sightings {
		search.Offsets[s.Queue], search.FromMs, byPlace[s.Place] = append(search.Offsets[s.Queue], s.Offset), min(search.FromMs, s.StoredAtMs), s
	}
	for _, offsets := range search.Offsets {
		slices.Sort(offsets)
	}
	var replies []journal.Findings
	t.Witnesses, replies = askHistories(ctx, t.s.b, methodJournal, search, t.s.b.cluster.Journal().Find)
	for i, reply := range replies {
		t.Witnesses[i].Coverage = reply.Coverage
		for _, e := range reply.Events {
			// An earlier event is of a message that had the offset before a loss was accepted.
			if s := byPlace[e.Place()]; s != nil && e.LastMs >= s.StoredAtMs-maxClockStep.Milliseconds() && (e.Group == 0 || t.groups[e.Group] != nil) {
				s.Events = append(s.Events, e)
			}
		}
		for _, at := range reply.Abridged {
			byPlace[at].Abridged = true
		}
	}
	for _, s := range sightings {
		s.Events = journal.Merge(s.Events)
	}
	return ctx.Err()
}

func (t *Trace) addStandings(ctx context.Context, sightings []*Sighting) {
	t.s.b.commits.flush()
	shares, subscribers := map[*cluster.Shard][]*Sighting{}, map[string][]*catalog.Group{}
	for _, s := range sightings {
		in := t.s.b.shardOf(s.In)
		shares[in], subscribers[s.In.Topic.Name] = append(shares[in], s), nil
	}
	for _, g := range t.groups {
		for topic := range subscribers {
			if _, subscribes := g.Subscriptions[topic]; subscribes {
				subscribers[topic] = append(subscribers[topic], g)
			}
		}
	}
	for in, share := range shares {
		ask := shard.Standings{Groups: t.onlyGroups, MaxGroups: MaxTracedGroups}
		for _, s := range share {
			ask.Places = append(ask.Places, s.Place)
		}
		err := in.Query(ctx, &ask)
		for i := 0; i < len(share) && err == nil; i++ {
			share[i].Standing, share[i].Known = ask.Found[i], true
			share[i].addSubscribers(subscribers[share[i].In.Topic.Name])
		}
		t.fail(err)
	}
}

func (s *Sighting) addSubscribers(all []*catalog.Group) {
	slices.SortFunc(all, func(a, b *catalog.Group) int { return cmp.Compare(a.ID, b.ID) })
	for i := 0; i < len(all) && !s.More; i++ {
		if slices.ContainsFunc(s.Readers, func(r shard.Reading) bool { return r.Group == all[i].ID }) {
			continue
		} else if s.More = len(s.Readers)+len(s.Subscribers) >= MaxTracedGroups; !s.More {
			s.Subscribers = append(s.Subscribers, all[i])
		}
	}
}
