package suite

import (
	"context"
	"slices"
	"time"

	"github.com/plaitmq/plaitmq/bench/load"
	"github.com/plaitmq/plaitmq/bench/peers"
	"github.com/plaitmq/plaitmq/bench/report"
	"github.com/plaitmq/plaitmq/bench/stock"
)

// The measurements' names.
const (
	start       = "start"
	send        = "send"
	pull        = "pull"
	oneSender   = "one-sender"
	together    = "together"
	endToEnd    = "end-to-end"
	javaSend    = "java-send"
	javaConsume = "java-consume"
	timers      = "timers"
	half        = "half"
	replicated  = "replicated"
)

const (
	senders = 64
	// What mqadmin gives a new topic, and the nearest number that three masters can share evenly.
	adminQueues, replicatedQueues = 8, 9
	// The bodies alone fill a segment, so every run seals at least one.
	segmentBytes    = 64 << 20
	segmentMessages = segmentBytes/load.BodyBytes + 1
	// How long a new consumer gets to open its long polls before timed sends begin.
	consumerHeadStart = 200 * time.Millisecond
)

// workload is what one run does. It makes one or more measurements.
type workload struct {
	measurements []string
	run          func(*turn, context.Context) error
	stockClient  *stock.Kind
	replicated   bool
}

// peakOf names, for each measurement at a fixed rate, the one that finds the peer's peak.
var peakOf = map[string]string{endToEnd: together, kafkaEndToEnd: kafkaTail, amqpEndToEnd: amqpTogether}

var workloads = slices.Concat(rocketMQWorkloads, leaseWorkloads, kafkaWorkloads, amqpWorkloads)

var rocketMQWorkloads = []workload{
	{measurements: []string{start}, run: (*turn).startAndIdle},
	{measurements: []string{send, pull}, run: (*turn).sendThenPull},
	{measurements: []string{oneSender}, run: (*turn).sendAlone},
	{measurements: []string{together}, run: (*turn).sendWhileConsuming},
	{measurements: []string{endToEnd}, run: (*turn).sendAtRate},
	{measurements: []string{javaSend, javaConsume}, run: (*turn).useStockClient, stockClient: stock.RocketMQ},
	{measurements: []string{timers}, run: (*turn).setAndFire},
	// Last for a lone RocketMQ, whose later scan of the half messages would fall into another row.
	{measurements: []string{half}, run: (*turn).sendAndCommit},
	{measurements: []string{replicated}, run: (*turn).sendToReplicas, replicated: true},
}

func (t *turn) plan() load.Plan {
	return load.Plan{Seed: t.seed, Senders: senders, Duration: t.length, MinMessages: segmentMessages}
}

// startAndIdle does what a new producer does: it asks for a route, and its first send creates the topic.
func (t *turn) startAndIdle(ctx context.Context) error {
	topic, err := findRocketMQTopic(ctx, t.server, t.topicName)
	if err != nil {
		return err
	}
	return t.measureStart(ctx, start, topic)
}

func (t *turn) measureStart(ctx context.Context, measurement string, topic load.Topic) error {
	sent, err := topic.Send(ctx, load.Plan{Seed: t.seed, Senders: 1, MinMessages: 1})
	if err != nil {
		return err
	}
	sample := report.Sample{Messages: sent.Count, StartMillis: micros(time.Since(t.launched)) / 1000}
	time.Sleep(t.Duration)
	usage, err := t.server.Usage()
	if err != nil {
		return err
	}
	t.record(measurement, sample, usage)
	return t.readBack(ctx, topic, sent.Count)
}

func (t *turn) sendThenPull(ctx context.Context) error {
	topic, sent, err := t.measureSend(ctx, send, t.plan())
	if err != nil || t.system.writeOnly {
		return err
	}
	return t.measure(ctx, pull, func() (report.Sample, error) {
		began := time.Now()
		err := t.readBack(ctx, topic, sent)
		return rateOf(sent, time.Since(began)), err
	})
}

// sendAlone is not held to a whole segment: sealing one would take long, and cannot move the median.
func (t *turn) sendAlone(ctx context.Context) error {
	topic, sent, err := t.measureSend(ctx, oneSender, load.Plan{Seed: t.seed, Senders: 1, Duration: t.Duration / 2, MinMessages: 1})
	if err != nil || t.system.writeOnly {
		return err
	}
	return t.readBack(ctx, topic, sent)
}

func (t *turn) measureSend(ctx context.Context, measurement string, plan load.Plan) (topic load.Topic, count int64, err error) {
	if topic, err = t.system.newTopic(ctx, t.server, t.topicName); err != nil {
		return nil, 0, err
	}
	count, err = t.measureSendTo(ctx, topic, measurement, plan)
	return topic, count, err
}

