package diagnose

import (
	"cmp"
	"context"
	"math"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/exchange"
	"github.com/plaitmq/plaitmq/internal/metric"
)

// lagCache keeps surveys to a small share of the time, however many scrape and however many groups there are.
type lagCache struct {
	mu         sync.Mutex
	survey     *broker.LagSurvey
	freshUntil time.Time
}

// A survey is reused for so many times as long as it took.
const surveyRest = 50

// queueName is an AMQP queue's.
type queueName struct{ VirtualHost, Name string }

// lags is the readers that are behind in the shards that a node leads.
type lags struct {
	groups map[string]broker.Lag
	queues map[queueName]broker.Lag
	parked map[queueName]broker.Lag
}

func (s *Service) surveyLags(ctx context.Context) lags {
	c := &s.lags
	c.mu.Lock()
	defer c.mu.Unlock()
	if began := time.Now(); began.After(c.freshUntil) {
		ctx, cancel := context.WithTimeout(ctx, askTimeout)
		defer cancel()
		var err error
		if c.survey, err = s.Broker.SurveyLags(ctx, c.survey); err != nil {
			s.Logger.Debug("some lag is not known", "error", err)
		}
		c.freshUntil = time.Now().Add(min(surveyRest*time.Since(began), time.Minute))
	}
	found := lags{groups: c.survey.Groups, queues: map[queueName]broker.Lag{}, parked: map[queueName]broker.Lag{}}
	for topic, lag := range c.survey.WorkQueues {
		if owner := s.Routing.OwnerOf(s.session.KnownTopic(topic)); owner == nil || owner.Queue == "" {
			continue
		} else if name := (queueName{owner.VirtualHost, owner.Queue}); exchange.IsParking(name.Name) {
			found.parked[name] = lag
		} else {
			found.queues[name] = lag
		}
	}
	return found
}

var (
	byGroup, byQueue = []string{"group"}, []string{"vhost", "queue"}

	groupMessagesDesc = prometheus.NewDesc("plaitmq_group_lag_messages", "Messages that a group has not finished, in the shards that this node leads.", byGroup, nil)
	groupSecondsDesc  = prometheus.NewDesc("plaitmq_group_lag_seconds", "Age of the oldest message that a group has not finished, in the shards that this node leads.", byGroup, nil)
	queueMessagesDesc = prometheus.NewDesc("plaitmq_queue_lag_messages", "Messages that are ready or unacknowledged in an AMQP queue that this node leads.", byQueue, nil)
	queueSecondsDesc  = prometheus.NewDesc("plaitmq_queue_lag_seconds", "Age of the oldest message in an AMQP queue that this node leads.", byQueue, nil)
	parkedDesc        = prometheus.NewDesc("plaitmq_queue_parked_messages", "Messages in a `.parked` queue that this node leads. They do not count as lag.", byQueue, nil)
)

// Describe implements prometheus.Collector.
func (*Service) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{groupMessagesDesc, groupSecondsDesc, queueMessagesDesc, queueSecondsDesc, parkedDesc} {
		out <- desc
	}
}

// Collect implements prometheus.Collector.
func (s *Service) Collect(out chan<- prometheus.Metric) {
	found, nowMs := s.surveyLags(context.Background()), s.Broker.Now().UnixMilli()
	ofGroup := func(name string) []string { return []string{name} }
	ofQueue := func(name queueName) []string { return []string{name.VirtualHost, name.Name} }
	messages := func(lag broker.Lag) float64 { return float64(lag.Messages) }
	seconds := func(lag broker.Lag) float64 { return float64(max(nowMs-cmp.Or(lag.OldestAtMs, nowMs), 0)) / 1000 }
	metric.Largest(out, groupMessagesDesc, len(byGroup), series(found.groups, ofGroup, messages), metric.Sum)
	metric.Largest(out, groupSecondsDesc, len(byGroup), series(found.groups, ofGroup, seconds), math.Max)
	metric.Largest(out, queueMessagesDesc, len(byQueue), series(found.queues, ofQueue, messages), metric.Sum)
	metric.Largest(out, queueSecondsDesc, len(byQueue), series(found.queues, ofQueue, seconds), math.Max)
	metric.Largest(out, parkedDesc, len(byQueue), series(found.parked, ofQueue, messages), metric.Sum)
}

func series[K comparable](lags map[K]broker.Lag, labels func(K) []string, value func(broker.Lag) float64) []metric.Series {
	all := make([]metric.Series, 0, len(lags))
	for name, lag := range lags {
		all = append(all, metric.Series{Labels: labels(name), Value: value(lag)})
	}
	return all
}
