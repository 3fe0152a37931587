// Package node wires a broker together from its settings, and starts and stops its
// parts in order. It may import the front ends and everything below them.
package node

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/plaitmq/plaitmq/internal/admin"
	"github.com/plaitmq/plaitmq/internal/amqp"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/config"
	"github.com/plaitmq/plaitmq/internal/disk"
	"github.com/plaitmq/plaitmq/internal/exchange"
	"github.com/plaitmq/plaitmq/internal/kafka"
	"github.com/plaitmq/plaitmq/internal/presence"
	"github.com/plaitmq/plaitmq/internal/rocketmq"
	"github.com/plaitmq/plaitmq/internal/rocketmq5"
	"github.com/plaitmq/plaitmq/internal/secure"
)

// leaveTimeout bounds the handing over of leadership at a planned stop.
const leaveTimeout = 3 * time.Second

// Options is what a node needs besides its settings.
type Options struct {
	Logger  *slog.Logger
	Version string
	// Listening is called once every port is bound, before the node waits for anything.
	Listening func([]Listener)
	// Rebind holds the listeners of an earlier run, whose addresses then take the place of the settings' ports.
	Rebind []Listener
	// Memory, unless nil, holds the data directory in place of the disk.
	Memory *disk.Memory
}

// Node is a running broker.
type Node struct {
	settings config.Settings
	logger   *slog.Logger
	metrics  *prometheus.Registry
	cluster  *cluster.Cluster
	ports    ports
	gate     *secure.Gate
	memory   *disk.Memory
	key      clusterKey

	adminPassword string // as it was given

	closers   []func() error // run last to first
	closeOnce sync.Once
	closeErr  error
}

// Start recovers the data directory, and returns once every port is served. That
// may wait for other nodes, until ctx ends.
func Start(ctx context.Context, settings config.Settings, options Options) (*Node, error) {
	if err := settings.Validate(); err != nil {
		return nil, err
	}
	n := &Node{settings: settings, logger: options.Logger, metrics: prometheus.NewRegistry(), memory: options.Memory}
	n.metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	n.closers = append(n.closers, n.ports.close)
	if err := n.start(ctx, options); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

func (n *Node) start(ctx context.Context, options Options) (err error) {
	if n.adminPassword, err = n.givenAdminPassword(); err != nil {
		return err
	}
	if n.key, err = chooseKey(n.keyFiles(), &n.settings); err != nil {
		return err
	}
	if err := n.ports.bind(ctx, &n.settings, options.Rebind); err != nil {
		return err
	}
	if err := n.securePorts(); err != nil {
		return err
	}
	options.Listening(n.ports.listeners)
	defer n.watchForKeyedPeers(ctx)()
	b, err := n.openBroker(ctx)
	if err != nil {
		return err
	}
	return n.serve(ctx, b, options.Version)
}

func (n *Node) openBroker(ctx context.Context) (*broker.Broker, error) {
	syncSeconds := prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: "plaitmq_log_sync_seconds", Help: "Time to write and sync one group commit.",
		Buckets: prometheus.ExponentialBuckets(50e-6, 3, 11),
	})
	fs := fileSystem()
	if n.memory != nil {
		fs = n.memory
	}
	began := time.Now()
	var err error
	n.cluster, err = cluster.Open(ctx, cluster.Options{
		FS: fs, Dir: n.settings.Data, Logger: n.logger, Async: n.settings.Flush == "async",
		Listener: n.ports.peer, Secure: n.ports.securePeer, Address: n.ports.peerAddress(n.settings.Advertise),
		Peers: n.settings.PeerAddresses(), Endpoints: n.ports.endpoints(&n.settings),
		ReserveBytes: n.settings.DiskReserveBytes, Ballast: n.memory == nil,
		CopyBytesPerSecond: n.settings.CopyRate, ScrubInterval: n.settings.ScrubInterval,
		RepackBytesPerSecond: n.settings.RepackRate, RepackAfter: n.settings.RepackAfter, ReplayCacheBytes: n.settings.ReplayCache,
		HistoryBytes: n.settings.TraceBytes, SegmentBytes: n.settings.SegmentBytes, SegmentAge: broker.SegmentAge(n.settings.Retention),
		Synced: func(took time.Duration) { syncSeconds.Observe(took.Seconds()) },
	})
	if err != nil {
		return nil, err
	}
	if err := n.saveKey(); err != nil {
		return nil, errors.Join(err, n.cluster.Close())
	}
	n.logger.Info("data directory opened", "path", n.settings.Data, "flush", n.settings.Flush, "took", time.Since(began).Round(time.Millisecond))
	b := broker.New(n.cluster, broker.Options{
		Logger: n.logger, MaxMessageBytes: int(n.settings.MaxMessageBytes), AutoCreateTopics: n.settings.AutoCreateTopics,
		Retention: n.settings.Retention, YoungTopicAge: n.settings.YoungTopicAge, CompactionBytesPerSecond: n.settings.CompactionRate,
		Key: n.key.Key, RequireLogin: n.settings.RequiresLogin(),
		Checks: broker.Checks{
			After: n.settings.TxnCheckAfter, Interval: n.settings.TxnCheckInterval, Max: n.settings.TxnMaxChecks, RollbackAge: n.settings.TxnRollbackAge,
		},
	})
	n.closers = append(n.closers, n.cluster.Close, func() error { b.Close(); return nil })
	n.metrics.MustRegister(append(b.Collectors(), syncSeconds)...)
	n.metrics.MustRegister(n.cluster.Collectors()...)
	n.metrics.MustRegister(b.BackupCollectors()...)
	return b, nil
}