func (t *turn) measureSendTo(ctx context.Context, topic load.Topic, measurement string, plan load.Plan) (count int64, err error) {
	err = t.measure(ctx, measurement, func() (report.Sample, error) {
		sent, err := topic.Send(ctx, plan)
		if err != nil {
			return report.Sample{}, err
		}
		count = sent.Count
		sample := rateOf(sent.Count, sent.Elapsed)
		if !t.system.writeOnly {
			// Indexing that lags behind the acks counts as CPU, but not as time.
			err = topic.Settle(ctx, sent.Count)
		}
		if len(sent.Latencies) > 0 {
			sample.LatencyMicros = micros(report.Percentile(sent.Latencies, 50))
		}
		return sample, err
	})
	return count, err
}

// sendToReplicas fails unless all three replicas end up with every message.
func (t *turn) sendToReplicas(ctx context.Context) error {
	nameServer := t.server.Addresses[peers.NameServer]
	probe, err := load.CreateRocketMQTopic(ctx, nameServer, "probe", replicatedQueues, peers.Replicas)
	if err != nil {
		return err
	}
	if err := probe.Probe(ctx); err != nil {
		return err
	}
	topic, err := load.CreateRocketMQTopic(ctx, nameServer, t.topicName, replicatedQueues, peers.Replicas)
	if err != nil {
		return err
	}
	plan := t.plan()
	plan.MinMessages *= int64(topic.Masters()) // so that each of plaitmq's shards seals a segment
	if t.system.resident && t.round > 0 {
		// No run would fill one of RocketMQ's 1 GiB files. It gets time to get up to speed instead.
		plan.MinMessages, plan.Duration = 1, 2*plan.Duration
	}
	sent, err := t.measureSendTo(ctx, topic, replicated, plan)
	if err != nil {
		return err
	}
	if err := t.readBack(ctx, topic, sent); err != nil {
		return err
	}
	if err := topic.SettleReplicas(ctx, sent); err != nil {
		return err
	}
	return t.server.AwaitWhole(ctx)
}

func (t *turn) readBack(ctx context.Context, topic load.Topic, sent int64) error {
	return readBack(ctx, topic, t.plan(), sent)
}

func readBack(ctx context.Context, topic load.Topic, plan load.Plan, sent int64) error {
	return load.ReadBack(ctx, topic, &load.Ledger{Seed: plan.Seed, Shape: plan.Shape}, func(context.Context) (int64, error) { return sent, nil })
}

func (t *turn) sendWhileConsuming(ctx context.Context) error {
	return t.measureBothEnds(ctx, together, t.plan())
}

func (t *turn) sendAtRate(ctx context.Context) error {
	plan := t.plan()
	plan.Rate = t.offered
	return t.measureBothEnds(ctx, endToEnd, plan)
}

func (t *turn) measureBothEnds(ctx context.Context, measurement string, plan load.Plan) error {
	topic, err := t.system.newTopic(ctx, t.server, t.topicName)
	if err != nil {
		return err
	}
	return t.measureBothEndsOf(ctx, topic, measurement, plan)
}

// measureBothEndsOf times from the first send until the consumer has the last message.
func (t *turn) measureBothEndsOf(ctx context.Context, topic load.Topic, measurement string, plan load.Plan) error {
	return t.measure(ctx, measurement, func() (report.Sample, error) {
		plan.Start = time.Now().Add(consumerHeadStart)
		ledger := &load.Ledger{Seed: t.seed}
		var latencies []time.Duration
		if plan.Rate > 0 {
			ledger.Arrived = func(number int64) { latencies = append(latencies, time.Since(plan.Due(number))) }
		}
		var sent load.Sent
		err := load.ReadBack(ctx, topic, ledger, func(ctx context.Context) (_ int64, err error) {
			sent, err = topic.Send(ctx, plan)
			return sent.Count, err
		})
		sample := rateOf(sent.Count, time.Since(plan.Start))
		if len(latencies) > 0 {
			sample.OfferedPerSecond, sample.LatencyMicros = plan.Rate, micros(report.Percentile(latencies, 99))
		}
		return sample, err
	})
}

func (t *turn) useStockClient(ctx context.Context) error {
	topic, err := t.system.newTopic(ctx, t.server, t.topicName)
	if err != nil {
		return err
	}
	return t.measureStockClient(ctx, topic, t.server.Addresses[peers.NameServer], t.topicName, t.plan(), javaSend, javaConsume)
}

func (t *turn) measureStockClient(ctx context.Context, topic load.Topic, address, name string, plan load.Plan, sending, consuming string) error {
	var sent load.Sent
	err := t.measure(ctx, sending, func() (_ report.Sample, err error) {
		if sent, err = t.stock.Send(ctx, address, name, plan); err != nil {
			return report.Sample{}, err
		}
		return rateOf(sent.Count, sent.Elapsed), topic.Settle(ctx, sent.Count)
	})
	if err != nil {
		return err
	}
	return t.measure(ctx, consuming, func() (report.Sample, error) {
		elapsed, err := t.stock.Consume(ctx, address, name, t.seed, sent.Count)
		return rateOf(sent.Count, elapsed), err
	})
}

func rateOf(messages int64, elapsed time.Duration) report.Sample {
	return report.Sample{Messages: messages, PerSecond: float64(messages) / elapsed.Seconds()}
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
