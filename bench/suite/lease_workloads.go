package suite

import (
	"context"
	"time"

	"github.com/plaitmq/plaitmq/bench/load"
	"github.com/plaitmq/plaitmq/bench/peers"
	"github.com/plaitmq/plaitmq/bench/report"
)

// The names of the measurements of leases and of gRPC.
const (
	popAndAck   = "pop"
	grpcSend    = "grpc-send"
	grpcReceive = "grpc-receive"
	slowQueue   = "one-queue"
	slowKeys    = "one-queue-keys"
)

var leaseWorkloads = []workload{
	{measurements: []string{popAndAck}, run: (*turn).popBacklog},
	{measurements: []string{grpcSend, grpcReceive}, run: (*turn).sendThenReceive},
	{measurements: []string{slowQueue}, run: func(t *turn, ctx context.Context) error { return t.shareOneQueue(ctx, slowQueue, 0) }},
	{measurements: []string{slowKeys}, run: func(t *turn, ctx context.Context) error { return t.shareOneQueue(ctx, slowKeys, 1000) }},
}

// fastConsumers take as many as RocketMQ gives at once.
var fastConsumers = load.Drain{Consumers: 16, Batch: 32}

func (t *turn) newLeasedTopic(ctx context.Context, queues int64, fifo bool) (load.GRPCTopic, error) {
	topic, err := load.CreateRocketMQTopic(ctx, t.server.Addresses[peers.NameServer], t.topicName, queues, 1)
	if err != nil {
		return load.GRPCTopic{}, err
	}
	return load.GRPCTopic{RocketMQTopic: topic, Address: t.server.Addresses[peers.GRPC]}, topic.CreateLeasingGroup(ctx, fifo)
}

// fill sends a backlog through remoting, unmeasured.
func fill(ctx context.Context, topic *load.RocketMQTopic, plan load.Plan) (int64, error) {
	sent, err := topic.Send(ctx, plan)
	if err != nil {
		return 0, err
	}
	return sent.Count, topic.Settle(ctx, sent.Count)
}

func (t *turn) measureDrain(ctx context.Context, measurement string, drain load.Drain, dial load.Dialer, count int64) error {
	return t.measure(ctx, measurement, func() (report.Sample, error) {
		elapsed, err := drain.Run(ctx, dial, &load.Ledger{Seed: t.seed}, count)
		return rateOf(count, elapsed), err
	})
}

func (t *turn) popBacklog(ctx context.Context) error {
	topic, err := t.newLeasedTopic(ctx, adminQueues, false)
	if err != nil {
		return err
	}
	plan := t.plan()
	if t.system.resident {
		plan.MinMessages = 1 // no run would fill one of its 1 GiB files
	}
	count, err := fill(ctx, topic.RocketMQTopic, plan)
	if err != nil {
		return err
	}
	return t.measureDrain(ctx, popAndAck, fastConsumers, topic.DialPOP, count)
}

func (t *turn) sendThenReceive(ctx context.Context) error {
	topic, err := t.newLeasedTopic(ctx, adminQueues, false)
	if err != nil {
		return err
	}
	count, err := t.measureSendTo(ctx, topic, grpcSend, t.byTimeIfResident(t.plan()))
	if err != nil {
		return err
	}
	return t.measureDrain(ctx, grpcReceive, fastConsumers, topic.DialConsumer, count)
}

// shareOneQueue has 64 consumers take 10 ms over each message, which allows 6,400 a second.
func (t *turn) shareOneQueue(ctx context.Context, measurement string, keys int64) error {
	topic, err := t.newLeasedTopic(ctx, 1, keys > 0)
	if err != nil {
		return err
	}
	const backlogPerSecond = 16_000 // of --duration
	count, err := fill(ctx, topic.RocketMQTopic, load.Plan{Seed: t.seed, Senders: senders, MinMessages: 1 + int64(backlogPerSecond*t.length.Seconds()), Keys: keys})
	if err != nil {
		return err
	}
	return t.measureDrain(ctx, measurement, load.Drain{Consumers: 64, Batch: 8, Work: 10 * time.Millisecond, Keys: keys}, topic.DialConsumer, count)
}
