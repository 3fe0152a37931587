// Package load is the generator: it sends random messages, reads them back and checks them.
// Each protocol implements Topic. It may import wire, and nothing of plaitmq.
package load

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
)

// Topic is a new, empty topic on a running broker.
type Topic interface {
	// Send sends the messages numbered from 0, and returns when all are acknowledged.
	Send(ctx context.Context, plan Plan) (Sent, error)
	// Settle waits until count messages can be read. Some brokers index after they acknowledge.
	Settle(ctx context.Context, count int64) error
	// Consume hands each body to check, from the start and one at a time, until either fails or ctx ends.
	Consume(ctx context.Context, check func(body []byte) error) error
}

// Plan says what to send. Sending goes on until both Duration and MinMessages are reached.
type Plan struct {
	Seed        uint64
	Shape       Shape
	Duration    time.Duration
	MinMessages int64
	MaxMessages int64     // if set, a Kafka producer stops here, however early
	Senders     int       // Kafka producers, or senders that each wait for their ack unless Rate is set
	Rate        float64   // messages a second, whatever the acks do
	Start       time.Time // when the first message is due, if not at once; Rate needs it
	First       int64     // the number of the first message, if not 0; not with Rate
	Batch       int64     // if set, so many messages go to a queue together; not with Rate

	// Only for RocketMQ's protocol:
	Half      bool                         // each is a half message, which its sender commits on the ack; not with Rate
	DeliverAt func(number int64) time.Time // if set, each is a timer; in whole milliseconds
	Keys      int64                        // if set, the messages belong to so many message groups in turn; not with Batch
	TimeEach  bool                         // with Rate, records each send's latency
}

func (p Plan) wantsMore(sent int64, elapsed time.Duration) bool {
	return sent < p.MinMessages || elapsed < p.Duration
}

// Total is how many messages a plan with a rate has.
func (p Plan) Total() int64 { return max(p.MinMessages, int64(p.Rate*p.Duration.Seconds())) }

// Due is when a message should be sent at a fixed rate.
func (p Plan) Due(number int64) time.Time {
	return p.Start.Add(time.Duration(float64(number) / p.Rate * float64(time.Second)))
}

// Sent is the outcome of a plan.
type Sent struct {
	Count     int64
	Bytes     int64     // that Send wrote to its sockets
	Began     time.Time // of Transact, whose producers take time to start
	Elapsed   time.Duration
	Latencies []time.Duration // of each send, if there was one sender or the plan has TimeEach
}

// ReadBack consumes topic into ledger while send runs, and goes on until it has read as many
// messages as send returns. It fails if one is missing, altered or repeated.
func ReadBack(ctx context.Context, topic Topic, ledger *Ledger, send func(context.Context) (int64, error)) error {
	return Follow(ctx, topic, ledger, func(ctx context.Context) error {
		sent, err := send(ctx)
		if err != nil {
			return err
		}
		return ledger.await(ctx, sent)
	})
}

// Follow consumes topic into ledger for as long as work runs.
func Follow(ctx context.Context, topic Topic, ledger *Ledger, work func(context.Context) error) error {
	group, ctx := errgroup.WithContext(ctx)
	consuming, stop := context.WithCancel(ctx)
	defer stop()
	group.Go(func() error {
		if err := topic.Consume(consuming, ledger.check); consuming.Err() == nil {
			return err
		}
		return nil
	})
	group.Go(func() error {
		defer stop()
		return work(ctx)
	})
	return group.Wait()
}
