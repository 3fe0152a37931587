package trace

import (
	"cmp"
	"slices"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/format/rocketmq"
	"github.com/plaitmq/plaitmq/internal/message"
)

// journey is one message with its hold, and the copies that its groups' retries have made.
type journey struct {
	stops []*broker.Sighting // by time, but the copies last
	// atMs is when it reached its queue or, until it has, when it was stored.
	atMs int64
	// released are the stops that came out of an earlier one.
	released map[message.Place]bool
}

// ownerOf is the group whose copy it is, or "".
func ownerOf(s *broker.Sighting) string {
	return cmp.Or(broker.RetriesOf(s.In.Topic), broker.DeadLettersOf(s.In.Topic))
}

func header(s *broker.Sighting, name string) string {
	if s.Message == nil {
		return ""
	}
	return string(rocketmq.PropertyOf(s.Message, name))
}

// originTopic is where a message was first sent.
func originTopic(s *broker.Sighting) string {
	if ownerOf(s) == "" {
		return s.In.Topic.Name
	}
	return cmp.Or(header(s, rocketmq.PropertyRetryTopic), s.In.Topic.Name)
}

// rank puts a hold before its release, and copies after all else, whatever their shards' clocks say.
func rank(a, b *broker.Sighting) int {
	isCopy := func(s *broker.Sighting) int { return min(len(ownerOf(s)), 1) }
	return cmp.Or(cmp.Compare(isCopy(a), isCopy(b)), cmp.Compare(a.StoredAtMs, b.StoredAtMs), cmp.Compare(b.Queue>>63, a.Queue>>63),
		cmp.Compare(a.In.Topic.Name, b.In.Topic.Name), cmp.Compare(a.Queue, b.Queue), cmp.Compare(a.Offset, b.Offset))
}

// journeys joins the sightings, oldest first.
func (t *teller) journeys() (all []*journey) {
	type named struct{ topic, id string }
	byPlace, byID := map[message.Place]*journey{}, map[named]*journey{}
	slices.SortFunc(t.Sightings, rank)
	for _, s := range t.Sightings {
		var id named
		if s.Message != nil && len(s.Message.ID) > 0 {
			id = named{originTopic(s), string(s.Message.ID)}
		}
		j := cmp.Or(byPlace[s.Place], byPlace[s.Origin])
		if j == nil && s.Origin.Queue == 0 && ownerOf(s) != "" { // a client has sent its own retry
			j = byID[id]
		}
		if j == nil {
			j = &journey{atMs: cmp.Or(s.OriginAtMs, s.StoredAtMs), released: map[message.Place]bool{}}
			all = append(all, j)
		} else if ownerOf(s) == "" {
			j.atMs = s.StoredAtMs
		}
		if j.stops, byPlace[s.Place] = append(j.stops, s), j; s.Origin.Queue != 0 {
			byPlace[s.Origin] = j
		}
		if id != (named{}) {
			byID[id] = j
		}
		if q, offset := t.Next(s); q.Topic != nil {
			next := message.Place{Queue: q.ID(), Offset: offset}
			byPlace[next], j.released[next] = j, true
		}
	}
	slices.SortStableFunc(all, func(a, b *journey) int { return cmp.Compare(a.atMs, b.atMs) })
	return all
}

// wants leaves out the copies of messages that the request does not ask for.
func (t *teller) wants(j *journey, topic string) bool {
	first := j.stops[0]
	switch {
	case t.Only != nil:
		return slices.Contains(j.stops, t.Only)
	case ownerOf(first) == "":
		return true
	case j.atMs < t.FromMs || j.atMs > t.ToMs:
		return false
	}
	return topic == "" || slices.ContainsFunc(j.stops, func(s *broker.Sighting) bool { return originTopic(s) == topic || s.In.Topic.Name == topic })
}
