package broker

import (
	"cmp"
	"context"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/metric"
)

// Usage is what the node stores, and what has passed through since it started.
type Usage struct {
	LogBytes                int64
	Segments                int
	OldestStoredAtMs        int64
	MessagesIn, MessagesOut uint64
	DiskUsedRatio           float64
}

// Usage describes this node and the replicas on it.
func (s *Session) Usage(context.Context) (Usage, error) {
	if err := s.May(auth.Read, auth.Cluster); err != nil {
		return Usage{}, err
	}
	return s.b.usage()
}

func (b *Broker) usage() (Usage, error) {
	volume, err := b.cluster.DiskUsage()
	usage := Usage{
		MessagesIn: b.messagesIn.Load(), MessagesOut: b.messagesOut.Load(),
		DiskUsedRatio: float64(volume.UsedBytes) / float64(max(volume.UsedBytes+volume.AvailBytes, 1)),
	}
	for _, in := range b.cluster.Shards() {
		if local := in.Local(); local != nil {
			log, logErr := local.Usage()
			usage.LogBytes, usage.Segments, err = usage.LogBytes+log.Bytes, usage.Segments+log.Segments, cmp.Or(err, logErr)
			if oldest := log.OldestStoredAtMs; oldest != 0 {
				usage.OldestStoredAtMs = min(cmp.Or(usage.OldestStoredAtMs, oldest), oldest)
			}
		}
	}
	return usage, err
}

// Collectors returns the broker's metrics.
func (b *Broker) Collectors() []prometheus.Collector {
	return append(append(slices.Concat(b.coordinatorCollectors(), b.transactionCollectors(), b.spaceCollectors(), b.lendingCollectors(), b.limitCollectors(), b.traceCollectors(), b.accessCollectors(), b.cleaner.collectors()), b.holdCollectors()...),
		metric.Counter("plaitmq_messages_in_total", "Messages stored.", b.messagesIn.Load),
		metric.Counter("plaitmq_bytes_in_total", "Bytes of messages stored.", b.bytesIn.Load),
		metric.Counter("plaitmq_messages_out_total", "Messages read.", b.messagesOut.Load),
		metric.Counter("plaitmq_bytes_out_total", "Bytes of messages read.", b.bytesOut.Load),
		metric.Counter("plaitmq_messages_expired_total", "Messages that retention removed.", b.expiredMessages.Load),
		metric.Counter("plaitmq_messages_deleted_unread_total", "Messages deleted on request or by a topic's own limit, counted for each group that had not read them.", b.deletedUnread.Load),
		usageCollector{b}, lossCollector{b}, alertCollector{b}, b.latencies.sends, b.latencies.deliveries,
	)
}

var (
	logBytesDesc  = prometheus.NewDesc("plaitmq_log_bytes", "Disk space that the log takes.", nil, nil)
	segmentsDesc  = prometheus.NewDesc("plaitmq_log_segments", "Segments in the log.", nil, nil)
	diskRatioDesc = prometheus.NewDesc("plaitmq_disk_used_ratio", "How full the data volume is, from 0 to 1.", nil, nil)
)

type usageCollector struct{ b *Broker }

func (usageCollector) Describe(out chan<- *prometheus.Desc) {
	out <- logBytesDesc
	out <- segmentsDesc
	out <- diskRatioDesc
}

// Collect leaves its gauges out while the store cannot answer, so that the other
// metrics are still served.
func (c usageCollector) Collect(out chan<- prometheus.Metric) {
	if usage, err := c.b.usage(); err == nil {
		out <- prometheus.MustNewConstMetric(logBytesDesc, prometheus.GaugeValue, float64(usage.LogBytes))
		out <- prometheus.MustNewConstMetric(segmentsDesc, prometheus.GaugeValue, float64(usage.Segments))
		out <- prometheus.MustNewConstMetric(diskRatioDesc, prometheus.GaugeValue, usage.DiskUsedRatio)
	}
}
