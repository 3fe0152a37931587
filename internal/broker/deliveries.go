package broker

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/message"
)

const (
	methodDeliveries = "Deliveries"
	// maxTallies take about 12 MiB. The one that was idle for longest makes way.
	maxTallies = 16_384
	// A period is counted in this many steps, and so may be short by up to one.
	tallySteps = 24
)

// Period is a time that ends now.
type Period int

// The periods, and their number.
const (
	LastMinute Period = iota
	LastHour
	LastDay
	Periods
)

// Length is how far back the period goes.
func (p Period) Length() time.Duration {
	return [Periods]time.Duration{time.Minute, time.Hour, 24 * time.Hour}[p]
}

// Traffic is the messages of one period.
type Traffic struct {
	Messages  int64
	PerSecond float64
}

// Add sums two counts of one period.
func (t *Traffic) Add(other Traffic) {
	t.Messages, t.PerSecond = t.Messages+other.Messages, t.PerSecond+other.PerSecond
}

// tallyKey is a group, and the queues that one topic has on one lane.
type tallyKey struct {
	Group message.GroupID
	Topic message.QueueID // its first
	Lane  int
}

type tally [Periods]struct {
	latest int64 // step
	counts [tallySteps]int64
}

func (t *tally) add(messages int64, at time.Duration) {
	for period := range Periods {
		ring, step := &t[period], int64(at/(period.Length()/tallySteps))
		for ring.latest = max(ring.latest, step-tallySteps); ring.latest < step; {
			ring.latest++
			ring.counts[ring.latest%tallySteps] = 0
		}
		ring.counts[ring.latest%tallySteps] += messages
	}
}

func (t *tally) traffic(at time.Duration) (all [Periods]Traffic) {
	t.add(0, at)
	for period := range Periods {
		for _, count := range t[period].counts {
			all[period].Messages += count
		}
		step := period.Length() / tallySteps
		all[period].PerSecond = float64(all[period].Messages) / (period.Length() - step + at%step).Seconds()
	}
	return all
}

// deliveries is what this node has given to groups. It is kept only in memory.
type deliveries struct {
	since time.Time

	mu      sync.Mutex
	tallies *simplelru.LRU[tallyKey, *tally]
}

func (b *Broker) serveDeliveries() {
	b.deliveries.since = time.Now()
	b.deliveries.tallies, _ = simplelru.NewLRU[tallyKey, *tally](maxTallies, nil) // it fails only for a size below 1
	cluster.Handle(b.cluster, methodDeliveries, b.deliveries.traffic)
}

// CountDelivery records that a group was given messages of a queue.
func (b *Broker) CountDelivery(g *catalog.Group, q Queue, messages int) {
	d, key := &b.deliveries, tallyKey{g.ID, q.Topic.Queues[0], q.Lane()}
	at := time.Since(d.since)
	d.mu.Lock()
	defer d.mu.Unlock()
	t, known := d.tallies.Get(key)
	if !known {
		t = new(tally)
		d.tallies.Add(key, t)
	}
	t.add(int64(messages), at)
}

func (d *deliveries) traffic(_ context.Context, keys *[]tallyKey) *[Periods]Traffic {
	var sum [Periods]Traffic
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, key := range *keys {
		if t, known := d.tallies.Peek(key); known {
			for period, traffic := range t.traffic(time.Since(d.since)) {
				sum[period].Add(traffic)
			}
		}
	}
	return &sum
}

// Delivered sums what a group was given from the queues that topics have on a lane.
// It leaves out nodes that do not answer, and what a node gave before its last start.
func (s *Session) Delivered(ctx context.Context, g *catalog.Group, lane int, topics ...*catalog.Topic) [Periods]Traffic {
	if s.MayOnGroup(auth.See, g) != nil {
		return [Periods]Traffic{}
	}
	topics = visible(s, auth.See, slices.Clone(topics), topicResource)
	keys := make([]tallyKey, len(topics))
	for i, topic := range topics {
		keys[i] = tallyKey{g.ID, topic.Queues[0], lane}
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	sum := *s.b.deliveries.traffic(ctx, &keys)
	for _, node := range s.b.cluster.Peers() {
		var theirs [Periods]Traffic
		if s.b.cluster.Call(ctx, node, methodDeliveries, &keys, &theirs) == nil {
			for period, traffic := range theirs {
				sum[period].Add(traffic)
			}
		}
	}
	return sum
}

// Arrived counts what the queues that a topic has on a lane have stored in a period.
// It goes by offsets, so it leaves out what has been deleted from their starts.
func (s *Session) Arrived(ctx context.Context, topic *catalog.Topic, lane int, period Period) (Traffic, error) {
	if err := s.MayOnTopic(auth.See, topic); err != nil {
		return Traffic{}, err
	}
	var messages int64
	sinceMs, confirmed := s.b.Now().Add(-period.Length()).UnixMilli(), Confirmed{}
	for _, number := range topic.Lanes[lane] {
		q := Queue{topic, number}
		status, err := s.StatusOfMany(ctx, q, confirmed)
		first := status.End
		if err == nil && status.LastStoredAtMs >= sinceMs {
			first, err = s.OffsetAt(ctx, q, sinceMs)
		}
		if err != nil {
			return Traffic{}, err
		}
		messages += max(status.End-first, 0)
	}
	return Traffic{messages, float64(messages) / period.Length().Seconds()}, nil
}