func (n *Node) serve(ctx context.Context, b *broker.Broker, version string) error {
	present := presence.New()
	stop := present.Share(n.cluster)
	stopSharing := func() error { stop(); return nil }
	n.closers = append(n.closers, stopSharing)
	routing := exchange.New(b, n.logger)
	n.closers = append(n.closers, func() error { routing.Close(); return nil })
	n.metrics.MustRegister(routing.Collectors()...)
	api, err := admin.Start(admin.Options{
		Broker: b, Presence: present, Routing: routing, Logger: n.logger, Metrics: n.metrics, Listener: n.ports.http,
		Hosts: n.hosts(), Profiling: n.settings.Profiling, Version: version, Diagnosis: n.newDiagnosis(b, present, routing, version),
	})
	if err != nil {
		return err
	}
	n.closers = append(n.closers, api.Close)
	if err := n.cluster.AwaitReady(ctx); err != nil {
		return err
	} else if err := n.ensureAdmin(ctx, b, n.adminPassword); err != nil {
		return err
	}
	n.warnOfOtherKeys(b)
	remoting, err := rocketmq.Start(rocketmq.Options{
		Broker: b, Presence: present, Logger: n.logger, Metrics: n.metrics,
		NameServer: n.ports.nameServer, Lanes: n.ports.lanes, Advertise: n.settings.Advertise, Version: version,
		AsyncFlush: n.settings.Flush == "async",
	})
	if err != nil {
		return err
	}
	n.closers = append(n.closers, remoting.Close)
	calls, err := rocketmq5.Start(rocketmq5.Options{
		Broker: b, Presence: present, Logger: n.logger, Metrics: n.metrics,
		Listener: n.ports.grpc, Advertise: n.settings.Advertise,
	})
	if err != nil {
		return err
	}
	n.closers = append(n.closers, calls.Close)
	streams, err := kafka.Start(kafka.Options{
		Broker: b, Presence: present, Logger: n.logger, Metrics: n.metrics,
		Listener: n.ports.kafka, Advertise: n.settings.KafkaAdvertised(), DefaultPartitions: n.settings.KafkaPartitions,
	})
	if err != nil {
		return err
	}
	n.closers = append(n.closers, streams.Close)
	queues, err := amqp.Start(amqp.Options{
		Broker: b, Exchanges: routing, Logger: n.logger, Metrics: n.metrics,
		Listener: n.ports.amqp, AckTimeout: n.settings.AMQPAckTimeout, AnyLogin: n.settings.Insecure, Version: version,
	})
	if err != nil {
		return err
	}
	// Sharing ends before the connections do, so that other nodes keep their members' places.
	n.closers = append(n.closers, queues.Close, stopSharing, n.leave)
	return nil
}

// leave runs while the front ends still serve, so that their calls in flight follow the new leaders.
func (n *Node) leave() error {
	ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
	defer cancel()
	n.cluster.Leave(ctx)
	return nil
}

// Failed yields the reason if the store stops by itself. The node must then be closed.
func (n *Node) Failed() <-chan error { return n.cluster.Failed() }

// Close hands leadership over, answers what is in flight, syncs the log and gives up
// the data directory. It is safe to repeat.
func (n *Node) Close() error {
	n.closeOnce.Do(func() {
		for _, closer := range slices.Backward(n.closers) {
			n.closeErr = errors.Join(n.closeErr, closer())
		}
	})
	return n.closeErr
}
