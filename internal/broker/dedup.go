package broker

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

const (
	// DedupWindowAttribute makes a topic store each message id once within that many milliseconds.
	DedupWindowAttribute = "dedup.window.ms"
)

func checkDedupWindow(spec *TopicSpec) error {
	text, set := spec.Attributes[DedupWindowAttribute]
	switch ms, err := strconv.ParseInt(text, 10, 64); {
	case !set || err == nil && ms == 0:
		return nil
	case err != nil || ms < 0 || ms > shard.MaxWindowMs:
		return fmt.Errorf("%w %s %.100q: give milliseconds, from 0 (off) to %d", ErrInvalid, DedupWindowAttribute, text, shard.MaxWindowMs)
	case isGroupTopic(spec.Name):
		return fmt.Errorf("%w %s on %q: a message keeps its id through retries, which would be taken for repeats", ErrInvalid, DedupWindowAttribute, spec.Name)
	}
	return nil
}

// claim is a record whose id must be tied to one queue before it is stored, since a client
// repeats a send to another queue, and so perhaps to another shard.
type claim struct {
	shard.Conditions
	record int
	queue  Queue
}

func (b *Batch) conditionsFor(q Queue, r *message.Record) (conditions shard.Conditions) {
	text := q.Topic.Attributes[DedupWindowAttribute]
	// The stamp tells a half message's repeats. Another with its id is of another transaction, which may end otherwise.
	if text == "" || len(r.ID) == 0 || b.Stamp.Number > 0 && r.Hold.Kind == message.Half {
		return conditions
	}
	conditions.WindowMs, _ = strconv.ParseInt(text, 10, 64) // checked when it was set
	if conditions.WindowMs > 0 {
		conditions.ID = shard.HashID(r.ID)
		// What a stamp stored is told by queue, so its records stay where they were put.
		if b.Stamp.Number == 0 {
			b.claims = append(b.claims, claim{conditions, b.Len(), q})
		}
	}
	return conditions
}

// claimIDs sends each repeat to the queue that its id went to first, which stores it once.
// It waits for a commit, so that a connection's later sends stay behind this one.
func (b *Broker) claimIDs(batch *Batch) error {
	byTopic := map[*catalog.Topic][]*claim{}
	for i := range batch.claims {
		c := &batch.claims[i]
		byTopic[c.queue.Topic] = append(byTopic[c.queue.Topic], c)
	}
	moved := make([]Queue, batch.Len())
	var calls errgroup.Group
	for topic, claims := range byTopic {
		calls.Go(func() error { return b.claimIn(topic, claims, moved) })
	}
	if err := calls.Wait(); err != nil {
		return fmt.Errorf("%w: nothing was stored, as message ids could not be compared: %s", ErrUnavailable, err.Error())
	}
	batch.redirect(moved)
	return nil
}

func (b *Broker) claimIn(topic *catalog.Topic, claims []*claim, moved []Queue) error {
	command := &shardpb.ClaimIDs{Queue: uint64(topic.Queues[0]), WindowMs: claims[0].WindowMs}
	for _, c := range claims {
		command.Hashes, command.Numbers = append(command.Hashes, c.ID[:]...), append(command.Numbers, uint32(c.queue.Number))
	}
	// A shard answers every command, if only to say that it cannot.
	numbers, err := control(context.Background(), b.shardOf(Queue{Topic: topic}), &shardpb.Command{Kind: &shardpb.Command_ClaimIds{ClaimIds: command}})
	for i, number := range numbers {
		if number < shard.Repeated {
			continue // the first, or of a deleted topic, which the send itself reports
		}
		b.holdMetrics.repeats.Inc()
		first := Queue{topic, int(number - shard.Repeated)}
		if err := first.check(); err != nil {
			return err
		} else if first != claims[i].queue {
			moved[claims[i].record] = first
		}
	}
	return err
}

// redirect builds the batch again if any record has a queue in moved.
func (b *Batch) redirect(moved []Queue) {
	if !slices.ContainsFunc(moved, func(q Queue) bool { return q.Topic != nil }) {
		return
	}
	old := *b
	b.parts, b.inUse, b.records = nil, 0, nil
	for i, record := range old.records {
		from := &old.parts[record.part]
		in, id := from.shard, message.QueueID(0)
		if to := moved[i]; to.Topic != nil {
			if in, id = to.shard(), to.ID(); b.Redirected != nil {
				b.Redirected(i, to)
			}
		}
		part, _ := b.beginRecord(in)
		part.AddCopy(&from.Append, int(record.startsAt), id)
	}
}
