package suite

import (
	"context"
	"slices"

	"github.com/plaitmq/plaitmq/bench/load"
	"github.com/plaitmq/plaitmq/bench/peers"
	"github.com/plaitmq/plaitmq/bench/report"
)

// The systems' names.
const (
	plaitmq         = "plaitmq"
	plaitmqAsync    = "plaitmq-async"
	rocketMQSync    = "rocketmq-sync"
	rocketMQDefault = "rocketmq-default"
	rocketMQCold    = "rocketmq-cold"
	nats            = "nats"
	ceiling         = "ceiling"

	plaitmqCluster     = "plaitmq-cluster"
	rocketMQDLedger    = "rocketmq-dledger"
	rocketMQController = "rocketmq-controller"

	// RocketMQ keeps POP's leases in a revive topic by default, or else in RocksDB.
	popRevive      = "rocketmq-pop"
	popKV          = "rocketmq-pop-kv"
	localProxy     = "rocketmq-proxy-local"
	localProxyKV   = "rocketmq-proxy-local-kv"
	clusterProxy   = "rocketmq-proxy-cluster"
	clusterProxyKV = "rocketmq-proxy-cluster-kv"

	kafkaSync    = "kafka-sync"
	kafkaDefault = "kafka-default"
	kafkaCold    = "kafka-cold"
	kafkaCluster = "kafka-cluster"

	rabbitMQClassic = "rabbitmq-classic"
	rabbitMQQuorum  = "rabbitmq-quorum"
	rabbitMQCold    = "rabbitmq-cold"
	rabbitMQCluster = "rabbitmq-cluster"
)

// system is a peer in one mode, and the way to drive it.
type system struct {
	name, title string
	peer        peers.Peer
	newTopic    func(ctx context.Context, server *peers.Server, name string) (load.Topic, error) // for the RocketMQ workloads, unless replicated
	queueType   string                                                                           // for the AMQP workloads
	// resident systems have a JIT to keep warm. They start once and are paused between their turns.
	// The others start anew, on an empty directory, for each run.
	resident       bool
	compilesOnLoad bool                               // so that one run warms it
	writeOnly      bool                               // nothing can be read back
	cleanUp        func(*turn, context.Context) error // after each turn, if set

	description peers.Description
	server      *peers.Server // of a resident system, once started
}

// Without these, a stall makes RocketMQ refuse sends, which would end the benchmark.
var rocketMQPatience = []string{"brokerFastFailureEnable=false", "osPageCacheBusyTimeOutMills=10000"}

var popInRocksDB = []string{"popConsumerKVServiceInit=true", "popConsumerKVServiceEnable=true"}

var kafkaLoaded = []string{
	// Sockets' buffers grow as the kernel sees fit, as plaitmq's do. Kafka's default fixes them at 100 KiB.
	"socket.send.buffer.bytes=-1", "socket.receive.buffer.bytes=-1",
	// A pause between turns must not look like a failure.
	"broker.session.timeout.ms=3600000", "controller.quorum.fetch.timeout.ms=3600000", "replica.lag.time.max.ms=3600000",
	// A transaction that starts while the last one's markers are being written would wait 20 ms.
	"add.partitions.to.txn.retry.backoff.ms=2",
	// A deleted topic's files go within the turn.
	"log.segment.delete.delay.ms=100", "log.initial.task.delay.ms=100",
}

// A pause between turns must not look like a failure.
var rabbitMQPatience = []string{"net_ticktime=3600", "raft.adaptive_failure_detector.poll_interval=3600000"}

// kafkaSynced is flush.messages=1 for every topic.
const kafkaSynced = "log.flush.interval.messages=1"

