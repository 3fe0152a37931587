package broker

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

// Reason is why a message is a dead letter.
type Reason = shard.Reason

// The reasons. ReturnedTooOften reaches the router even from a queue without dead letters.
const (
	Rejected         = shard.Rejected
	Expired          = shard.Lapsed
	Overflowed       = shard.Overflowed
	ReturnedTooOften = shard.ReturnedTooOften
)

// Dead is a message that has left its work queue unprocessed.
type Dead struct {
	Stored  message.Stored
	Reason  Reason
	Returns int
	// Ticket goes on each copy, so that a repeat stores nothing.
	Ticket message.Ticket
}

// DeadLetterRouter stores copies of dead letters, which are in the order of their deaths. Until it returns
// nil they stay in their queue, and it is given them again, perhaps on another node.
type DeadLetterRouter func(ctx context.Context, from *catalog.Topic, dead []Dead) error

// RouteDeadLetters sets where dead letters go. They wait until it is called.
func (b *Broker) RouteDeadLetters(router DeadLetterRouter) { b.lending.router.Store(&router) }

func (b *Broker) moveDeadLetters(ctx context.Context, local *shard.Shard, id shard.LedgerID) error {
	for ctx.Err() == nil {
		doomed := local.Doomed(id, maxMovedCount)
		q, exists, err := b.queueOf(ctx, id.Queue)
		router := b.lending.router.Load()
		if id.Group != 0 {
			router = new(b.groupRouter(id.Group))
		}
		if len(doomed) == 0 || !exists {
			b.lending.memoryTickets.release(id.Queue)
			return err
		} else if router == nil {
			return fmt.Errorf("%w: dead letters have no router yet", ErrUnavailable)
		}
		dead, settle, err := b.readDead(ctx, q, id, doomed)
		if err == nil && len(dead) > 0 {
			err = b.routeDead(ctx, *router, q, dead)
		}
		if err == nil {
			err = local.Replica().Do(ctx, shard.Leases(settle), nil)
		}
		if err != nil {
			return fmt.Errorf("dead letters of %q: %w", q.Topic.Name, err)
		}
		b.lending.memoryTickets.release(id.Queue)
	}
	return nil
}

// routeDead also keeps the order of the steps on disk under async flush, where a power cut could
// otherwise give a ticket out again, or keep the end of a message and lose its copy.
func (b *Broker) routeDead(ctx context.Context, router DeadLetterRouter, q Queue, dead []Dead) error {
	if q.ID() >= firstMemoryID {
		b.lending.memoryTickets.replace(dead)
		return router(ctx, q.Topic, dead)
	} else if !b.cluster.Async() {
		return router(ctx, q.Topic, dead)
	}
	err := b.shardOf(q).Query(ctx, &shard.Flush{})
	if err == nil {
		err = router(ctx, q.Topic, dead)
	}
	for _, in := range b.cluster.Shards() {
		if err == nil {
			err = in.Query(ctx, &shard.Flush{})
		}
	}
	return err
}

// readDead reads the first of the doomed, and returns them with the change that ends them.
func (b *Broker) readDead(ctx context.Context, q Queue, id shard.LedgerID, doomed []shard.Doomed) (dead []Dead, _ *shardpb.LeaseChange, _ error) {
	settle := id.Change(shardpb.LeaseChange_SETTLE)
	for len(doomed) > 0 && settle.Bytes < maxMovedBytes {
		var only []Bounds
		for i := 0; i < len(doomed) && (i == 0 || doomed[i].Offset > doomed[i-1].Offset); i++ {
			only = append(only, Bounds{Start: doomed[i].Offset, End: doomed[i].Offset + 1})
		}
		rest := doomed
		next, err := b.readOnly(ctx, nil, q, only, maxMovedCount, maxMovedBytes, func(m *message.Stored) {
			rest = rest[slices.IndexFunc(rest, func(d shard.Doomed) bool { return d.Offset == m.Offset }):]
			letter := Dead{*m, rest[0].Reason, int(rest[0].Attempts), rest[0].Ticket}
			if letter.Stored.Payload = bytes.Clone(m.Payload); m.Message != nil {
				letter.Stored.Message = m.Message.Clone()
			}
			dead, settle.Bytes = append(dead, letter), settle.Bytes+int64(m.Size())
		})
		if err != nil {
			return nil, nil, err
		}
		for ; len(only) > 0 && only[0].Start < next; only, doomed = only[1:], doomed[1:] {
			settle.Ranges = append(settle.Ranges, only[0].Start, only[0].End)
		}
	}
	return dead, settle, nil
}
