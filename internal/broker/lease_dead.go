package broker

import (
	"context"
	"slices"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
)

// groupRouter stores what a group has given up among its dead letters.
func (b *Broker) groupRouter(id message.GroupID) DeadLetterRouter {
	return func(ctx context.Context, from *catalog.Topic, dead []Dead) error {
		groups := b.catalog.Groups()
		at := slices.IndexFunc(groups, func(g *catalog.Group) bool { return g.ID == id })
		if at < 0 {
			return ErrUnavailable // this node has yet to hear of the group, or the shard of its end
		}
		s, group := b.Session(auth.Itself("the broker")), groups[at].Name
		topic, err := s.GroupTopic(ctx, catalog.DeadLetterPrefix, group)
		if err != nil {
			return err
		}
		batch := Batch{isCopy: true}
		var record message.Record
		for i := range dead {
			reason := ReasonExhausted
			if dead[i].Reason == Rejected {
				reason = ReasonRejected
			}
			if err := b.fillDeadLetter(&record, &dead[i].Stored, from, group, reason, dead[i].Returns); err != nil {
				return err
			}
			// A repeat has to meet its ticket, so they all go to the first queue.
			record.Ticket = dead[i].Ticket
			batch.add(Queue{Topic: topic}, &record, &shard.Conditions{})
		}
		offsets, err := s.SendAndWait(ctx, &batch)
		if _, err = Outcome(offsets, 0, err); err == nil {
			b.holdMetrics.deadLetters.Add(float64(len(dead)))
		}
		return err
	}
}

// fillDeadLetter makes a record that borrows from the stored message.
func (b *Broker) fillDeadLetter(record *message.Record, stored *message.Stored, from *catalog.Topic, group, reason string, tries int) error {
	m, err := b.copyOf(stored, from)
	if err != nil {
		return err
	}
	if from.Name != catalog.RetryPrefix+group {
		markOrigin(&m, from)
	}
	m.ReconsumeTimes += int32(tries)
	m.Properties.Set(ReasonHeader, reason)
	return m.Fill(record)
}
