// Package broker is what every front end calls. It holds the rules that do not
// depend on a protocol: names, limits, permissions, where a group starts, holds,
// retries and retention. It may import cluster and everything below it.
package broker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/disk"
	"github.com/plaitmq/plaitmq/internal/group"
	"github.com/plaitmq/plaitmq/internal/replica"
	"github.com/plaitmq/plaitmq/internal/secret"
	"github.com/plaitmq/plaitmq/internal/shard"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
	"github.com/plaitmq/plaitmq/internal/txn"
)

// The classes of error. Front ends map them to their protocol's codes.
var (
	ErrNoTopic   = errors.New("no such topic")
	ErrNoQueue   = errors.New("no such queue")
	ErrNoGroup   = errors.New("no such group")
	ErrNoMessage = errors.New("no such message")
	ErrExists    = catalog.ErrExists
	ErrInvalid   = errors.New("invalid")
	ErrTooLarge  = errors.New("too large")
	ErrDenied    = errors.New("not allowed")
	// These refuse a record that its producer has numbered.
	ErrOutOfSequence = errors.New("the producer's sequence is neither the next one nor a recent repeat")
	ErrStaleEpoch    = errors.New("the producer has since used a higher epoch")
	// ErrUnavailable means that the call was refused and is safe to repeat.
	ErrUnavailable = replica.ErrUnavailable
	// ErrOutcomeUnknown means that the call may have taken effect.
	ErrOutcomeUnknown = replica.ErrOutcomeUnknown
	ErrDamaged        = disk.ErrDamaged
	ErrNoNode         = cluster.ErrNoNode
	// ErrRefused means that a change to the cluster or to a group would not be safe.
	ErrRefused = cluster.ErrRefused
)

// Options are the broker's rules.
type Options struct {
	Logger           *slog.Logger
	MaxMessageBytes  int
	AutoCreateTopics bool
	// Retention is how long messages that every group has read are kept.
	Retention time.Duration
	// YoungTopicAge is how long "from last" still reads a queue from its start.
	YoungTopicAge time.Duration
	Checks        Checks
	// CompactionBytesPerSecond limits what the cleaner reads. 0 is no limit.
	CompactionBytesPerSecond int64
	// Key is the cluster key. It is zero, and so no secret, in a cluster that needs no login and was given none.
	Key secret.Key
	// RequireLogin denies all that no grant allows.
	RequireLogin bool
}

// Broker serves front ends from a cluster.
type Broker struct {
	opts    Options
	cluster *cluster.Cluster
	catalog *catalog.Catalog
	commits commitBuffer

	coordinator  *group.Coordinator
	transactions *txn.Coordinator

	keptBatches keptBatches
	cleaner     *cleaner

	seekListeners listeners[SeekListener]

	retentionClock steadyClock
	rulebook       rulebookCache
	losses         lossLog
	surveyor       surveyor

	timerClock   steadyClock
	couriers     listeners[Courier]
	verdictSlots chan struct{} // when full, Decide waits
	holdMetrics  holdMetrics

	backups backupCounts
	lending lending
	access  access

	messagesIn, bytesIn, messagesOut, bytesOut atomic.Uint64
	expiredMessages, deletedUnread             atomic.Uint64

	meters          meters
	history         history
	deliveries      deliveries
	tracer          tracer
	latencies       latencies
	bytesOnTheirWay atomic.Int64 // to shards
	refusedForSpace atomic.Uint64

	stop    context.CancelFunc
	workers sync.WaitGroup
}

// New starts a broker's background work. The cluster must outlive it.
func New(c *cluster.Cluster, opts Options) *Broker {
	b := &Broker{
		opts: opts, cluster: c, catalog: c.Catalog(), coordinator: group.New(opts.Logger),
		verdictSlots: make(chan struct{}, maxVerdictsInFlight), holdMetrics: newHoldMetrics(),
	}
	b.transactions = txn.New(c, opts.Logger)
	b.cleaner = newCleaner(b)
	b.commits.init()
	b.meters.init()
	b.latencies.init()
	b.lending.memoryOpen, b.lending.complaints.Interval = make(chan struct{}), 10*time.Second
	ctx, stop := context.WithCancel(context.Background())
	b.stop = stop
	b.startAccess(ctx)
	b.workers.Go(func() { b.commits.run(ctx) })
	b.workers.Go(func() { b.runUpkeep(ctx) })
	b.workers.Go(func() { b.runRetention(ctx) })
	b.workers.Go(func() { b.runSurveys(ctx) })
	b.workers.Go(func() { b.runTakeOvers(ctx) })
	b.workers.Go(func() { b.runMovers(ctx) })
	b.workers.Go(func() { b.runMemory(ctx) })
	b.workers.Go(func() { b.runMeters(ctx) })
	b.workers.Go(func() { b.runHistory(ctx) })
	b.serveRates()
	cluster.Handle(c, methodHistory, b.serveHistory)
	b.serveDeliveries()
	b.serveJournal()
	b.workers.Go(func() { b.cleaner.run(ctx) })
	b.serveCoordination()
	cluster.Handle(c, methodDeliver, b.serveDeliver)
	cluster.Handle(c, methodDisk, b.serveDisk)
	return b
}

// Close stores the commits that were waiting, and stops. It is safe to repeat.
func (b *Broker) Close() {
	b.stop()
	b.coordinator.Close()
	b.transactions.Close()
	b.workers.Wait()
}

// MaxMessageBytes is the limit on a message's body.
func (b *Broker) MaxMessageBytes() int { return b.opts.MaxMessageBytes }

// Options returns the rules that the broker was started with.
func (b *Broker) Options() Options { return b.opts }

// AutoCreateTopics reports whether a first send creates its topic.
func (b *Broker) AutoCreateTopics() bool { return b.opts.AutoCreateTopics }

// Ready returns nil while the broker can serve.
func (b *Broker) Ready() error {
	if err := b.cluster.Ready(); err != nil || !b.opts.RequireLogin || len(b.catalog.Users().ByName) > 0 {
		return err
	}
	return fmt.Errorf("%w: the first admin is not made yet", ErrUnavailable)
}

func (b *Broker) shardOf(q Queue) *cluster.Shard { return b.cluster.Shard(q.shard()) }

func control(ctx context.Context, to *cluster.Shard, command *shardpb.Command) ([]int64, error) {
	return wait(ctx, func(done func([]int64, error)) { to.Submit(shard.Control(command), done) })
}

// byShard calls work, side by side, for each shard that has any of the items.
func byShard[T any](b *Broker, items []T, queueOf func(T) Queue, work func(*cluster.Shard, []T) error) error {
	shares := map[*cluster.Shard][]T{}
	for _, item := range items {
		if err := queueOf(item).check(); err != nil {
			return err
		}
		s := b.shardOf(queueOf(item))
		shares[s] = append(shares[s], item)
	}
	var calls errgroup.Group
	for s, share := range shares {
		calls.Go(func() error { return work(s, share) })
	}
	return calls.Wait()
}

// wait returns a copy of a command's result.
func wait(ctx context.Context, submit func(done func([]int64, error))) ([]int64, error) {
	var result []int64
	err := replica.Wait(ctx, submit, func(r []int64) { result = append(result, r...) })
	return result, err
}

// notFound keeps a hostile name short in the error.
func notFound(class error, name string) error {
	return fmt.Errorf("%w: %.300q", class, name)
}
