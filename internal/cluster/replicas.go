package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/commitlog"
	"github.com/plaitmq/plaitmq/internal/disk"
	"github.com/plaitmq/plaitmq/internal/replica"
	"github.com/plaitmq/plaitmq/internal/shard"
)

// The catalog's log is replayed at every start, and holds nothing else of use.
const catalogSegmentBytes = 4 << 20

// member is a replica of either kind.
type member interface {
	Status() *replica.Status
	Position() replica.Position
	Step(context.Context, *raftpb.Message) error
	ReceiveSnapshot(context.Context, *raftpb.Message, replica.SnapshotSource) error
	CopySegmentFile(name string, to io.Writer) error
	Campaign(context.Context) error
	ChangeMember(ctx context.Context, node uint64, role replica.Role) error
	HandOver(ctx context.Context, to uint64) error
	CaughtUp(context.Context) ([]uint64, error)
	AcceptLoss(context.Context) error
	Barrier(context.Context) error
	Pause(context.Context) (*replica.Cut, error)
	Files() []commitlog.File
	Scrub(commitlog.File) error
	ScrubState() error
	Repair(context.Context, commitlog.File, replica.SnapshotSource) error
}

func (c *Cluster) members() map[groupID]member {
	members := map[groupID]member{catalogGroup: c.catalog.Replica()}
	for _, s := range *c.shards.Load() {
		if local := s.local.Load(); local != nil {
			members[groupID(s.id)] = local.Replica()
		}
	}
	return members
}

func (c *Cluster) member(group groupID) (member, error) {
	if group == catalogGroup {
		return c.catalog.Replica(), nil
	}
	local, err := c.localShard(group)
	if err != nil {
		return nil, err
	}
	return local.Replica(), nil
}

func (c *Cluster) localShard(group groupID) (*shard.Shard, error) {
	if shards := *c.shards.Load(); group >= 0 && int(group) < len(shards) {
		if local := shards[group].local.Load(); local != nil {
			return local, nil
		}
	}
	return nil, fmt.Errorf("%w: %s has no replica of %s", replica.ErrUnavailable, c.address, group)
}

func (c *Cluster) openReplicas() (err error) {
	var founders []uint64
	if c.directory.read().Founding > 0 {
		founders = []uint64{c.NodeID()}
	}
	if err = c.directory.ensureReplica(catalogGroup, founders); err != nil {
		return err
	}
	opts := c.replicaOptions(catalogGroup)
	opts.SegmentBytes = min(catalogSegmentBytes, c.opts.SegmentBytes)
	if c.catalog, err = catalog.Open(opts, func() { replica.Signal(c.lookAgain) }); err != nil {
		return err
	}
	close(c.catalogOpen)
	for group, here := range c.directory.read().Replicas {
		if here && group != catalogGroup {
			if err := c.Shard(catalog.ShardID(group)).openLocal(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *Cluster) replicaOptions(group groupID) replica.Options {
	return replica.Options{
		FS: c.opts.FS, Dir: c.directory.replicaPath(group), NodeID: c.NodeID(), Logger: c.opts.Logger.With("replica", group.String()),
		Transport: groupTransport{c, group}, SegmentAge: c.opts.SegmentAge, Now: c.Now,
		Changed: func() { replica.Signal(c.lookAgain) },
		Failed: func(err error) {
			switch {
			case errors.Is(err, disk.ErrDamaged):
				c.spawn(func() { c.restartDamaged(group, err) })
			case disk.IsFull(err):
				c.spawn(func() { c.restartFull(group, err) })
			default:
				c.fail(err)
			}
		},
	}
}

// openLocal starts this node's replica of the shard, if it is not running.
func (s *Shard) openLocal() error {
	s.localMu.Lock()
	defer s.localMu.Unlock()
	return s.openLocked()
}

func (s *Shard) openLocked() error {
	c := s.cluster
	if s.local.Load() != nil || c.ctx.Err() != nil || !c.directory.read().Replicas[groupID(s.id)] {
		return nil
	}
	opts := c.replicaOptions(groupID(s.id))
	opts.Async, opts.SegmentBytes, opts.Synced = c.opts.Async, c.opts.SegmentBytes, c.opts.Synced
	opts.ReplayCache = c.replayCache
	opts.Crowded, opts.Shuns = s.sealsWhenFull(), s.shuns
	local, err := shard.OpenRecorded(opts, c.journal.NewRecorder())
	if err != nil {
		return err
	}
	s.local.Store(local)
	replica.Signal(c.lookAgain)
	return nil
}

// closeLocal stops this node's replica, if any, and calls then before another can start.
func (s *Shard) closeLocal(then func() error) (err error) {
	s.localMu.Lock()
	defer s.localMu.Unlock()
	if local := s.local.Swap(nil); local != nil {
		err = local.Close()
		replica.Signal(s.cluster.lookAgain)
	}
	if then != nil {
		return then() // the old replica's complaints no longer matter
	}
	return err
}

func (c *Cluster) closeReplicas() error {
	var errs []error
	for _, s := range *c.shards.Load() {
		errs = append(errs, s.closeLocal(nil))
	}
	if c.catalog != nil {
		errs = append(errs, c.catalog.Close())
	}
	return errors.Join(errs...)
}
