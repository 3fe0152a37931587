// Package cluster makes nodes into one store. It owns a node's data directory and
// replicas, finds each shard's leader and forwards to it, places replicas, and
// repairs them. It may import catalog, shard, transport and what lies below them.
//
// A single node is a cluster of one, and every cluster starts as one and grows.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/time/rate"

	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/commitlog"
	"github.com/plaitmq/plaitmq/internal/disk"
	"github.com/plaitmq/plaitmq/internal/journal"
	"github.com/plaitmq/plaitmq/internal/replica"
	"github.com/plaitmq/plaitmq/internal/transport"
)

// Version is the newest cluster version that this release can run at. Behaviour that
// an older release would not replicate must wait until the layout's version allows it.
const Version = 1

// hold is how long a call waits for a leader: long enough for an election, and short
// of the 3 s after which RocketMQ clients give up.
const hold = 2500 * time.Millisecond

// Options configure a node. Zero sizes and durations take the defaults.
type Options struct {
	FS     vfs.FS
	Dir    string
	Logger *slog.Logger

	// Listener is the node-to-node port. The cluster closes it.
	Listener net.Listener
	// Secure, unless nil, is applied to each connection to another node.
	Secure transport.Securer
	// Address is where other nodes reach it, unless one of Peers turns out to.
	Address string
	// Peers are the nodes to found a cluster with, or some nodes of one to join.
	Peers []string
	// Endpoints are published to the other nodes.
	Endpoints map[string]string

	// ReserveBytes is the free space below which sends are refused.
	ReserveBytes int64
	// Ballast keeps some space in files, for when another program fills the volume.
	Ballast bool

	Async        bool // for shards; the catalog always syncs
	SegmentBytes int64
	SegmentAge   time.Duration
	// CopyBytesPerSecond limits what this node sends to replicas that catch up or repair.
	CopyBytesPerSecond int64
	// RepackBytesPerSecond limits what repacking reads and writes. 0 turns it off.
	RepackBytesPerSecond int64
	// RepackAfter is how long a file must stay as it is before a repack.
	RepackAfter time.Duration
	// ReplayCacheBytes bounds what readers of old files take of the page cache.
	ReplayCacheBytes int64
	// ScrubInterval is the time in which all stored data is checked once. 0 never does.
	ScrubInterval time.Duration
	// HistoryBytes bounds the journal's files.
	HistoryBytes int64
	Clock        func() time.Time
	Synced       func(time.Duration)
	// SubmitHold, unless 0, is how long a forwarded command waits for a leader. Tests may be too slow for the usual.
	SubmitHold time.Duration

	version    uint32        // tests stand in for other releases
	settleTime time.Duration // and need not wait as long
}

// Cluster is one node's part in a cluster, and its way to the rest.
type Cluster struct {
	opts      Options
	volume    *disk.Volume // also opts.FS
	directory *directory
	lock      io.Closer
	transport *transport.Transport
	address   string
	peers     peerTable
	catalog   *catalog.Catalog
	links     raftLinks
	copyRate  *rate.Limiter
	counters  counters
	foundedAt time.Time // zero unless in this run

	replayCache *commitlog.ReplayCache
	journal     *journal.Journal

	catalogOpen chan struct{} // closed once catalog is set; its replica may fail before that
	restartedAt sync.Map      // groupID to the time.Time of its last restart for damage

	shardsMu sync.Mutex // serialises growing the list
	shards   atomic.Pointer[[]*Shard]

	memory memory

	registered atomic.Bool // the catalog is current, and has this node as it is now
	leaving    atomic.Bool
	lookAgain  chan struct{} // a status, a report or the layout has changed
	reconcile  chan struct{}
	damage     chan damageReport // when full, reports are dropped; the damage is found again
	failed     chan error

	ctx       context.Context
	cancel    context.CancelFunc
	workersMu sync.Mutex
	workers   sync.WaitGroup
	closeOnce sync.Once
	closeErr  error
}

