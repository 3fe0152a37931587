package broker

import (
	"context"
	"fmt"
	"slices"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/shard"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

const maxSettledAtOnce = 4096

// Change is what can be done to a hold from outside.
type Change struct {
	action shardpb.Settle_Action
	dueMs  int64
	by     shard.Settler
}

// The changes to a half message, and those that end a timer.
var (
	Commit   = Change{action: shardpb.Settle_COMMIT, by: shard.ByOperator}
	RollBack = Change{action: shardpb.Settle_ROLL_BACK, by: shard.ByOperator}
	// Recheck asks the producers now, and gives a parked message all its checks again.
	Recheck = Change{action: shardpb.Settle_RECHECK, by: shard.ByOperator}
	Cancel  = Change{action: shardpb.Settle_CANCEL, by: shard.ByOperator}
	// Recall is Cancel by the producer.
	Recall = Change{action: shardpb.Settle_CANCEL, by: shard.ByProducer}
)

// MoveTo gives a timer a new time. One that has passed delivers it now.
func MoveTo(deliverAtMs int64) Change {
	return Change{action: shardpb.Settle_MOVE, dueMs: deliverAtMs, by: shard.ByOperator}
}

// Changed is the outcome for one hold. With ErrSettled, its state says how it ended and when.
type Changed struct {
	HoldID
	shard.Hold
	Err error
}

// ChangeHolds has an outcome for each id, in their order. A shard that fails holds up no other.
func (s *Session) ChangeHolds(ctx context.Context, ids []HoldID, change Change) ([]Changed, error) {
	for _, id := range ids {
		if err := s.mayChangeHold(id, change); err != nil {
			return nil, err
		}
	}
	now := s.b.Now()
	if err := checkDue(change.dueMs, now); err != nil {
		return nil, err
	}
	all, pointers := make([]Changed, len(ids)), make([]*Changed, len(ids))
	for i, id := range ids {
		all[i].HoldID, pointers[i] = id, &all[i]
	}
	change.dueMs = max(change.dueMs, now.UnixMilli())
	err := byShard(s.b, pointers, func(c *Changed) Queue { return c.Queue }, func(in *cluster.Shard, share []*Changed) error {
		for some := range slices.Chunk(share, maxSettledAtOnce) {
			change.apply(ctx, in, some)
		}
		return nil
	})
	if err == nil && change.by == shard.ByOperator {
		s.logChanged(all, change)
	}
	return all, err
}

// mayChangeHold lets a topic's producers cancel and move its timers. A verdict takes more.
func (s *Session) mayChangeHold(id HoldID, change Change) error {
	action := auth.Manage
	if change.action == shardpb.Settle_CANCEL || change.action == shardpb.Settle_MOVE {
		action |= auth.Write
	}
	if err := s.MayOnTopic(action, id.Queue.Topic); err != nil {
		return s.Audited(err, "hold changed", "action", change.action.String(), "topic", id.Queue.Topic.Name)
	}
	return nil
}

// logChanged makes one entry for each topic, with as many ids as fit.
func (s *Session) logChanged(all []Changed, change Change) {
	ids := map[string][]int64{}
	for _, c := range all {
		if c.Err == nil {
			ids[c.Queue.Topic.Name] = append(ids[c.Queue.Topic.Name], c.Locator())
		}
	}
	for topic, changed := range ids {
		s.logChange("hold changed", "action", change.action.String(), "topic", topic, "count", len(changed), "ids", changed[:min(len(changed), 20)])
	}
}

func (change Change) apply(ctx context.Context, in *cluster.Shard, share []*Changed) {
	var after shard.GetHolds
	var items []*shardpb.Settle_Item
	for _, c := range share {
		after.Places = append(after.Places, c.place())
		items = append(items, &shardpb.Settle_Item{Action: change.action, Queue: uint64(c.place().Queue), Offset: c.Offset, DueMs: change.dueMs})
	}
	results, err := control(ctx, in, settleCommand(change.by, items...))
	if err == nil {
		if err = in.Query(ctx, &after); err != nil {
			err = fmt.Errorf("%w: %s", ErrOutcomeUnknown, err.Error())
		}
	}
	for i, c := range share {
		if c.Err = err; err == nil {
			c.Hold, c.Err = after.Holds[i].Hold, settleError(c.HoldID, results[i])
		}
	}
}
