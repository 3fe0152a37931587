package broker

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// Via is the protocol that a request came by, for the metrics of latency. The zero value is
// for the broker's own work, which is not measured.
type Via uint8

// The protocols.
const (
	ViaRocketMQ Via = iota + 1
	ViaRocketMQ5
	ViaKafka
	ViaAMQP
	ViaNative
)

var viaNames = [...]string{ViaRocketMQ: "rocketmq", ViaRocketMQ5: "rocketmq5", ViaKafka: "kafka", ViaAMQP: "amqp", ViaNative: "native"}

// latencies are measured once for each batch or read, so that they cost nothing for each message.
type latencies struct {
	sends, deliveries *prometheus.HistogramVec
	send, delivery    [len(viaNames)]prometheus.Observer
}

func (l *latencies) init() {
	l.sends = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "plaitmq_send_seconds", Help: "Time from when a batch of sends is handed to the store until it can be acknowledged.",
		Buckets: []float64{.00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, 1, 5},
	}, []string{"protocol"})
	l.deliveries = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "plaitmq_delivery_seconds", Help: "Time from when a message was stored until it was read for a consumer, for the first of each read. It is counted in milliseconds.",
		Buckets: []float64{.001, .0025, .005, .01, .025, .1, .25, 1, 10, 60, 600, 3600},
	}, []string{"protocol"})
	for via := ViaRocketMQ; via <= ViaNative; via++ {
		l.send[via], l.delivery[via] = l.sends.WithLabelValues(viaNames[via]), l.deliveries.WithLabelValues(viaNames[via])
	}
}

func (l *latencies) noteSent(via Via, began time.Time) {
	if via != 0 {
		l.send[via].Observe(time.Since(began).Seconds())
	}
}

func (b *Broker) noteDelivered(via Via, storedAtMs int64) {
	if via != 0 {
		b.latencies.delivery[via].Observe(float64(max(b.cluster.Now().UnixMilli()-storedAtMs, 0)) / 1000)
	}
}

func (l *leasing) noteDelivered() {
	if len(l.into.Records) > 0 {
		l.s.b.noteDelivered(l.Via, l.into.Records[0].StoredAtMs)
	} else if len(l.into.Messages) > 0 {
		l.s.b.noteDelivered(l.Via, l.into.Messages[0].StoredAtMs)
	}
}
