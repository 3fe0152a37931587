package broker

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/plaitmq/plaitmq/internal/auth"
)

const (
	methodHistory = "History"
	// HistoryStep is the time that one Throughput covers.
	HistoryStep  = 2 * time.Second
	historySteps = int(10 * time.Minute / HistoryStep)
)

// Throughput is what was stored and read, per second.
type Throughput struct{ MessagesIn, MessagesOut, BytesIn, BytesOut float64 }

func (t Throughput) plus(other Throughput, factor float64) Throughput {
	return Throughput{
		t.MessagesIn + factor*other.MessagesIn, t.MessagesOut + factor*other.MessagesOut,
		t.BytesIn + factor*other.BytesIn, t.BytesOut + factor*other.BytesOut,
	}
}

// history is this node's recent traffic, so that a chart is not empty when someone opens it.
type history struct {
	mu    sync.Mutex
	steps []Throughput // oldest first; the oldest is dropped
}

func (b *Broker) runHistory(ctx context.Context) {
	ticker := time.NewTicker(HistoryStep)
	defer ticker.Stop()
	var counted Throughput
	for last := time.Now(); ; {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		now := time.Now()
		counts := Throughput{float64(b.messagesIn.Load()), float64(b.messagesOut.Load()), float64(b.bytesIn.Load()), float64(b.bytesOut.Load())}
		step := Throughput{}.plus(counts.plus(counted, -1), 1/max(now.Sub(last), HistoryStep/2).Seconds())
		counted, last = counts, now
		h := &b.history
		h.mu.Lock()
		h.steps = append(h.steps[max(len(h.steps)+1-historySteps, 0):], step)
		h.mu.Unlock()
	}
}

func (b *Broker) serveHistory(context.Context, *struct{}) *[]Throughput {
	b.history.mu.Lock()
	defer b.history.mu.Unlock()
	return new(slices.Clone(b.history.steps))
}

// History sums the recent traffic of every node that answers, oldest first.
func (s *Session) History(ctx context.Context) []Throughput {
	if s.May(auth.Read, auth.Cluster) != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, HistoryStep)
	defer cancel()
	peers := s.b.cluster.Peers()
	parts := make([][]Throughput, len(peers))
	var calls sync.WaitGroup
	for i, node := range peers {
		calls.Go(func() {
			var part []Throughput
			if s.b.cluster.Call(ctx, node, methodHistory, struct{}{}, &part) == nil {
				parts[i] = part
			}
		})
	}
	calls.Wait()
	return sumHistories(append(parts, *s.b.serveHistory(ctx, nil)))
}

// sumHistories lines them up at their newest steps, so the nodes' clocks do not matter.
func sumHistories(parts [][]Throughput) (sum []Throughput) {
	for _, part := range parts {
		if len(part) > len(sum) {
			sum, part = part, sum
		}
		overlap := sum[len(sum)-len(part):]
		for i, step := range part {
			overlap[i] = overlap[i].plus(step, 1)
		}
	}
	return sum
}
