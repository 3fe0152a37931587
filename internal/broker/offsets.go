package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/group"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
	"github.com/plaitmq/plaitmq/internal/txn"
)

const (
	// MaxCommitMetadataBytes is the limit on the text that is stored with an offset.
	MaxCommitMetadataBytes = 4096
	maxCommitBytes         = 16 << 20
	commitOverheadBytes    = 40
)

// ErrSubscribed refuses to delete an offset that a member needs.
var ErrSubscribed = errors.New("a member subscribes to the topic")

// Committed is a position as its reader gave it, which may lie outside the queue. The
// cursor is the nearest offset inside.
type Committed = shard.Committed

// Offset is a group's position in one queue. A call that changes it sets Err.
type Offset struct {
	Queue Queue
	Committed
	Err error
}

// CommitOffsets stores the offsets that have no Err yet, with one command to each shard.
// An error that it returns is that of all of them.
func (c *Coordinated) CommitOffsets(ctx context.Context, who group.Caller, offsets []*Offset) error {
	if err := c.mayCommit(offsets); err != nil {
		return err
	}
	if err := checkOffsets(offsets); err != nil {
		return err
	}
	return c.changeOffsets(ctx, func(f *fanOut) error {
		return c.Commit(ctx, who, func() func() {
			f.submit(offsets, committedOf)
			return f.answers.Wait
		})
	})
}

func checkOffsets(offsets []*Offset) error {
	total := 0
	for _, o := range offsets {
		if o.Err == nil && len(o.Metadata) > MaxCommitMetadataBytes {
			o.Err = fmt.Errorf("%w: metadata of %d bytes, limit %d", ErrTooLarge, len(o.Metadata), MaxCommitMetadataBytes)
		} else if total += commitOverheadBytes + len(o.Metadata); total > maxCommitBytes {
			return fmt.Errorf("%w: a commit of more than %d MiB; commit fewer partitions at once", ErrTooLarge, maxCommitBytes>>20)
		}
	}
	return nil
}

func committedOf(o *Offset) *shardpb.Committed {
	return &shardpb.Committed{Offset: o.Offset, LeaderEpoch: o.LeaderEpoch, Metadata: []byte(o.Metadata)}
}

// DeleteOffsets removes cursors, and the group's subscriptions to their topics, so
// that retention no longer waits for it there.
func (c *Coordinated) DeleteOffsets(ctx context.Context, offsets []*Offset) error {
	if err := c.mayMove("offsets deleted", offsets); err != nil {
		return err
	}
	return c.WithSubscriptions(ctx, func(subscribed map[string]bool) error {
		released := map[string]bool{}
		for _, o := range offsets {
			if o.Err == nil && subscribed[o.Queue.Topic.Name] {
				o.Err = ErrSubscribed
			} else if o.Err == nil && o.Queue.check() == nil {
				released[o.Queue.Topic.Name] = true
			}
		}
		return c.deleteOffsets(ctx, offsets, slices.Collect(maps.Keys(released)))
	})
}

func (c *Coordinated) deleteOffsets(ctx context.Context, offsets []*Offset, released []string) error {
	err := c.changeOffsets(ctx, func(f *fanOut) error {
		f.submit(offsets, func(*Offset) *shardpb.Committed { return nil })
		return nil
	})
	if err != nil {
		return err
	}
	c.session.logChange("offsets deleted", "group", c.record.Name, "topics", len(released))
	return c.session.b.resubscribe(ctx, c.record, nil, released)
}

// fanOut is one change of offsets on its way to the shards.
type fanOut struct {
	*Coordinated
	encode    func(*shardpb.CommitOffsets) shard.Command
	submitted bool
	answers   sync.WaitGroup
}

