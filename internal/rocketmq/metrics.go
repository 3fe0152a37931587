package rocketmq

import (
	"errors"
	"strconv"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/plaitmq/plaitmq/internal/budget"
)

// metrics resolves its labels in advance. None takes its value from a client.
type metrics struct {
	connections [2]prometheus.Gauge  // by port
	requests    []prometheus.Counter // by position in requestKinds
	unknown     prometheus.Counter
	errors      *prometheus.CounterVec
	unanswered  prometheus.Counter
	dropped     prometheus.Counter
	parked      prometheus.Gauge
	pops        prometheus.Gauge
	disagreeing prometheus.Gauge

	disagreeingMu     sync.Mutex
	disagreeingGroups map[string]struct{}
}

func newMetrics(registry prometheus.Registerer, b budgets) (*metrics, error) {
	const prefix = "plaitmq_rocketmq_"
	connections := prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: prefix + "connections", Help: "Open connections."}, []string{"port"})
	requests := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: prefix + "requests_total", Help: "Requests received."}, []string{"kind"})
	m := &metrics{
		unknown: requests.WithLabelValues("unknown"),
		errors: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: prefix + "errors_total", Help: "Requests refused or failed, by response code."}, []string{"code"}),
		unanswered: prometheus.NewCounter(prometheus.CounterOpts{
			Name: prefix + "unanswered_errors_total", Help: "Those errors that the client was not told of, such as refused one-way sends."}),
		dropped: prometheus.NewCounter(prometheus.CounterOpts{
			Name: prefix + "dropped_connections_total", Help: "Connections closed as malformed, stalled, silent or without a login."}),
		parked: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: prefix + "parked_pulls", Help: "Pulls waiting for a message."}),
		pops: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: prefix + "open_pops", Help: "Pops that wait for a message or are being answered."}),
		disagreeing: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: prefix + "disagreeing_groups", Help: "Groups with members on this node whose subscriptions differ."}),
		disagreeingGroups: map[string]struct{}{},
	}
	for _, p := range []port{nameServerPort, brokerPort} {
		m.connections[p] = connections.WithLabelValues(p.String())
	}
	m.errors.WithLabelValues(strconv.Itoa(codeSystemError)) // so that the metric is there before the first error
	for _, kind := range requestKinds {
		m.requests = append(m.requests, requests.WithLabelValues(kind.name))
	}

	collectors := []prometheus.Collector{connections, requests, m.errors, m.unanswered, m.dropped, m.parked, m.pops, m.disagreeing}
	collectors = append(collectors, budget.Gauges(prefix+"budget_used_bytes", map[string]*budget.Pool{
		"reads": b.reads, "sends": b.sends, "control": b.control, "replies": b.replies, "state": b.state, "strangers": b.strangers,
	})...)
	var err error
	for _, collector := range collectors {
		err = errors.Join(err, registry.Register(collector))
	}
	return m, err
}
