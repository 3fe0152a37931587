package broker

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/plaitmq/plaitmq/internal/metric"
)

const (
	// A backlog that takes one part in so many of the volume is an alert before it is old.
	alertShareOfVolume = 10
	alertLogInterval   = time.Hour
	maxLoggedAlerts    = 20
)

// Alert names a group that holds old data on this node, or much of its volume. Its backlog
// is summed over its topics, and Topic is the worst of them.
type Alert = Pin

// Alerts lists them as of the last survey, worst first. The result must not be modified.
func (b *Broker) Alerts() []Alert {
	if alerts := b.surveyor.alerts.Load(); alerts != nil {
		return *alerts
	}
	return nil
}

func (b *Broker) raiseAlerts(pins []Pin) {
	sortPins(pins)
	var alerts []Alert
	places := map[string]int{}
	for _, pin := range pins {
		if at, seen := places[pin.Group]; seen {
			alerts[at].Backlog = alerts[at].Add(pin.Backlog)
		} else {
			places[pin.Group], alerts = len(alerts), append(alerts, pin)
		}
	}
	volume := b.cluster.Space().TotalBytes
	alerts = slices.DeleteFunc(alerts, func(a Alert) bool { return a.OldBytes == 0 && (volume == 0 || a.Bytes < volume/alertShareOfVolume) })
	sortPins(alerts)
	s, logged := &b.surveyor, map[string]time.Time{}
	for _, a := range alerts[:min(len(alerts), maxLoggedAlerts)] {
		if logged[a.Group] = s.alerted[a.Group]; time.Since(logged[a.Group]) >= alertLogInterval {
			logged[a.Group] = time.Now()
			b.opts.Logger.Warn("a group keeps the disk from being freed; see `plaitmq disk`",
				"group", a.Group, "topic", a.Topic, "unread_messages", a.Messages, "unread_bytes", a.Bytes, "old_bytes", a.OldBytes)
		}
	}
	s.alerted = logged
	s.alerts.Store(&alerts)
}

var (
	alertsDesc = prometheus.NewDesc("plaitmq_groups_pinning",
		"Groups whose unread messages are past their retention, or take a tenth of the volume. Alert on any.", nil, nil)
	pinnedDesc = prometheus.NewDesc("plaitmq_group_pinned_bytes", "What such a group has not read, on this node.", []string{"group"}, nil)
)

type alertCollector struct{ b *Broker }

func (alertCollector) Describe(out chan<- *prometheus.Desc) {
	out <- alertsDesc
	out <- pinnedDesc
}

func (c alertCollector) Collect(out chan<- prometheus.Metric) {
	alerts := c.b.Alerts()
	out <- prometheus.MustNewConstMetric(alertsDesc, prometheus.GaugeValue, float64(len(alerts)))
	var pinned []metric.Series
	for _, a := range alerts {
		pinned = append(pinned, metric.Series{Labels: []string{a.Group}, Value: float64(a.Bytes)})
	}
	metric.Largest(out, pinnedDesc, 1, pinned, metric.Sum)
}