// changeOffsets first proves that this node still leads the group's shard. The term
// that goes with the commands stops those that are overtaken on the way.
func (c *Coordinated) changeOffsets(ctx context.Context, start func(*fanOut) error) error {
	home := c.session.b.cluster.Shard(c.record.Shard)
	local := home.Local()
	if local == nil {
		return group.ErrNotCoordinator
	} else if err := local.Replica().Barrier(ctx); err != nil {
		return err
	} else if now := home.Leadership(); !now.Here || now.Term != c.term {
		return group.ErrNotCoordinator
	}
	f := &fanOut{Coordinated: c, encode: func(command *shardpb.CommitOffsets) shard.Command {
		return shard.Control(&shardpb.Command{Kind: &shardpb.Command_CommitOffsets{CommitOffsets: command}})
	}}
	err := start(f)
	f.answers.Wait() // a shard answers every command, if only to say that it cannot
	if err != nil && f.submitted {
		return fmt.Errorf("%w: %w", ErrOutcomeUnknown, err)
	}
	return err
}

func (f *fanOut) submit(offsets []*Offset, value func(*Offset) *shardpb.Committed) {
	b := f.session.b
	shares := map[*cluster.Shard][]*Offset{}
	for _, o := range offsets {
		if o.Err == nil {
			o.Err = o.Queue.check()
		}
		if o.Err == nil {
			shares[b.shardOf(o.Queue)] = append(shares[b.shardOf(o.Queue)], o)
		}
	}
	b.commits.flush()
	for in, share := range shares {
		command := &shardpb.CommitOffsets{Group: uint64(f.record.ID), Term: f.term}
		command.Member, command.Address = f.session.signature(f.Member)
		for _, o := range share {
			command.Items = append(command.Items, &shardpb.CommitOffsets_Item{Queue: uint64(o.Queue.ID()), Committed: value(o)})
		}
		f.submitted = true
		f.answers.Add(1)
		in.Submit(f.encode(command), func(results []int64, err error) {
			defer f.answers.Done()
			for i, o := range share {
				if o.Err = err; err == nil && results[i] == shard.Deposed {
					o.Err = group.ErrNotCoordinator
				} else if err == nil && results[i] == shard.Refused {
					o.Err = b.deletedMeanwhile(f.record, o.Queue)
				} else if err == nil {
					o.Err = txn.Refusal(results[i])
				}
			}
		})
	}
}

// Offsets returns where a group is in those of the queues in which it has a cursor,
// whichever protocol put it there. With findUnstable it says instead where a transaction has one waiting.
func (s *Session) Offsets(ctx context.Context, g *catalog.Group, queues []Queue, findUnstable bool) (map[message.QueueID]Committed, error) {
	if err := s.mayAsGroup(auth.See, g, queues...); err != nil {
		return nil, err
	}
	s.b.commits.settle(ctx)
	var mu sync.Mutex
	all := map[message.QueueID]Committed{}
	err := byShard(s.b, queues, func(q Queue) Queue { return q }, func(in *cluster.Shard, share []Queue) error {
		query := shard.CommittedOffsets{Group: g.ID, FindUnstable: findUnstable}
		for _, q := range share {
			query.Queues = append(query.Queues, q.ID())
		}
		err := in.Query(ctx, &query)
		mu.Lock()
		defer mu.Unlock()
		maps.Copy(all, query.Offsets)
		return err
	})
	return all, err
}

// AllOffsets is Offsets for every queue, by topic name and queue number.
func (s *Session) AllOffsets(ctx context.Context, g *catalog.Group, findUnstable bool) ([]Offset, error) {
	if err := s.MayOnGroup(auth.See, g); err != nil {
		return nil, err
	}
	s.b.commits.settle(ctx)
	stored := map[message.QueueID]Committed{}
	for _, in := range s.b.cluster.Shards() {
		query := shard.CommittedOffsets{Group: g.ID, FindUnstable: findUnstable}
		if err := in.Query(ctx, &query); err != nil {
			return nil, err
		}
		maps.Copy(stored, query.Offsets)
	}
	if err := s.Sync(ctx); err != nil {
		return nil, err
	}
	var all []Offset
	for id, committed := range stored {
		if topic, number := s.b.catalog.QueueInSlot(id); topic != nil && topic.Queues[number] == id && s.MayOnTopic(auth.See, topic) == nil {
			all = append(all, Offset{Queue: Queue{topic, number}, Committed: committed})
		}
	}
	slices.SortFunc(all, func(a, b Offset) int {
		return cmp.Or(cmp.Compare(a.Queue.Topic.Name, b.Queue.Topic.Name), cmp.Compare(a.Queue.Number, b.Queue.Number))
	})
	return all, nil
}
