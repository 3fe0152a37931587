package broker

import (
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/plaitmq/plaitmq/internal/metric"
)

const lossLogInterval = time.Minute

type lossKey struct{ group, topic, cause string }

// lossLog logs a group's first loss in a topic at once, and then sums them for a minute at a time.
type lossLog struct {
	mu      sync.Mutex
	entries map[lossKey]*lossEntry
}

type lossEntry struct {
	unlogged int64
	loggedAt time.Time
}

func (l *lossLog) add(key lossKey, messages int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.entries == nil {
		l.entries = map[lossKey]*lossEntry{}
	}
	if l.entries[key] == nil {
		l.entries[key] = &lossEntry{}
	}
	l.entries[key].unlogged += messages
}

func (l *lossLog) flush(logger *slog.Logger, all bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for key, entry := range l.entries {
		if !all && time.Since(entry.loggedAt) < lossLogInterval {
			continue
		} else if entry.unlogged == 0 {
			delete(l.entries, key)
			continue
		}
		logger.Warn("messages were deleted before a group had read them", "group", key.group, "topic", key.topic, "messages", entry.unlogged, "cause", key.cause)
		*entry = lossEntry{loggedAt: time.Now()}
	}
}

var lostDesc = prometheus.NewDesc("plaitmq_group_lost_messages",
	"Messages deleted before the group had read them, ever, in the shards that this node leads.", []string{"group", "topic"}, nil)

type lossCollector struct{ b *Broker }

func (lossCollector) Describe(out chan<- *prometheus.Desc) { out <- lostDesc }

func (c lossCollector) Collect(out chan<- prometheus.Metric) {
	sums := map[lossKey]int64{}
	for _, in := range c.b.cluster.Shards() {
		if local := in.Local(); local != nil && in.Leadership().Here {
			for _, loss := range local.Losses() {
				name, known := c.b.rules().groupNames[loss.Group]
				if q, exists := c.b.queueByID(loss.Queue); exists && known {
					sums[lossKey{group: name, topic: q.Topic.Name}] += loss.Messages
				}
			}
		}
	}
	var lost []metric.Series
	for key, sum := range sums {
		lost = append(lost, metric.Series{Labels: []string{key.group, key.topic}, Value: float64(sum)})
	}
	metric.Largest(out, lostDesc, 2, lost, metric.Sum)
}
