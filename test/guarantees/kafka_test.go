package guarantees

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/plaitmq/plaitmq/test/plaittest"
)

type kafka struct{}

func kafkaOptions(a *app, options ...kgo.Opt) []kgo.Opt {
	return append(options, kgo.SeedBrokers(a.Kafka), kgo.AllowAutoTopicCreation(), kgo.ProducerLinger(0), kgo.MetadataMinAge(10*time.Millisecond))
}

// kafkaMember is a static one, so a successor takes its place without waiting for a timeout.
func kafkaMember() []kgo.Opt {
	return []kgo.Opt{kgo.ConsumerGroup(group), kgo.InstanceID("only"), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit()}
}

func dialKafka(a *app, options ...kgo.Opt) *kgo.Client {
	c, err := kgo.NewClient(kafkaOptions(a, options...)...)
	check(a.t, err)
	a.t.Cleanup(c.Close)
	return c
}

func pollOne(a *app, c *kgo.Client) *kgo.Record {
	ctx, cancel := context.WithTimeout(a.t.Context(), plaittest.Patience)
	defer cancel()
	for {
		fetches := c.PollRecords(ctx, 1)
		if check(a.t, fetches.Err()); !fetches.Empty() {
			return fetches.Records()[0]
		}
	}
}

func (k kafka) send(a *app, messages ...message) {
	if a.ordered() {
		k.produce(a, dialKafka(a), messages...)
	} else {
		k.produce(a, dialKafka(a, kgo.RecordPartitioner(kgo.RoundRobinPartitioner())), messages...)
	}
}

func (kafka) produce(a *app, c *kgo.Client, messages ...message) {
	defer c.Close()
	for _, m := range messages {
		r := &kgo.Record{Topic: topic, Value: []byte(m.body)}
		if m.key != "" {
			r.Key = []byte(m.key)
		}
		if m.delay > 0 {
			r.Headers = []kgo.RecordHeader{{Key: "plait-delay", Value: []byte(m.delay.String())}}
		}
		check(a.t, c.ProduceSync(a.t.Context(), r).FirstErr())
	}
}

func (k kafka) sendLosingTheReply(a *app, m message) {
	var lost atomic.Bool
	options := []kgo.Opt{
		kgo.RetryBackoffFn(func(int) time.Duration { return time.Millisecond }),
		kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			return &lossyConn{Conn: conn, lost: &lost}, err
		}),
	}
	if !a.StoredOnce {
		options = append(options, kgo.DisableIdempotentWrite())
	}
	k.produce(a, dialKafka(a, options...), m)
	equal(a.t, "a reply was lost", lost.Load(), true)
}

// lossyConn breaks as the first reply to a Produce arrives.
type lossyConn struct {
	net.Conn
	produced atomic.Bool
	lost     *atomic.Bool
}

func (c *lossyConn) Write(request []byte) (int, error) {
	const produceKey = 0
	c.produced.Store(binary.BigEndian.Uint16(request[4:]) == produceKey)
	return c.Conn.Write(request)
}

func (c *lossyConn) Read(reply []byte) (int, error) {
	n, err := c.Conn.Read(reply)
	if c.produced.Load() && !c.lost.Swap(true) {
		return 0, io.ErrUnexpectedEOF
	}
	return n, err
}

// consume handles partitions side by side, and the records of each in turn.
func (kafka) consume(ctx context.Context, a *app, h handler) error {
	c, err := kgo.NewClient(kafkaOptions(a, kafkaMember()...)...)
	if err != nil {
		return err
	}
	defer c.Close()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	handle := func(r *kgo.Record) error {
		if a.AtMostOnce {
			if err := c.CommitRecords(ctx, r); err != nil {
				return err
			}
		}
		for a.deliver(fmt.Sprint(r.Topic, "/", r.Partition, "/", r.Offset), string(r.Value), h) != nil {
			if ctx.Err() != nil {
				return ctx.Err()
			}
		}
		return c.CommitRecords(ctx, r)
	}
	var handling sync.WaitGroup
	defer handling.Wait()
	last := map[int32]chan struct{}{}
	for ctx.Err() == nil {
		for r := range c.PollFetches(ctx).RecordsAll() {
			before, done := last[r.Partition], make(chan struct{})
			last[r.Partition] = done
			handling.Go(func() {
				defer close(done)
				if before != nil {
					<-before
				}
				if err := handle(r); err != nil {
					fail(err)
				}
			})
		}
	}
	return context.Cause(ctx)
}