func newSystems(o Options) []*system {
	ours := func(flags ...string) *peers.Plaitmq {
		if o.ProfileDir != "" {
			flags = append(flags, "--profiling")
		}
		return &peers.Plaitmq{Root: o.Root, Flags: append(flags, o.PlaitmqFlags...)}
	}
	loaded := func(settings ...string) peers.Peer {
		return &peers.RocketMQ{Loaded: true, Settings: slices.Concat(settings, rocketMQPatience, o.RocketMQSettings)}
	}
	replicated := func(controller bool) peers.Peer {
		return &peers.RocketMQReplicas{
			Controller: controller, Settings: slices.Concat([]string{"flushDiskType=SYNC_FLUSH"}, rocketMQPatience, o.RocketMQSettings),
		}
	}
	synced := []string{"flushDiskType=SYNC_FLUSH"}
	proxied := func(name, title string, cluster bool, settings []string) *system {
		peer := &peers.RocketMQProxy{Cluster: cluster, Settings: slices.Concat(synced, settings, rocketMQPatience, o.RocketMQSettings)}
		return &system{name: name, title: title, peer: peer, resident: true}
	}
	kafka := func(name, title string, peer peers.Kafka) *system {
		peer.Loaded, peer.Settings = true, slices.Concat(peer.Settings, kafkaLoaded, o.KafkaSettings)
		return &system{name: name, title: title, peer: &peer, resident: true, cleanUp: (*turn).deleteKafkaTopic}
	}
	rabbitMQ := func(name, title, queueType string, peer peers.RabbitMQ) *system {
		peer.Settings = append(peer.Settings, o.RabbitMQSettings...)
		return &system{name: name, title: title, peer: &peer, queueType: queueType, resident: true, compilesOnLoad: true, cleanUp: (*turn).deleteQueues}
	}
	return []*system{
		{name: plaitmq, title: "plaitmq", peer: ours(), newTopic: createRocketMQTopic, queueType: quorum},
		{name: rocketMQSync, title: "RocketMQ synced", peer: loaded("flushDiskType=SYNC_FLUSH"), newTopic: createRocketMQTopic, resident: true},
		{name: ceiling, title: "the ceiling", peer: peers.Ceiling{}, newTopic: findRocketMQTopic, writeOnly: true},
		{name: nats, title: "NATS JetStream, not synced", peer: &peers.JetStream{}, newTopic: createNATSStream},
		{name: rocketMQDefault, title: "RocketMQ default, not synced", peer: loaded(), newTopic: createRocketMQTopic, resident: true},
		{name: plaitmqAsync, title: "plaitmq, not synced", peer: ours("--flush=async"), newTopic: createRocketMQTopic},
		{name: rocketMQCold, title: "RocketMQ", peer: &peers.RocketMQ{}, newTopic: createRocketMQTopic},
		{name: plaitmqCluster, title: "plaitmq, three nodes", peer: &peers.PlaitmqCluster{Plaitmq: *ours()}, queueType: quorum},
		{name: rocketMQDLedger, title: "RocketMQ DLedger, SYNC_FLUSH", peer: replicated(false), resident: true},
		{name: rocketMQController, title: "RocketMQ controller mode, SYNC_FLUSH", peer: replicated(true), resident: true},
		{name: popRevive, title: "RocketMQ synced, revive topic", peer: loaded(synced...), resident: true},
		{name: popKV, title: "RocketMQ synced, RocksDB", peer: loaded(slices.Concat(synced, popInRocksDB)...), resident: true},
		proxied(localProxy, "RocketMQ synced, local proxy", false, nil),
		proxied(localProxyKV, "RocketMQ synced, local, RocksDB", false, popInRocksDB),
		proxied(clusterProxy, "RocketMQ synced, cluster proxy", true, nil),
		proxied(clusterProxyKV, "RocketMQ synced, cluster, RocksDB", true, popInRocksDB),
		kafka(kafkaSync, "Kafka synced", peers.Kafka{HeapMiB: 4096, Settings: []string{kafkaSynced}}),
		kafka(kafkaDefault, "Kafka default, not synced", peers.Kafka{HeapMiB: 4096}),
		kafka(kafkaCluster, "Kafka synced, three nodes", peers.Kafka{HeapMiB: 1536, Replicated: true, Settings: []string{kafkaSynced, "min.insync.replicas=2"}}),
		{name: kafkaCold, title: "Kafka", peer: &peers.Kafka{HeapMiB: 1024}}, // the heap that its start script gives it
		rabbitMQ(rabbitMQClassic, "RabbitMQ classic, not synced", classic, peers.RabbitMQ{}),
		rabbitMQ(rabbitMQQuorum, "RabbitMQ quorum, synced", quorum, peers.RabbitMQ{}),
		rabbitMQ(rabbitMQCluster, "RabbitMQ quorum, three nodes", quorum, peers.RabbitMQ{Replicated: true, Settings: rabbitMQPatience}),
		{name: rabbitMQCold, title: "RabbitMQ", peer: &peers.RabbitMQ{}, queueType: classic},
	}
}

// SystemNames lists what Options.Systems may hold.
func SystemNames() []string {
	var names []string
	for _, s := range newSystems(Options{}) {
		names = append(names, s.name)
	}
	return names
}

func (s *system) side(measurement string) *report.Side {
	return &report.Side{System: s.name, Version: s.description.Version, Settings: s.description.Settings, Measurement: measurement}
}

func (s *system) stop() error {
	if s.server == nil {
		return nil
	}
	server := s.server
	s.server = nil
	return server.Stop()
}

func createRocketMQTopic(ctx context.Context, server *peers.Server, name string) (load.Topic, error) {
	return load.CreateRocketMQTopic(ctx, server.Addresses[peers.NameServer], name, adminQueues, 1)
}

func findRocketMQTopic(ctx context.Context, server *peers.Server, name string) (load.Topic, error) {
	return load.FindRocketMQTopic(ctx, server.Addresses[peers.NameServer], name)
}

func createNATSStream(ctx context.Context, server *peers.Server, name string) (load.Topic, error) {
	return load.CreateNATSStream(ctx, server.Addresses[peers.NATS], name)
}
