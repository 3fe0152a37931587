package broker

import (
	"context"

	"github.com/cespare/xxhash/v2"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/format/amqp"
	"github.com/plaitmq/plaitmq/internal/format/rocketmq"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
)

// FIFOAttribute has a group's leases keep the order of each key, if it is "true".
const FIFOAttribute = "fifo"

// IsFIFO reports whether a group has FIFOAttribute.
func IsFIFO(g *catalog.Group) bool { return g.Attributes[FIFOAttribute] == "true" }

// orderKey is empty for a message that has none. In a FIFO group those keep the order of their
// queue, and RocketMQ's keys do not count: they find a message, and its producer orders by choosing a queue.
func orderKey(r *message.Stored, fifo bool) []byte {
	if group := (&candidate{r}).Property(rocketmq.PropertyMessageGroup); len(group) > 0 {
		return group
	}
	switch {
	case r.Message != nil:
		return r.Message.Key
	case r.Format == message.FormatAMQP:
		_, key, _ := amqp.Identity(r.Payload)
		return key
	case fifo:
		return nil
	}
	return rocketmq.Key(r.Payload)
}

// EnsureFIFO makes a group FIFO.
func (s *Session) EnsureFIFO(ctx context.Context, group string) error {
	if err := s.May(auth.Read|auth.Manage, auth.Group(group)); err != nil {
		return err
	}
	s = s.Vouched()
	return s.EditGroupAttributes(ctx, group, AttributeEdit{Set: map[string]string{FIFOAttribute: "true"}})
}

// describeKeys reads ahead for a desk that lends by key.
func (b *Broker) describeKeys(ctx context.Context, local *shard.Shard, id shard.LedgerID) error {
	q, exists, err := b.queueOf(ctx, id.Queue)
	if !exists {
		return err
	}
	var keyed []shard.Keyed
	for _, read := range local.Unkeyed(id) {
		keyed = keyed[:0]
		next, err := b.readOnly(ctx, nil, q, read.Only, shard.KeysPerRead, maxPortionBytes, func(stored *message.Stored) {
			if key := orderKey(stored, read.FIFO); len(key) > 0 || read.FIFO {
				keyed = append(keyed, shard.Keyed{Offset: stored.Offset, Key: xxhash.Sum64(key)})
			}
		})
		if err != nil {
			return err
		}
		local.Describe(read, next, keyed)
	}
	return nil
}
