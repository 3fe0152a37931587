package suite

import "github.com/plaitmq/plaitmq/bench/report"

// comparison defines a row: one figure of one measurement, on two systems.
type comparison struct {
	id, title    string
	measurement  string
	metric       report.Metric
	ours, theirs string   // systems
	otherModes   []string // systems that take the place of theirs if they do better
	limit        float64  // stands in for theirs, in the metric's unit
	target       float64
	or           string // a row whose target will do instead

	// For a row of plaitmq against itself: another measurement of the same workload.
	theirMeasurement, theirTitle string
}

var comparisons = []comparison{
	{id: "send", title: "Send, 64 senders", measurement: send, metric: report.Rate, ours: plaitmq, theirs: rocketMQSync, target: 2},
	{id: "send-cpu", title: "Send, 64 senders: broker CPU", measurement: send, metric: report.BrokerCPU, ours: plaitmq, theirs: rocketMQSync, target: 3},
	{id: "send-ceiling", title: "Send, 64 senders", measurement: send, metric: report.Rate, ours: plaitmq, theirs: ceiling, target: 0.6},
	{id: "send-unsynced-peer", title: "Send, 64 senders, ours synced", measurement: send, metric: report.Rate, ours: plaitmq, theirs: rocketMQDefault, target: 1},
	{id: "send-async", title: "Send, 64 senders, --flush async", measurement: send, metric: report.Rate, ours: plaitmqAsync, theirs: rocketMQDefault, target: 2},
	{id: "send-nats", title: "Send, 64 senders, ours synced", measurement: send, metric: report.Rate, ours: plaitmq, theirs: nats, target: 1},
	{id: "one-sender", title: "Send, one sender: p50", measurement: oneSender, metric: report.Latency, ours: plaitmq, theirs: rocketMQSync, target: 1.5, or: "one-sender-ceiling"},
	{id: "one-sender-ceiling", title: "Send, one sender: p50", measurement: oneSender, metric: report.Latency, ours: plaitmq, theirs: ceiling, target: 1 / 1.2, or: "one-sender"},
	{id: "pull", title: "Pull a backlog", measurement: pull, metric: report.Rate, ours: plaitmq, theirs: rocketMQSync, target: 2},
	{id: "together", title: "Send and consume together", measurement: together, metric: report.Rate, ours: plaitmq, theirs: rocketMQSync, target: 2},
	{id: "end-to-end", title: "End to end at half the peer's peak: p99", measurement: endToEnd, metric: report.Latency, ours: plaitmq, theirs: rocketMQSync, target: 2},
	{id: "half", title: "Half messages sent and committed", measurement: half, metric: report.Rate, ours: plaitmq, theirs: rocketMQSync, target: 2},
	{id: "timers", title: "Timers set and fired", measurement: timers, metric: report.Rate, ours: plaitmq, theirs: rocketMQSync, target: 2},

	// The stock client takes most of a small machine's CPU, so its rows are judged on the broker's.
	{id: "java-send", title: "Java client, 64 sending threads", measurement: javaSend, metric: report.Rate, ours: plaitmq, theirs: rocketMQSync},
	{id: "java-send-cpu", title: "Java client, 64 sending threads: broker CPU", measurement: javaSend, metric: report.BrokerCPU, ours: plaitmq, theirs: rocketMQSync, target: 3},
	{id: "java-consume", title: "Java push consumer, backlog", measurement: javaConsume, metric: report.Rate, ours: plaitmq, theirs: rocketMQSync},
	{id: "java-consume-cpu", title: "Java push consumer, backlog: broker CPU", measurement: javaConsume, metric: report.BrokerCPU, ours: plaitmq, theirs: rocketMQSync, target: 2},

	{
		id: "replicated", title: "Three replicas: send, 64 senders", measurement: replicated, metric: report.Rate,
		ours: plaitmqCluster, theirs: rocketMQController, otherModes: []string{rocketMQDLedger}, target: 2,
	},

	{id: "lease-pop", title: "POP and ack", measurement: popAndAck, metric: report.Rate, ours: plaitmq, theirs: popRevive, otherModes: []string{popKV}, target: 2},
	againstBestProxy("lease-grpc-send", "gRPC send, 64 senders", grpcSend),
	againstBestProxy("lease-grpc-receive", "gRPC receive and ack", grpcReceive),
	{id: "lease-one-queue", title: "One queue, 64 consumers of 10 ms", measurement: slowQueue, metric: report.Rate, ours: plaitmq, limit: 5000, target: 1},
	{id: "lease-one-queue-keys", title: "One queue, 64 consumers of 10 ms, 1,000 keys", measurement: slowKeys, metric: report.Rate, ours: plaitmq, limit: 5000, target: 1},

	{id: "start", title: "Start to first ack", measurement: start, metric: report.StartTime, ours: plaitmq, theirs: rocketMQCold, target: 10},
	{id: "idle-memory", title: "Idle memory", measurement: start, metric: report.RSS, ours: plaitmq, theirs: rocketMQCold, target: 4},
	{id: "idle-limit", title: "Idle memory", measurement: start, metric: report.RSS, ours: plaitmq, limit: 60, target: 1},
	{id: "load-limit", title: "Peak memory, 64 senders and read-back", measurement: pull, metric: report.PeakRSS, ours: plaitmq, limit: 300, target: 1},

	{id: "kafka-produce-1k", title: "Kafka produce, 1 KiB", measurement: kafkaProduce, metric: report.Rate, ours: plaitmq, theirs: kafkaSync, target: 2},
	{id: "kafka-produce-100", title: "Kafka produce, 100 B", measurement: kafkaSmall, metric: report.Rate, ours: plaitmq, theirs: kafkaSync, target: 2},
	{id: "kafka-produce-1k-unsynced-peer", title: "Kafka produce, 1 KiB, ours synced", measurement: kafkaProduce, metric: report.Rate, ours: plaitmq, theirs: kafkaDefault, target: 1},
	{id: "kafka-produce-100-unsynced-peer", title: "Kafka produce, 100 B, ours synced", measurement: kafkaSmall, metric: report.Rate, ours: plaitmq, theirs: kafkaDefault, target: 1},
	{id: "kafka-partitions", title: "Kafka produce, 1,000 partitions, ours synced", measurement: kafkaWide, metric: report.Rate, ours: plaitmq, theirs: kafkaDefault, target: 2},
	{id: "kafka-compressed", title: "Kafka produce, text in LZ4", measurement: kafkaCompressed, metric: report.Rate, ours: plaitmq, theirs: kafkaSync, target: 2},
	{id: "kafka-transactions", title: "Kafka transactions", measurement: kafkaTransactions, metric: report.TransactionRate, ours: plaitmq, theirs: kafkaSync, target: 2},
	{id: "kafka-tail", title: "Kafka consume at the tail, ours synced", measurement: kafkaTail, metric: report.Rate, ours: plaitmq, theirs: kafkaDefault, target: 1},
	{id: "kafka-cached", title: "Kafka consume, cached backlog", measurement: kafkaCached, metric: report.Rate, ours: plaitmq, theirs: kafkaDefault, target: 1},
	{id: "kafka-backlog", title: "Kafka consume, cold backlog", measurement: kafkaBacklog, metric: report.Rate, ours: plaitmq, theirs: kafkaDefault, target: 1},
	{id: "kafka-end-to-end", title: "Kafka end to end at half the peer's peak: p99", measurement: kafkaEndToEnd, metric: report.Latency, ours: plaitmq, theirs: kafkaSync, target: 2},
	{id: "kafka-java-produce", title: "Kafka Java producer", measurement: kafkaJavaProduce, metric: report.Rate, ours: plaitmq, theirs: kafkaSync},
	{id: "kafka-java-produce-cpu", title: "Kafka Java producer: broker CPU", measurement: kafkaJavaProduce, metric: report.BrokerCPU, ours: plaitmq, theirs: kafkaSync, target: 2},
	{id: "kafka-java-consume", title: "Kafka Java consumer, backlog", measurement: kafkaJavaConsume, metric: report.Rate, ours: plaitmq, theirs: kafkaSync},
	{id: "kafka-replicated", title: "Three replicas: Kafka produce", measurement: kafkaReplicated, metric: report.Rate, ours: plaitmqCluster, theirs: kafkaCluster, target: 2},
	{id: "kafka-start", title: "Start to first Kafka ack", measurement: kafkaStart, metric: report.StartTime, ours: plaitmq, theirs: kafkaCold, target: 10},
	{id: "kafka-idle-memory", title: "Idle memory", measurement: kafkaStart, metric: report.RSS, ours: plaitmq, theirs: kafkaCold, target: 4},

	// The reader is the same on both sides, so that only the conversion differs.
	{
		id: "kafka-to-rocketmq", title: "RocketMQ pull of what Kafka clients wrote", measurement: pullOfKafka, metric: report.Rate, ours: plaitmq,
		theirs: plaitmq, theirMeasurement: pullOfRocketMQ, theirTitle: "plaitmq, RocketMQ-written", target: 0.5,
	},
	{
		id: "kafka-from-rocketmq", title: "Kafka fetch of what RocketMQ clients wrote", measurement: fetchOfRocketMQ, metric: report.Rate, ours: plaitmq,
		theirs: plaitmq, theirMeasurement: fetchOfKafka, theirTitle: "plaitmq, Kafka-written", target: 0.5,
	},

	againstBetterQueue(amqpPublish, "AMQP publish with confirms, 64 publishers", amqpPublish, report.Rate, 4),
	againstBetterQueue("amqp-publish-cpu", "AMQP publish with confirms: broker CPU", amqpPublish, report.BrokerCPU, 0),
	{id: "amqp-publish-synced", title: "AMQP publish with confirms, both synced", measurement: amqpPublish, metric: report.Rate, ours: plaitmq, theirs: rabbitMQQuorum},
	againstBetterQueue(amqpConsume, "AMQP consume with acks", amqpConsume, report.Rate, 2),
	againstBetterQueue(amqpFanOut, "AMQP fan-out to 10 queues", amqpFanOut, report.Rate, 2),
	{id: amqpRequest, title: "AMQP request and reply, exclusive queue", measurement: amqpRequest, metric: report.Rate, ours: plaitmq, theirs: rabbitMQClassic, target: 2},
	{id: amqpRequestShared, title: "AMQP request and reply, durable queue", measurement: amqpRequestShared, metric: report.Rate, ours: plaitmq, theirs: rabbitMQClassic},
	againstBetterQueue(amqpEndToEnd, "AMQP end to end at half the peer's peak: p99", amqpEndToEnd, report.Latency, 2),
	againstBetterQueue(amqpJavaPublish, "AMQP Java client, 64 publishing threads", amqpJavaPublish, report.Rate, 0),
	againstBetterQueue("amqp-java-publish-cpu", "AMQP Java client, publishing: broker CPU", amqpJavaPublish, report.BrokerCPU, 2),
	againstBetterQueue(amqpJavaConsume, "AMQP Java consumer, backlog", amqpJavaConsume, report.Rate, 0),
	{id: amqpReplicated, title: "Three replicas: AMQP publish", measurement: amqpReplicated, metric: report.Rate, ours: plaitmqCluster, theirs: rabbitMQCluster, target: 2},
	{id: amqpStart, title: "Start to first AMQP confirm", measurement: amqpStart, metric: report.StartTime, ours: plaitmq, theirs: rabbitMQCold, target: 10},
	{id: "amqp-idle-memory", title: "Idle memory", measurement: amqpStart, metric: report.RSS, ours: plaitmq, theirs: rabbitMQCold, target: 4},
}

// againstBetterQueue is a row against whichever of RabbitMQ's queue types does better in it.
func againstBetterQueue(id, title, measurement string, metric report.Metric, target float64) comparison {
	return comparison{
		id: id, title: title, measurement: measurement, metric: metric, ours: plaitmq, theirs: rabbitMQClassic, otherModes: []string{rabbitMQQuorum}, target: target,
	}
}

// againstBestProxy is a row against whichever mode of RocketMQ's proxy, and store for leases, does best in it.
func againstBestProxy(id, title, measurement string) comparison {
	return comparison{
		id: id, title: title, measurement: measurement, metric: report.Rate, ours: plaitmq, target: 2,
		theirs: localProxy, otherModes: []string{localProxyKV, clusterProxy, clusterProxyKV},
	}
}

func (c comparison) modes() []string { return append([]string{c.theirs}, c.otherModes...) }

// RowIDs lists what Options.Rows may hold.
func RowIDs() []string {
	var ids []string
	for _, row := range comparisons {
		ids = append(ids, row.id)
	}
	return ids
}
