package broker

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/plaitmq/plaitmq/internal/metric"
	"github.com/plaitmq/plaitmq/internal/shard"
)

type holdMetrics struct {
	lateness                                                  prometheus.Histogram
	checks, disputes, retries, deadLetters, redriven, repeats prometheus.Counter
}

func newHoldMetrics() holdMetrics {
	counter := func(name, help string) prometheus.Counter {
		return prometheus.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	return holdMetrics{
		lateness: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "plaitmq_timer_lateness_seconds", Help: "Time from when a timer or retry was due until it could be read.",
			Buckets: []float64{.002, .005, .01, .025, .05, .1, .25, 1, 10, 60},
		}),
		checks:      counter("plaitmq_half_checks_total", "Checks of half messages sent to producers."),
		disputes:    counter("plaitmq_half_disputes_total", "Verdicts ignored because the opposite one came first."),
		retries:     counter("plaitmq_retries_total", "Messages scheduled for another try."),
		deadLetters: counter("plaitmq_dead_letters_total", "Messages that a group gave up on."),
		redriven:    counter("plaitmq_redriven_total", "Dead letters given to their group again."),
		repeats:     counter("plaitmq_repeated_sends_total", "Sends whose id a deduplicating topic had seen before."),
	}
}

func (b *Broker) holdCollectors() []prometheus.Collector {
	m := &b.holdMetrics
	return []prometheus.Collector{m.lateness, m.checks, m.disputes, m.retries, m.deadLetters, m.redriven, m.repeats, pendingCollector{b}}
}

var (
	timersDesc = prometheus.NewDesc("plaitmq_timers_pending", "Timers and retries that wait, in the shards that this node leads.", nil, nil)
	halvesDesc = prometheus.NewDesc("plaitmq_half_undecided", "Half messages that are being checked, in those shards.", nil, nil)
	parkedDesc = prometheus.NewDesc("plaitmq_half_parked", "Half messages that outlasted their checks, in those shards. Alert on any.", nil, nil)
	deadDesc   = prometheus.NewDesc("plaitmq_dead_letters_pending", "Dead letters that are neither redriven nor dropped, in those shards.", nil, nil)

	groupDeadDesc = prometheus.NewDesc("plaitmq_group_dead_letters", "A group's dead letters that are neither redriven nor dropped, in the shards that this node leads.", []string{"group"}, nil)
)

type pendingCollector struct{ b *Broker }

func (c pendingCollector) Describe(out chan<- *prometheus.Desc) { prometheus.DescribeByCollect(c, out) }

// LedHolds counts the holds in the shards that this node leads, by state.
func (b *Broker) LedHolds() (sum shard.HoldCounts) {
	for _, in := range b.cluster.Shards() {
		if local := in.Local(); local != nil && in.Leadership().Here {
			for _, counts := range local.HoldCounts() {
				for state, count := range counts {
					sum[state] += count
				}
			}
		}
	}
	return sum
}

func (c pendingCollector) Collect(out chan<- prometheus.Metric) {
	sum := c.b.LedHolds()
	var dead int64
	var byGroup []metric.Series
	for group, count := range c.b.PendingDeadLetters() {
		dead, byGroup = dead+count, append(byGroup, metric.Series{Labels: []string{group}, Value: float64(count)})
	}
	metric.Largest(out, groupDeadDesc, 1, byGroup, metric.Sum)
	for desc, value := range map[*prometheus.Desc]int64{timersDesc: sum[Timed], halvesDesc: sum[Undecided], parkedDesc: sum[Parked], deadDesc: dead} {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value))
	}
}
