package presence

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/plaitmq/plaitmq/internal/filter"
)

const (
	// defaultLinger outlasts a restart of a member's process and its first heartbeat.
	defaultLinger = time.Minute
	// maxLingering is for one topic of one group. Past it, the latest to leave are forgotten.
	maxLingering = 16
)

// Disagreement is a topic that the members of one group, who share its queues, do not
// ask for alike. It is immutable.
type Disagreement struct {
	Topic   string
	Choices []Choice
	// Unsubscribed are the client ids of members that are given queues of the topic,
	// and do not read them.
	Unsubscribed []string

	wanted func() filter.Filter
}

// Choice is one filter on a topic, and the client ids of those who chose it.
type Choice struct {
	Kind, Expression string
	Members          []string
	// LingersUntil is set once they have all left or chosen otherwise. Until then the
	// choice still counts, as they may only be restarting.
	LingersUntil time.Time

	meaning string
}

// dispute is a group's disagreements by topic.
type dispute struct {
	topics []Disagreement
	expiry *time.Timer // nil unless a choice lingers
}

// Disagreements returns, by topic, where a group's members on all nodes differ. Broadcast
// members and those on standby share no queues, and do not count.
func (r *Registry) Disagreements(group string) []Disagreement {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.disputes[group].topics
}

// Contested returns what any member wants of a topic on whose filter they disagree, and
// otherwise nil. It is cheap enough to ask on every read.
func (r *Registry) Contested(group, topic string) filter.Filter {
	if d := find(r.Disagreements(group), topic); len(d.Choices) > 1 {
		return d.wanted()
	}
	return nil
}

func find(topics []Disagreement, topic string) Disagreement {
	if i, ok := slices.BinarySearchFunc(topics, topic, func(d Disagreement, t string) int { return cmp.Compare(d.Topic, t) }); ok {
		return topics[i]
	}
	return Disagreement{}
}

// compare works a group's disagreements out anew.
func (r *Registry) compare(group string) {
	before, now := r.disputes[group], time.Now()
	if before.expiry != nil {
		before.expiry.Stop()
	}
	sharers := slices.DeleteFunc(slices.Clone(r.members[group]), func(m Member) bool { return m.Broadcast || m.Standby })
	if before.topics == nil && !slices.ContainsFunc(sharers, func(m Member) bool { return !subscribesAlike(m, sharers[0]) }) {
		return
	}
	topics := map[string]string{}
	for _, m := range sharers {
		maps.Copy(topics, m.Subscriptions)
	}
	for _, d := range before.topics {
		topics[d.Topic] = ""
	}

	var after dispute
	var expiries []time.Time
	for _, topic := range slices.Sorted(maps.Keys(topics)) {
		d := choicesOf(sharers, topic)
		r.noteFormer(group, find(before.topics, topic), now)
		d.keepLingering(find(before.topics, topic), now, r.Linger)
		if len(d.Choices) == 0 || len(d.Choices) == 1 && (d.Unsubscribed == nil || !d.Choices[0].LingersUntil.IsZero()) {
			continue
		}
		for _, choice := range d.Choices {
			if !choice.LingersUntil.IsZero() {
				expiries = append(expiries, choice.LingersUntil)
			}
		}
		d.wanted = sync.OnceValue(d.anyChoice) // later, so that nothing is parsed under the lock
		after.topics = append(after.topics, d)
	}
	if expiries != nil {
		after.expiry = time.AfterFunc(slices.MinFunc(expiries, time.Time.Compare).Sub(now), func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.compare(group)
		})
	}
	if r.disputes[group] = after; after.topics == nil {
		delete(r.disputes, group)
	}
}

func subscribesAlike(a, b Member) bool {
	return maps.Equal(a.Subscriptions, b.Subscriptions) && maps.Equal(a.FilterKinds, b.FilterKinds)
}

func choicesOf(members []Member, topic string) Disagreement {
	d := Disagreement{Topic: topic}
	for _, m := range members {
		expression, subscribed := m.Subscriptions[topic]
		if !subscribed {
			if !m.Leases {
				d.Unsubscribed = append(d.Unsubscribed, m.ClientID)
			}
			continue
		}
		choice := Choice{Kind: cmp.Or(m.FilterKinds[topic], filter.KindTags), Expression: expression}
		if choice.meaning = strings.TrimSpace(expression); choice.Kind == filter.KindTags {
			choice.meaning = strings.Join(filter.ParseTags(expression).List(), "||")
		}
		at := slices.IndexFunc(d.Choices, choice.sameAs)
		if at < 0 {
			at, d.Choices = len(d.Choices), append(d.Choices, choice)
		}
		d.Choices[at].Members = append(d.Choices[at].Members, m.ClientID)
	}
	return d
}

func (c Choice) sameAs(other Choice) bool { return c.Kind == other.Kind && c.meaning == other.meaning }

// keepLingering adds the choices that have gone since before. One that had no rival does
// not linger: a group that stops and starts with a new filter has simply changed it.
func (d *Disagreement) keepLingering(before Disagreement, now time.Time, linger time.Duration) {
	if len(before.Choices) < 2 {
		return
	}
	limit := len(d.Choices) + maxLingering
	for _, choice := range slices.Backward(before.Choices) {
		if choice.LingersUntil.IsZero() {
			choice.LingersUntil = now.Add(linger)
		}
		if choice.LingersUntil.After(now) && len(d.Choices) < limit && !slices.ContainsFunc(d.Choices, choice.sameAs) {
			d.Choices = slices.Insert(d.Choices, limit-maxLingering, choice)
		}
	}
}

// anyChoice leaves out a filter that does not parse, as its members get nothing.
func (d Disagreement) anyChoice() filter.Filter {
	var filters []filter.Filter
	for _, choice := range d.Choices {
		if f, err := filter.Parse(choice.Kind, choice.Expression); err == nil {
			filters = append(filters, f)
		}
	}
	if filters == nil {
		return nil
	}
	return filter.Any(filters...)
}
