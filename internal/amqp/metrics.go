package amqp

import (
	"errors"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/plaitmq/plaitmq/internal/budget"
)

// metrics resolves its labels in advance. None takes its value from a client.
type metrics struct {
	connections, channels, consumers, blocked prometheus.Gauge
	published, unstored, returned, delivered  prometheus.Counter
	dropped, droppedReplies                   prometheus.Counter
	exceptions                                map[replyCode]prometheus.Counter
}

func newMetrics(registry prometheus.Registerer, b budgets) (_ *metrics, err error) {
	const prefix = "plaitmq_amqp_"
	exceptions := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: prefix + "errors_total", Help: "Channels and connections that were closed with a reply code."}, []string{"code"})
	collectors := append(budget.Gauges(prefix+"budget_used_bytes", map[string]*budget.Pool{
		"logins": b.logins, "reads": b.reads, "contents": b.contents, "transactions": b.transactions, "held": b.held, "writes": b.writes, "state": b.state,
	}), exceptions)
	gauge := func(name, help string) prometheus.Gauge {
		g := prometheus.NewGauge(prometheus.GaugeOpts{Name: prefix + name, Help: help})
		collectors = append(collectors, g)
		return g
	}
	counter := func(name, help string) prometheus.Counter {
		c := prometheus.NewCounter(prometheus.CounterOpts{Name: prefix + name + "_total", Help: help})
		collectors = append(collectors, c)
		return c
	}
	m := &metrics{
		connections:    gauge("connections", "Open connections."),
		channels:       gauge("channels", "Open channels."),
		consumers:      gauge("consumers", "Consumers."),
		blocked:        gauge("blocked_connections", "Connections whose publishes wait for disk space."),
		published:      counter("published_messages", "Messages that clients published."),
		unstored:       counter("unstored_messages", "Published messages that a queue may not have got."),
		returned:       counter("returned_messages", "Mandatory messages that had no route."),
		delivered:      counter("delivered_messages", "Messages sent to consumers and in answer to a get."),
		dropped:        counter("dropped_connections", "Connections closed as silent, stalled or of another protocol."),
		droppedReplies: counter("dropped_replies", "Direct replies to a client that was not reading."),
		exceptions:     map[replyCode]prometheus.Counter{},
	}
	for code := range codeNames {
		m.exceptions[code] = exceptions.WithLabelValues(strconv.Itoa(int(code)))
	}
	for _, collector := range collectors {
		err = errors.Join(err, registry.Register(collector))
	}
	return m, err
}
