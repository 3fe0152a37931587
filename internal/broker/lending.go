package broker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/catalog/catalogpb"
	"github.com/plaitmq/plaitmq/internal/shard"
)

// ErrInUse means that a consumer wants a source for itself and others have it, or the reverse.
var ErrInUse = shard.ErrInUse

// Source is what messages are borrowed from: a work queue, or any other topic as a group.
type Source struct {
	Topic *catalog.Topic
	Group *catalog.Group // nil for a work queue
	From  From           // where the group begins
	// ByKey lends a group a message only once it has settled all before it with the same key.
	ByKey bool
	// Queue is set if the source is reached as an AMQP queue.
	Queue auth.Resource
	// Private says that the queue is the caller's own, for which any grant in its virtual host will do.
	Private bool
}

// maySource asks about the queue, and about the topic and group that it may stand for.
func (s *Session) maySource(action auth.Action, source Source) error {
	if source.Queue.Kind != 0 {
		err := s.May(action, source.Queue)
		if err != nil && source.Private {
			err = s.MayInVirtualHost(auth.All, source.Queue.VirtualHost)
		}
		if err != nil || source.Group == nil {
			return err
		}
	}
	return s.mayAsGroup(action, source.Group, Queue{Topic: source.Topic})
}

func (source Source) rules(number int) shard.Rules {
	work := source.Topic.Work
	if work == nil {
		work = &catalogpb.WorkQueue{}
	}
	rules := shard.Rules{
		LedgerID:    shard.LedgerID{Queue: source.Topic.Queues[number]},
		MaxMessages: limitOf(work.MaxMessages), MaxBytes: limitOf(work.MaxBytes), MaxReturns: limitOf(work.MaxReturns),
		RefusesNew: work.Overflow == catalogpb.WorkQueue_REFUSE_NEW, SingleConsumer: work.SingleConsumer, DeadLetters: work.DeadLetters,
	}
	if source.Group != nil {
		rules.Group, rules.ByKey = source.Group.ID, source.ByKey
	}
	return rules
}

func limitOf[N int64 | uint32](limit *N) int64 {
	if limit == nil {
		return shard.NoLimit
	}
	return int64(*limit)
}

// eachQueue visits the queues from a number on, side by side, once the group has a place in each.
func (s *Session) eachQueue(ctx context.Context, source Source, from int, visit func(Queue, shard.Rules) error) error {
	if (source.Topic.Work == nil) == (source.Group == nil) {
		return fmt.Errorf("%w source %q: a work queue is read without a group, and any other topic with one", ErrInvalid, source.Topic.Name)
	} else if source.Group == nil {
		return source.explain(visit(Queue{Topic: source.Topic}, source.rules(0)))
	}
	var calls errgroup.Group
	calls.SetLimit(64)
	for number := from; number < len(source.Topic.Queues); number++ {
		calls.Go(func() error {
			q := Queue{source.Topic, number}
			if err := q.checkReadable(); err != nil {
				return err
			} else if _, err = s.Begin(ctx, source.Group, q, source.From); err != nil {
				return err
			}
			return visit(q, source.rules(number))
		})
	}
	return source.explain(calls.Wait())
}

func (source Source) explain(err error) error {
	if errors.Is(err, shard.ErrDropped) {
		return fmt.Errorf("%w: %q, or the group that read it, was deleted", ErrNoTopic, source.Topic.Name)
	}
	return err
}

// Depth describes a source.
type Depth struct {
	// Unsettled includes Ready. Both count the markers and gaps that a topic may have.
	Ready, Unsettled int64
	// Dying are no longer unsettled, and wait to be moved on as dead letters.
	Dying       int64
	Consumers   int
	HadConsumer bool
	// Idle is how long it has certainly had no consumer and no use. It is 0 just after a change of leader.
	Idle time.Duration
}

// Depth reflects every acknowledged send. With use, the source's idle time starts again.
func (s *Session) Depth(ctx context.Context, source Source, use bool) (Depth, error) {
	if err := s.maySource(auth.See, source); err != nil {
		return Depth{}, err
	}
	s = s.Vouched()
	var mu sync.Mutex
	sum := Depth{Idle: -1}
	err := s.eachQueue(ctx, source, 0, func(q Queue, rules shard.Rules) error {
		part := shard.Depth{Rules: rules, Use: use}
		err := s.b.shardOf(q).Query(ctx, &part)
		mu.Lock()
		defer mu.Unlock()
		sum.Ready, sum.Unsettled, sum.Dying = sum.Ready+part.Ready, sum.Unsettled+part.Unsettled, sum.Dying+part.Dying
		sum.Consumers, sum.HadConsumer = max(sum.Consumers, part.Consumers), sum.HadConsumer || part.HadConsumer
		if idle := time.Duration(part.IdleMs) * time.Millisecond; sum.Idle < 0 || idle < sum.Idle {
			sum.Idle = idle
		}
		return err
	})
	return sum, err
}

// Unused is what a work queue must be like, besides having no consumer.
type Unused = shard.Unused

// IfUnused calls remove if a work queue is unused, and keeps consumers and uses waiting until a moment after
// that has returned. After a change of leader it first gives consumers time to come back.
func (s *Session) IfUnused(ctx context.Context, source Source, like Unused, remove func() error) (unused bool, _ error) {
	if err := s.maySource(auth.Manage, source); err != nil {
		return false, err
	}
	bar := func(ctx context.Context, like Unused) (bool, error) {
		depth := shard.Depth{Rules: source.rules(0), Bar: &like}
		err := s.b.shardOf(Queue{Topic: source.Topic}).Query(ctx, &depth)
		return depth.Barred, source.explain(err)
	}
	if barred, err := bar(ctx, like); !barred || err != nil {
		return false, err
	}
	var renewing sync.WaitGroup
	defer renewing.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	renewing.Go(func() {
		for pause(ctx, shard.BarTime/4) {
			_, _ = bar(ctx, Unused{}) // the removal cannot be called back, whatever the answer
		}
	})
	return true, remove()
}

// Purge settles all that is ready, and counts it.
func (s *Session) Purge(ctx context.Context, source Source) (count int64, _ error) {
	if err := s.maySource(auth.Read, source); err != nil {
		return 0, s.Audited(err, "queue purged", "topic", source.Topic.Name)
	}
	var mu sync.Mutex
	err := s.eachQueue(ctx, source, 0, func(q Queue, rules shard.Rules) error {
		purge := shard.Purge{Rules: rules}
		err := s.b.shardOf(q).Query(ctx, &purge)
		mu.Lock()
		defer mu.Unlock()
		count += purge.Count
		return err
	})
	if count > 0 && source.Queue.Kind == 0 { // else the routing records it, by the queue's name
		s.logChange("queue purged", "topic", source.Topic.Name, "messages", count)
	}
	return count, err
}
