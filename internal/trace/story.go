package trace

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/journal"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
)

// The states of an outcome.
const (
	done, skipped, dropped, cancelled = "done", "skipped", "dropped", "cancelled"
	rolledBack, aborted               = "rolled back", "aborted"
	deadLetter, parked                = "dead letter", "parked"
	undecided, scheduled, waiting     = "undecided", "scheduled", "not yet delivered"
	inFlight, retrying, noReader      = "in flight", "retrying", "no reader"
	unknown                           = "unknown"
)

type step struct {
	*pb.TraceStep
	orderMs int64
}

// story is one journey as it is told.
type story struct {
	*teller
	*journey
	message  *pb.TracedMessage
	steps    []step
	outcomes map[string]*pb.TraceOutcome // by group; a later stop has the last word
}

// thread is steps of one stop that follow each other, so that none is shown before the last.
type thread struct {
	*story
	stop   *broker.Sighting
	group  string
	lastMs int64
}

func (t *teller) storyOf(j *journey) *story {
	s := &story{teller: t, journey: j, outcomes: map[string]*pb.TraceOutcome{}}
	s.introduce()
	for _, stop := range j.stops {
		own := &thread{story: s, stop: stop, group: ownerOf(stop), lastMs: stop.StoredAtMs}
		if stop.Queue.IsHeld() {
			own.tellHold()
			continue
		}
		own.tellArrival()
		own.tellReaders(own.tellTransaction())
		if broker.DeadLettersOf(stop.In.Topic) != "" {
			own.tellDeadLetter()
		}
	}
	if len(s.outcomes) == 0 {
		s.outcomes[""] = &pb.TraceOutcome{State: noReader, Detail: "no group subscribes to the topic"}
		if !t.SeesAllGroups() {
			s.outcomes[""].Detail = "none of the groups that were looked at subscribes to the topic"
		}
	}
	for _, group := range slices.Sorted(maps.Keys(s.outcomes)) {
		s.message.Outcomes = append(s.message.Outcomes, s.outcomes[group])
	}
	return s
}

func (s *story) introduce() {
	first := s.stops[0]
	m := &pb.TracedMessage{Topic: first.In.Topic.Name, Queue: int32(first.In.Number), StoredAt: timestamp(first.StoredAtMs), Unconfirmed: first.Message == nil}
	s.message = m
	isGone := false
	if at := slices.IndexFunc(s.stops, func(stop *broker.Sighting) bool { return !stop.Queue.IsHeld() && stop.In.ID() == first.In.ID() }); at >= 0 {
		m.Offset = &s.stops[at].Offset
		isGone = slices.ContainsFunc(s.stops[at].Readers, func(r shard.Reading) bool { return r.Group == 0 && r.Settled })
	}
	if owner := s.Routing.OwnerOf(first.In.Topic); owner != nil {
		m.AmqpQueue, m.VirtualHost = owner.Queue, owner.VirtualHost
	}
	switch {
	case m.Unconfirmed:
		s.note("It has left its queue, and was matched by a 32-bit hash of the name alone. Rarely, that is another message's.")
	case !isGone:
		m.Message = s.Describe(first.ShortSample())
		delete(m.Message.Headers, broker.IdentityHeader)
	}
	if first.StoredAtMs <= s.CutAtMs || ownerOf(first) != "" && s.CutAtMs != 0 {
		s.note("Its earlier steps may be left out, as many records have the name. Narrow the search by topic or time.")
	} else if first.Origin.Queue != 0 {
		s.note("It was first stored in topic %q at %s. That record is deleted or was not searched, so its earlier steps are left out.", originTopic(first), clock(first.OriginAtMs))
	}
	if first.Format == message.FormatAMQP && first.In.Topic.Work == nil && s.Only == nil && !hasWord(first.Message, s.Name) {
		s.note("It was found by its correlation-id. Its groups' retries and dead letters are found only by its message id or key.")
	}
}

func hasWord(m *message.Message, name string) bool {
	name = string(message.FromText([]byte(name)))
	return slices.ContainsFunc(message.AppendWords(nil, m.ID, m.Key), func(word []byte) bool { return string(word) == name })
}

func (s *story) note(format string, arguments ...any) {
	if text := valid(fmt.Sprintf(format, arguments...)); !slices.Contains(s.message.Notes, text) {
		s.message.Notes = append(s.message.Notes, text)
	}
}

