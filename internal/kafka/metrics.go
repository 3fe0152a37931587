package kafka

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/budget"
)

// metrics resolves its labels in advance. None takes its value from a client.
type metrics struct {
	connections, parked prometheus.Gauge
	requests            map[int16]prometheus.Counter
	errors              *prometheus.CounterVec
	dropped             prometheus.Counter

	shareSessions prometheus.Gauge
	shareAcquired prometheus.Counter
	shareAcks     [len(ackTypes)]prometheus.Counter
}

func newMetrics(registry prometheus.Registerer, b budgets) (*metrics, error) {
	const prefix = "plaitmq_kafka_"
	requests := prometheus.NewCounterVec(prometheus.CounterOpts{Name: prefix + "requests_total", Help: "Requests received."}, []string{"api"})
	m := &metrics{
		connections: prometheus.NewGauge(prometheus.GaugeOpts{Name: prefix + "connections", Help: "Open connections."}),
		parked:      prometheus.NewGauge(prometheus.GaugeOpts{Name: prefix + "parked_fetches", Help: "Fetches waiting for a message."}),
		requests:    map[int16]prometheus.Counter{},
		errors: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: prefix + "partition_errors_total", Help: "Partitions that a produce, a fetch or an acknowledgement failed for."}, []string{"error"}),
		dropped: prometheus.NewCounter(prometheus.CounterOpts{
			Name: prefix + "dropped_connections_total", Help: "Connections closed as malformed or stalled."}),
		shareSessions: prometheus.NewGauge(prometheus.GaugeOpts{Name: prefix + "share_sessions", Help: "Open sessions of share groups' members."}),
		shareAcquired: prometheus.NewCounter(prometheus.CounterOpts{
			Name: prefix + "share_acquired_total", Help: "Records given to share groups' members, counting each delivery."}),
	}
	acks := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: prefix + "share_acknowledged_total", Help: "Acknowledgements of single records that took effect."}, []string{"type"})
	for i, ackType := range ackTypes {
		m.shareAcks[i] = acks.WithLabelValues(ackType.name)
	}
	m.errors.WithLabelValues(kerr.UnknownServerError.Message) // so that the metric is there before the first error
	for key := range apisByKey {
		m.requests[key] = requests.WithLabelValues(kmsg.NameForKey(key))
	}
	collectors := []prometheus.Collector{m.connections, m.parked, requests, m.errors, m.dropped, m.shareSessions, m.shareAcquired, acks}
	collectors = append(collectors, budget.Gauges(prefix+"budget_used_bytes", map[string]*budget.Pool{
		"reads": b.reads, "requests": b.requests, "decodes": b.decodes, "fetches": b.fetches, "replies": b.replies, "shares": b.shares,
	})...)
	var err error
	for _, collector := range collectors {
		err = errors.Join(err, registry.Register(collector))
	}
	return m, err
}
