package broker

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/metric"
)

const (
	methodRates = "Rates"
	// sampleInterval is also how often nodes divide the limits anew.
	sampleInterval = 500 * time.Millisecond
	// An idle meter is dropped, once any debt is paid.
	meterLife = 2 * maxDebt
)

// demand is what other nodes do under one limit.
type demand struct {
	nodes, slowed int
	unslowedRate  float64
}

// share is this node's part of a limit: what is left by the nodes that need less, divided among
// those that would take more. It is never below an equal part, so a node that needs more gets it.
func (d demand) share(limit float64) float64 {
	return max((limit-d.unslowedRate)/float64(d.slowed+1), limit/float64(d.nodes+1))
}

func (d *demand) add(rate float64, slowed bool) {
	if slowed {
		d.nodes, d.slowed = d.nodes+1, d.slowed+1
	} else if rate > 0 {
		d.nodes, d.unslowedRate = d.nodes+1, d.unslowedRate+rate
	}
}

func (ms *meters) all() []*meter {
	ms.mu.RLock()
	defer ms.mu.RUnlock()
	return slices.Collect(maps.Values(ms.byKey))
}

func (b *Broker) runMeters(ctx context.Context) {
	ticker := time.NewTicker(sampleInterval)
	defer ticker.Stop()
	for last := time.Now(); ; {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		now, all := time.Now(), b.meters.all()
		for _, m := range all {
			if m.sample(max(now.Sub(last), time.Millisecond), now) > meterLife {
				b.meters.mu.Lock()
				delete(b.meters.byKey, m.subject)
				b.meters.mu.Unlock()
				m.retired.Store(true)
			}
		}
		if last = now; b.HasLimits() && len(all) > 0 {
			b.divideLimits(ctx, all)
		}
	}
}

func (b *Broker) divideLimits(ctx context.Context, all []*meter) {
	ctx, cancel := context.WithTimeout(ctx, sampleInterval)
	defer cancel()
	elsewhere := map[Subject][catalog.Measures]demand{}
	for _, r := range b.ratesElsewhere(ctx, true) {
		demands := elsewhere[r.Subject]
		for _, d := range []Way{Sending, Reading} {
			flow := r.flow(d)
			demands[d.measures()[0]].add(flow.BytesPerSecond, flow.AtLimit)
			demands[d.measures()[1]].add(flow.MessagesPerSecond, flow.AtLimit)
		}
		elsewhere[r.Subject] = demands
	}
	for _, m := range all {
		m.mu.Lock()
		for measure, d := range elsewhere[m.subject] {
			m.buckets[measure].elsewhere = d
		}
		m.mu.Unlock()
	}
}

// ratesElsewhere leaves out a node that does not answer.
func (b *Broker) ratesElsewhere(ctx context.Context, onlyLimited bool) (all []Rate) {
	var mu sync.Mutex
	var calls sync.WaitGroup
	for _, node := range b.cluster.Peers() {
		calls.Go(func() {
			var rates []Rate
			if b.cluster.Call(ctx, node, methodRates, &onlyLimited, &rates) == nil {
				mu.Lock()
				defer mu.Unlock()
				all = append(all, rates...)
			}
		})
	}
	calls.Wait()
	return all
}

func (b *Broker) serveRates() {
	cluster.Handle(b.cluster, methodRates, func(_ context.Context, onlyLimited *bool) *[]Rate { return new(b.rates(*onlyLimited)) })
}

// rates leaves out those that are idle.
func (b *Broker) rates(onlyLimited bool) (rates []Rate) {
	now, limits := time.Now(), b.catalog.Limits()
	for _, m := range b.meters.all() {
		if r := m.rate(now); r != (Rate{Subject: m.subject}) && (!onlyLimited || limitOn(m.subject, limits) != catalog.Limit{}) {
			rates = append(rates, r)
		}
	}
	return rates
}

func busiestFirst(a, b Rate) int {
	return cmp.Or(cmp.Compare(b.Send.BytesPerSecond+b.Read.BytesPerSecond, a.Send.BytesPerSecond+a.Read.BytesPerSecond), a.Compare(b.Subject))
}

// ClientRates lists this node's active clients, the busiest first.
func (b *Broker) ClientRates() []Rate {
	rates := slices.DeleteFunc(b.rates(false), func(r Rate) bool { return r.Kind != catalog.ClientSubject })
	slices.SortFunc(rates, busiestFirst)
	return rates
}

// Rates lists the active clients and limited topics of every node that answers, the busiest first.
func (s *Session) Rates(ctx context.Context) []Rate {
	if s.May(auth.Read, auth.Cluster) != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	sums := map[Subject]Rate{}
	for _, r := range append(s.b.ratesElsewhere(ctx, false), s.b.rates(false)...) {
		sum := sums[r.Subject]
		sums[r.Subject] = Rate{r.Subject, sum.Send.plus(r.Send), sum.Read.plus(r.Read)}
	}
	return slices.SortedFunc(maps.Values(sums), busiestFirst)
}

func (f Flow) plus(other Flow) Flow {
	return Flow{f.BytesPerSecond + other.BytesPerSecond, f.MessagesPerSecond + other.MessagesPerSecond, f.Slowed || other.Slowed, f.AtLimit || other.AtLimit}
}

func (b *Broker) limitCollectors() []prometheus.Collector {
	return []prometheus.Collector{
		b.meters.waits,
		metric.Gauge("plaitmq_limit_slowed_clients", "Clients that a rate limit is slowing on this node.", func() int {
			return len(slices.DeleteFunc(b.ClientRates(), func(r Rate) bool { return !r.Send.Slowed && !r.Read.Slowed }))
		}),
	}
}
