package client_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/plaitmq/plaitmq/client"
	"github.com/plaitmq/plaitmq/embedded"
)

// BenchmarkConsume drains a backlog, with the broker in the same process. Give it a
// count, as in -benchtime 500000x. The time includes joining, and ends when all is acked or committed.
func BenchmarkConsume(b *testing.B) {
	for _, size := range []int{100, 1024} {
		for _, way := range []struct {
			name  string
			drain func(*consumeRig, int)
		}{
			{"shared", drainWith(client.Subscription{})},
			{"ordered", drainWith(client.Subscription{Ordered: true})},
			{"broadcast", drainWith(client.Subscription{Broadcast: true, From: client.FromFirst()})},
			{"franz-go", drainWithFranz},
		} {
			b.Run(fmt.Sprintf("%s/%dB", way.name, size), func(b *testing.B) {
				r := newConsumeRigWith(b, embedded.Options{Dir: b.TempDir()})
				r.fill(b.N, size)
				b.ReportAllocs()
				b.ResetTimer()
				way.drain(r, b.N)
				b.StopTimer()
				b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "msg/s")
			})
		}
	}
}

func (r *consumeRig) fill(count, size int) {
	noise := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	for i := range count {
		m := client.Message{Topic: "orders", Key: strconv.Itoa(i % 1000), Body: noise[rand.N(len(noise)-size):][:size]}
		r.SendAsync(r.t.Context(), m, func(_ client.Receipt, err error) {
			if err != nil {
				r.t.Error(err)
			}
		})
	}
	r.ok(r.Flush(r.t.Context()))
}

func drainWith(s client.Subscription) func(*consumeRig, int) {
	s.Topic, s.Group = "orders", "billing"
	return func(r *consumeRig, count int) {
		ctx, stop := context.WithCancel(r.t.Context())
		defer stop()
		var handled atomic.Int64
		r.ok(r.Consume(ctx, s, func(context.Context, *client.Delivery) error {
			if handled.Add(1) == int64(count) {
				stop()
			}
			return nil
		}))
	}
}

func drainWithFranz(r *consumeRig, count int) {
	c, err := kgo.NewClient(kgo.SeedBrokers(r.broker.KafkaAddress()), kgo.ConsumerGroup("billing"), kgo.ConsumeTopics("orders"))
	r.ok(err)
	r.t.Cleanup(c.Close)
	for count > 0 {
		fetches := c.PollFetches(r.t.Context())
		r.ok(fetches.Err())
		fetches.EachRecord(func(*kgo.Record) { count-- })
	}
	r.ok(c.CommitUncommittedOffsets(r.t.Context()))
}