// Open takes the data directory and starts the node's replicas. A new directory first
// founds or joins a cluster, which waits for the peers. Call AwaitReady next.
func Open(ctx context.Context, opts Options) (*Cluster, error) {
	if opts.Clock == nil {
		opts.Clock = time.Now
	}
	opts.version, opts.SegmentBytes = cmp.Or(opts.version, Version), cmp.Or(opts.SegmentBytes, replica.DefaultSegmentBytes)
	c := &Cluster{
		opts: opts, transport: transport.New(opts.Listener, opts.Secure),
		copyRate:  rate.NewLimiter(rate.Limit(cmp.Or(opts.CopyBytesPerSecond, 64<<20)), copyChunkBytes),
		lookAgain: make(chan struct{}, 1), reconcile: make(chan struct{}, 1),
		damage: make(chan damageReport, 16), failed: make(chan error, 1), catalogOpen: make(chan struct{}),
	}
	c.replayCache = commitlog.NewReplayCache(cmp.Or(opts.ReplayCacheBytes, 1<<30))
	c.shards.Store(new([]*Shard))
	c.peers.init()
	c.openVolume()
	defer context.AfterFunc(ctx, c.volume.StopWaiting)()
	c.ctx, c.cancel = context.WithCancel(context.Background())
	if err := c.open(ctx); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Cluster) open(ctx context.Context) (err error) {
	inDirectory := func(err error) error { return fmt.Errorf("open data directory %s: %w", c.opts.Dir, err) }
	if c.lock, err = lockDirectory(c.opts.FS, c.opts.Dir); err != nil {
		return inDirectory(err)
	}
	c.volume.Look()
	c.spawn(func() { c.volume.Run(c.ctx) })
	if c.directory, err = openDirectory(c.opts.FS, c.opts.Dir, c.opts.Logger); err != nil {
		return inDirectory(err)
	}
	transport.HandleOpen(c.transport, methodHello, c.serveHello)
	if err = c.findCluster(ctx); err != nil {
		return err
	}
	if err = c.openJournal(); err != nil {
		return inDirectory(err)
	}
	if err = c.openReplicas(); err != nil {
		return inDirectory(err)
	}
	transport.HandleOpen(c.transport, methodJoin, c.serveJoin)
	transport.HandleOpen(c.transport, methodClaim, c.serveClaim)
	transport.Handle(c.transport, methodPing, c.servePing)
	transport.Handle(c.transport, methodCatalog, c.serveCatalog)
	transport.Handle(c.transport, methodSnapshot, c.serveSnapshot)
	transport.Handle(c.transport, methodAcceptLoss, c.serveAcceptLoss)
	c.transport.HandleStream(methodRaft, c.serveRaft)
	c.transport.HandleStream(methodFetch, c.serveFetch)
	c.transport.HandleStream(methodLend, c.serveLend)
	c.transport.HandleStream(methodSubmit, c.serveSubmit)
	c.transport.HandleStream(methodQuery, c.serveQuery)
	c.transport.HandleStream(methodSeat, c.serveSeat)
	c.transport.SetCluster(c.directory.read().ClusterID)
	for _, run := range []func(){c.runWatcher, c.runReconciler, c.register, c.runRepairs, c.runScrub, c.runRepacks, c.runRebuilds} {
		c.spawn(run)
	}
	return nil
}

// spawn starts a goroutine that Close waits for, unless Close has begun.
func (c *Cluster) spawn(run func()) bool {
	c.workersMu.Lock()
	defer c.workersMu.Unlock()
	if c.ctx.Err() != nil {
		return false
	}
	c.workers.Go(run)
	return true
}

