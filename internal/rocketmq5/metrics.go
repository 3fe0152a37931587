package rocketmq5

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/plaitmq/plaitmq/internal/budget"
	pb "github.com/plaitmq/plaitmq/internal/rocketmq5/messagingpb"
)

// metrics takes no label's value from a client.
type metrics struct {
	connections *prometheus.GaugeVec
	calls       *prometheus.CounterVec
	errors      *prometheus.CounterVec
	dropped     prometheus.Counter
	clients     prometheus.Gauge
	receiving   prometheus.Gauge
}

func newMetrics(s *Server) (*metrics, error) {
	const prefix = "plaitmq_rocketmq5_"
	m := &metrics{
		connections: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: prefix + "connections", Help: "Open gRPC connections."}, []string{"security"}),
		calls: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: prefix + "calls_total", Help: "Calls received."}, []string{"method"}),
		errors: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: prefix + "errors_total", Help: "Calls and their entries that were refused or failed, by status."}, []string{"code"}),
		dropped: prometheus.NewCounter(prometheus.CounterOpts{
			Name: prefix + "dropped_connections_total", Help: "Connections closed as stalled or over the limit."}),
		clients: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: prefix + "clients", Help: "Producers and consumers that this node knows."}),
		receiving: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: prefix + "open_receives", Help: "Receives waiting for a message."}),
	}
	// So that the metrics are there before the first client and error.
	m.connections.WithLabelValues(securityNone)
	m.connections.WithLabelValues(securityTLS)
	m.errors.WithLabelValues(pb.Code_INTERNAL_SERVER_ERROR.String())

	collectors := []prometheus.Collector{m.connections, m.calls, m.errors, m.dropped, m.clients, m.receiving}
	collectors = append(collectors, budget.Gauges(prefix+"budget_used_bytes", map[string]*budget.Pool{
		"requests": s.budgets.requests, "replies": s.budgets.replies, "state": s.budgets.state,
	})...)
	var err error
	for _, collector := range collectors {
		err = errors.Join(err, s.options.Metrics.Register(collector))
	}
	return m, err
}
