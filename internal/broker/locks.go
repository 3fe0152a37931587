package broker

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"unicode/utf8"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

func checkOwner(owner string) error {
	if owner == "" || len(owner) > maxOwnerBytes || !utf8.ValidString(owner) {
		return fmt.Errorf("%w lock owner %.100q: use 1 to %d bytes of text", ErrInvalid, owner, maxOwnerBytes)
	}
	return nil
}

// Lock takes or renews a group's locks on queues for shard.LockLease, and returns
// those that owner now holds.
func (s *Session) Lock(ctx context.Context, g *catalog.Group, owner string, queues []Queue) ([]Queue, error) {
	if err := s.mayAsGroup(auth.Read, g, queues...); err != nil {
		return nil, err
	}
	if err := checkOwner(owner); err != nil {
		return nil, err
	}
	var owned sync.Map
	err := byShard(s.b, queues, itself, func(in *cluster.Shard, share []Queue) error {
		renew := shard.RenewLocks{Group: g.ID, Owner: owner, Queues: idsOf(share)}
		if err := in.Query(ctx, &renew); err != nil {
			return err
		}
		for _, id := range renew.Renewed {
			owned.Store(id, true)
		}
		if len(renew.Free) == 0 {
			return nil
		}
		outcomes, err := control(ctx, in, &shardpb.Command{Kind: &shardpb.Command_Lock{
			Lock: &shardpb.Lock{Group: uint64(g.ID), Owner: owner, Claims: renew.Free},
		}})
		for i, outcome := range outcomes {
			if outcome != shard.Refused {
				owned.Store(message.QueueID(renew.Free[i].Queue), true)
			}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(queues), func(q Queue) bool {
		_, held := owned.Load(q.ID())
		return !held
	}), nil
}

// Unlock gives up those of the locks that owner holds.
func (s *Session) Unlock(ctx context.Context, g *catalog.Group, owner string, queues []Queue) error {
	if err := s.mayAsGroup(auth.Read, g, queues...); err != nil {
		return err
	}
	if err := checkOwner(owner); err != nil {
		return err
	}
	return byShard(s.b, queues, itself, func(in *cluster.Shard, share []Queue) error {
		release := shard.ReleaseLocks{Group: g.ID, Owner: owner, Queues: idsOf(share)}
		if err := in.Query(ctx, &release); err != nil || len(release.Held) == 0 {
			return err
		}
		s.b.commits.flush() // they go first, as the next owner may ask another node for the cursor
		_, err := control(ctx, in, &shardpb.Command{Kind: &shardpb.Command_Unlock{
			Unlock: &shardpb.Unlock{Group: uint64(g.ID), Claims: release.Held},
		}})
		return err
	})
}
