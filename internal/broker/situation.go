package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
)

// Reader is a group, or else the consumers of a work queue.
type Reader struct {
	Group *catalog.Group
	Work  *catalog.Topic
}

func (r Reader) groupID() message.GroupID {
	if r.Group == nil {
		return 0
	}
	return r.Group.ID
}

// resource is what a change to the reader needs a grant on. That of a work queue's topic is its queue's.
func (r Reader) resource() auth.Resource {
	switch {
	case r.Group != nil:
		return auth.Group(r.Group.Name)
	case r.Work != nil:
		return auth.Topic(r.Work.Name)
	}
	return auth.Cluster
}

// Situation is how a reader is doing in one queue.
type Situation struct {
	In Queue
	shard.Situation
}

// Situations covers the queues that Progress does, in its order. It does not wait for a shard that
// has no leader, but lists it as silent if the reader is known to have queues or members there.
func (b *Broker) Situations(ctx context.Context, r Reader) (all []Situation, silent []catalog.ShardID, failures error) {
	topics := []*catalog.Topic{r.Work}
	queues := map[catalog.ShardID][]message.QueueID{}
	if r.Group != nil {
		b.commits.flush()
		topics, queues[r.Group.Shard] = nil, nil
		for name := range r.Group.Subscriptions {
			if topic := b.catalog.Topic(name); topic != nil && topic.Work == nil {
				topics = append(topics, topic)
			}
		}
	}
	for _, topic := range topics {
		for number, id := range topic.Queues {
			queues[topic.Shards[number]] = append(queues[topic.Shards[number]], id)
		}
	}
	var mu sync.Mutex
	var calls sync.WaitGroup
	for number := range b.cluster.Shards() {
		id := catalog.ShardID(number)
		if ids, needed := queues[id]; needed || r.Group != nil {
			calls.Go(func() {
				found, err := b.situationsIn(ctx, id, r.groupID(), ids)
				mu.Lock()
				defer mu.Unlock()
				if all = append(all, found...); !errors.Is(err, ErrUnavailable) && !errors.Is(err, context.DeadlineExceeded) {
					failures = errors.Join(failures, err)
				} else if needed {
					silent = append(silent, id)
				}
			})
		}
	}
	calls.Wait()
	slices.Sort(silent)
	slices.SortFunc(all, func(a, b Situation) int {
		return cmp.Or(cmp.Compare(a.In.Topic.Name, b.In.Topic.Name), cmp.Compare(a.In.Number, b.In.Number))
	})
	return all, silent, failures
}

func (b *Broker) situationsIn(ctx context.Context, id catalog.ShardID, group message.GroupID, queues []message.QueueID) (found []Situation, _ error) {
	in, query := b.cluster.Shard(id), shard.Situations{Group: group, Queues: queues, NowMs: b.Now().UnixMilli()}
	if in.Leadership().Leader == 0 {
		return nil, fmt.Errorf("%w: shard %d has no leader", ErrUnavailable, id)
	} else if err := in.Query(ctx, &query); err != nil {
		return nil, err
	}
	for _, situation := range query.All {
		if q, exists := b.queueByID(situation.Queue); exists {
			if err := b.passHidden(ctx, q, &situation.Lag); err != nil {
				return nil, err
			}
			found = append(found, Situation{q, situation})
		}
	}
	return found, nil
}

// SampleAt describes the message at an offset, also one of a work queue.
func (s *Session) SampleAt(ctx context.Context, q Queue, offset int64) (Sample, error) {
	if err := s.MayOnTopic(auth.Read, q.Topic); err != nil {
		return Sample{}, err
	}
	found, err := s.b.messageAt(ctx, q, offset)
	if err == nil {
		err = s.MayReadMessage(q.Topic, &found.Stored)
	}
	if err != nil {
		return Sample{}, err
	}
	return sampleOfMessage(decodeAnyhow(&found.Stored)), nil
}

func (b *Broker) messageAt(ctx context.Context, q Queue, offset int64) (found *Found, _ error) {
	if err := q.check(); err != nil {
		return nil, err
	}
	_, err := b.readOnly(ctx, nil, q, []Bounds{{Start: offset, End: offset + 1}}, 1, maxPortionBytes, func(m *message.Stored) { found = new(own(m, q)) })
	if errors.Is(err, errNotReached) || err == nil && found == nil {
		err = noMessage(q, offset)
	}
	return found, err
}