func valid(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

func at(ms int64) journal.Period { return journal.Period{FirstMs: ms, LastMs: ms} }

// add takes the zero Period for a time that is not known.
func (t *thread) add(when journal.Period, kind, detail string) *pb.TraceStep {
	added := &pb.TraceStep{Kind: kind, Topic: t.stop.In.Topic.Name, Queue: int32(t.stop.In.Number), Group: t.group, Detail: valid(detail)}
	if !t.stop.Queue.IsHeld() {
		added.Offset = &t.stop.Offset
	}
	if when != (journal.Period{}) {
		t.lastMs = max(t.lastMs, when.FirstMs)
		if added.At = timestamp(t.lastMs); when.LastMs > t.lastMs {
			added.AtLatest = timestamp(when.LastMs)
		}
	}
	t.steps = append(t.steps, step{added, t.lastMs})
	return added
}

func (t *thread) conclude(state, detail string) {
	t.outcomes[t.group] = &pb.TraceOutcome{Group: t.group, State: state, Detail: valid(detail)}
}

func (t *thread) events(kinds ...journal.Kind) []journal.Event {
	return slices.DeleteFunc(slices.Clone(t.stop.Events), func(e journal.Event) bool { return !slices.Contains(kinds, e.Kind) })
}

func (t *thread) tellArrival() {
	switch s := t.stop; {
	case t.released[s.Place]:
	case broker.DeadLettersOf(s.In.Topic) != "":
		t.add(at(s.StoredAtMs), deadLetter, t.deathOf())
	case s.LeftQueue != "":
		t.add(at(s.StoredAtMs), "stored", fmt.Sprintf("as a dead letter of queue %q (%.40s), %s", s.LeftQueue, header(s, "x-last-death-reason"), routeOf(s)))
	case s.Transaction != shard.NoTransaction:
		t.add(at(s.StoredAtMs), "stored", fmt.Sprintf("in a transaction of Kafka producer %d", s.ProducerID))
	default:
		t.add(at(s.StoredAtMs), "stored", routeOf(s))
	}
}

func routeOf(s *broker.Sighting) string {
	if s.Format != message.FormatAMQP {
		return ""
	} else if s.Exchange == "" {
		return fmt.Sprintf("through the default exchange with routing key %q", s.RoutingKey)
	}
	return fmt.Sprintf("through exchange %q with routing key %q", s.Exchange, s.RoutingKey)
}

func (t *thread) deathOf() string {
	reason := fmt.Sprintf("%.40s", cmp.Or(header(t.stop, broker.ReasonHeader), "sent there by a client"))
	if t.stop.Tries == 0 {
		return reason
	}
	return fmt.Sprintf("%s, after %s", reason, count(t.stop.Tries, "attempt"))
}

func (t *thread) tellDeadLetter() {
	switch h := t.stop.Hold; h.State {
	case broker.Released:
		t.add(at(h.DueMs), "redriven", "to its group's retry topic")
		t.conclude(unknown, "it was redriven, and the group's retry topic has since been deleted")
	case broker.Dropped:
		t.add(at(h.DueMs), dropped, "by an operator")
		t.conclude(dropped, "an operator dropped its dead letter")
	default:
		t.conclude(deadLetter, fmt.Sprintf("%s; see `plaitmq dlq list %s`", t.deathOf(), broker.ShellWord(t.group)))
	}
}

// tellTransaction reports whether the message counts.
func (t *thread) tellTransaction() bool {
	kind := "transaction committed"
	switch t.stop.Transaction {
	case shard.NoTransaction:
		return true
	case shard.TransactionOpen:
		t.conclude(undecided, "its Kafka transaction is open; see `plaitmq txn list`")
		return false
	case shard.TransactionAborted:
		kind = aborted
		t.conclude(aborted, "only Kafka consumers that read uncommitted messages see it")
	}
	ends := t.events(journal.Ended)
	if i := slices.IndexFunc(ends, func(e journal.Event) bool { return e.A == t.stop.ProducerID }); i >= 0 {
		t.add(ends[i].Period, kind, "")
	} else {
		t.add(journal.Period{}, kind, "")
		t.note("When its transaction ended was not recorded%s.", t.excuse(t.stop.StoredAtMs, t.Now.UnixMilli()))
	}
	return kind != aborted
}