// AwaitReady returns once the catalog is current and the shards have leaders. It
// waits for other nodes' shards only briefly, so that one that is down does not keep
// this node from serving the rest.
func (c *Cluster) AwaitReady(ctx context.Context) error {
	var catalogSince time.Time
	for wait := time.Millisecond; c.Ready() != nil; wait = min(2*wait, 10*time.Millisecond) {
		if c.catalogReady() != nil {
			catalogSince = time.Now()
		} else if len(c.catalog.Layout().Nodes) > 1 && time.Since(catalogSince) > 2*hold {
			return nil
		}
		select {
		case <-time.After(wait):
		case err := <-c.failed:
			c.fail(err)
			return err
		case <-ctx.Done():
			c.volume.StopWaiting() // or closing would wait too
			return ctx.Err()
		}
	}
	return nil
}

func (c *Cluster) catalogReady() error {
	switch awaited := c.catalog.Layout().AwaitedNodes; {
	case c.ctx.Err() != nil || c.leaving.Load():
		return fmt.Errorf("%w: the node is stopping", replica.ErrUnavailable)
	case !c.registered.Load() || c.catalog.Replica().Status().Leader == 0:
		return fmt.Errorf("%w: the node cannot reach a majority of the catalog's replicas", replica.ErrUnavailable)
	case awaited > 0:
		return fmt.Errorf("%w: a new cluster of %d nodes is forming", replica.ErrUnavailable, awaited)
	}
	return nil
}

// Ready returns nil while every shard can be served through this node.
func (c *Cluster) Ready() error {
	if err := c.catalogReady(); err != nil {
		return err
	}
	for id := range catalog.ShardID(len(c.catalog.Layout().Shards)) {
		s := c.Shard(id)
		if leader := s.Leader(); leader == 0 || leader == c.NodeID() && s.leading() == nil {
			return s.noLeader()
		}
	}
	return nil
}

// HasCaughtUp is false from a start until the catalog is current. Meanwhile it is as old as its last checkpoint.
func (c *Cluster) HasCaughtUp() bool { return c.registered.Load() }

// NodeID is this node's id. A node that loses its disk returns under a new one.
func (c *Cluster) NodeID() uint64 { return c.directory.nodeID }

// Catalog returns this node's replica of the catalog, for lookups.
func (c *Cluster) Catalog() *catalog.Catalog { return c.catalog }

// Failed yields the reason if the node cannot go on. It must then be closed.
func (c *Cluster) Failed() <-chan error { return c.failed }

func (c *Cluster) fail(err error) {
	select {
	case c.failed <- err:
	default:
	}
}

// DiskUsage describes the volume that holds the data directory.
func (c *Cluster) DiskUsage() (vfs.DiskUsage, error) { return c.opts.FS.GetDiskUsage(c.opts.Dir) }

// Dir is the data directory.
func (c *Cluster) Dir() string { return c.opts.Dir }

// Async reports whether shards acknowledge before they sync, which all nodes agree on.
func (c *Cluster) Async() bool { return c.opts.Async }

// Close stops the replicas and gives up the directory. It is safe to repeat.
func (c *Cluster) Close() error {
	c.closeOnce.Do(func() {
		c.volume.StopWaiting()
		c.workersMu.Lock()
		c.cancel()
		c.workersMu.Unlock()
		// Replicas go first, as a worker or a handler may be waiting on one. A worker
		// may also have been opening one, hence the second pass.
		c.closeErr = c.closeReplicas()
		c.transport.Close()
		c.workers.Wait()
		c.closeErr = errors.Join(c.closeErr, c.closeReplicas())
		if c.journal != nil {
			c.journal.Close()
		}
		if c.lock != nil {
			c.closeErr = errors.Join(c.closeErr, c.lock.Close())
		}
	})
	return c.closeErr
}

// sleep reports whether the node is still running after the time, or a signal.
func (c *Cluster) sleep(d time.Duration, wake <-chan struct{}) bool {
	select {
	case <-time.After(d):
	case <-wake:
	case <-c.ctx.Done():
	}
	return c.ctx.Err() == nil
}
