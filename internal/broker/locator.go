package broker

import (
	"context"
	"fmt"
	"math"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/message"
)

// A locator is the low bits of a queue's id, which no two live queues share, above a
// bit that is set for a hold, and the low bits of an offset.
const (
	locatorSlotShift  = 63 - catalog.SlotBits
	locatorHeld       = 1 << (locatorSlotShift - 1)
	locatorOffsetMask = locatorHeld - 1
)

// Locator names a message in 63 bits, the same on every replica and after any
// rewrite of the files. RocketMQ clients know it as commitLogOffset. The offset may
// include message.HeldOffset.
func Locator(q message.QueueID, offset int64) int64 {
	locator := int64(q<<locatorSlotShift)&math.MaxInt64 | offset&locatorOffsetMask
	if offset&message.HeldOffset != 0 {
		locator |= locatorHeld
	}
	return locator
}

func (b *Broker) queueByID(id message.QueueID) (Queue, bool) {
	topic, number := b.catalog.QueueInSlot(id.Visible())
	return Queue{topic, number}, topic != nil && topic.Queues[number] == id.Visible()
}

func (s *Session) queueOfLocator(ctx context.Context, locator int64) (Queue, error) {
	if err := s.LoggedIn(); err != nil {
		return Queue{}, err
	}
	slot := message.QueueID(locator >> locatorSlotShift)
	topic, number := s.b.catalog.QueueInSlot(slot)
	if topic == nil {
		if err := s.Sync(ctx); err != nil {
			return Queue{}, err
		}
		topic, number = s.b.catalog.QueueInSlot(slot)
	}
	if topic == nil || locator < 0 {
		return Queue{}, fmt.Errorf("%w: id %d is of no queue", ErrNoMessage, locator)
	} else if s.MayOnTopic(auth.See, topic) != nil {
		return Queue{}, &DeniedError{User: s.principal.User, Action: auth.See, Resource: auth.Topic(""), Unnamed: true}
	}
	return Queue{topic, number}, nil
}

// HoldOf returns the hold that a Locator would name. It waits only if the topic is new to this node.
func (s *Session) HoldOf(ctx context.Context, locator int64) (HoldID, error) {
	if locator&locatorHeld == 0 {
		return HoldID{}, fmt.Errorf("%w: id %d is not that of a timer or half message", ErrNoMessage, locator)
	}
	q, err := s.queueOfLocator(ctx, locator)
	return HoldID{q, locator & locatorOffsetMask}, err
}

// FindByLocator returns the message that a Locator names. For a hold that is the copy in
// its queue, once it has been released.
func (s *Session) FindByLocator(ctx context.Context, locator int64) (Found, error) {
	q, err := s.queueOfLocator(ctx, locator)
	if err == nil {
		err = s.MayOnTopic(auth.Read, q.Topic)
	}
	if err != nil {
		return Found{}, err
	}
	offset := locator & locatorOffsetMask
	if locator&locatorHeld != 0 {
		offset, err = s.releasedTo(ctx, HoldID{q, offset})
	}
	if err != nil {
		return Found{}, err
	}
	status, err := s.Status(ctx, q)
	if err != nil {
		return Found{}, err
	}
	var found Found
	wanted := status.Start + (offset-status.Start)&locatorOffsetMask
	_, err = s.Read(ctx, ReadRequest{Queue: q, Offset: wanted, MaxCount: 1, MaxBytes: math.MaxInt32}, func(r *message.Stored) {
		found = own(r, q)
	})
	if err == nil && (found.Queue == 0 || found.Offset != wanted) {
		return Found{}, noMessage(q, offset)
	}
	return found, err
}
