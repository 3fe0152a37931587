package shard

import (
	"fmt"

	"github.com/plaitmq/plaitmq/internal/disk"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

// The results for a hold that was not changed as asked.
const (
	// UnknownHold means that there is none of that kind there.
	UnknownHold = -20 - iota
	// WrongOwner means that it belongs to another producer group.
	WrongOwner
	// Settled means that it has already been decided, delivered or ended.
	Settled
	// Contradicted means that it has the opposite verdict, which stands.
	Contradicted
	// TooYoung means that a rollback counts as unknown for now.
	TooYoung
)

func (s *state) settle(command *shardpb.Settle) error {
	for _, item := range command.Items {
		at := message.Place{Queue: message.QueueID(item.Queue), Offset: item.Offset}
		old, err := s.holdLocked(at)
		if err != nil {
			return err
		}
		h, result := old, int64(UnknownHold)
		switch item.Action {
		case shardpb.Settle_COMMIT, shardpb.Settle_ROLL_BACK, shardpb.Settle_RECHECK:
			result = h.decide(item, Settler(command.Settler), s.clockMs)
		case shardpb.Settle_CANCEL, shardpb.Settle_MOVE:
			result = h.changeTimer(item, Settler(command.Settler), s.clockMs)
		case shardpb.Settle_CHECKED, shardpb.Settle_POSTPONE, shardpb.Settle_PARK:
			result = h.reschedule(item)
		case shardpb.Settle_DROP:
			if h.State != NoHold {
				result = Settled
			} else if !at.Queue.IsHeld() && s.storesLocked(at) {
				h, result = Hold{State: Dropped, Settler: Settler(command.Settler), DueMs: s.clockMs}, 0
			}
		case shardpb.Settle_DISCARD:
			if s.droppedQueues.has(uint64(at.Queue.Visible())) {
				old, result = Hold{State: HoldState(item.SeenState), DueMs: item.SeenDueMs}, 0
			}
		default:
			return fmt.Errorf("action %d on a hold: %w", item.Action, disk.ErrNewerFormat)
		}
		if h.DueMs = max(h.DueMs, 0); h != old {
			s.putHold(at, old, h)
			s.noteHold(at, item.Action, &old, &h)
		}
		s.result = append(s.result, result)
	}
	return nil
}

// decide keeps the first verdict for good.
func (h *Hold) decide(item *shardpb.Settle_Item, by Settler, nowMs int64) int64 {
	rollBack := item.Action == shardpb.Settle_ROLL_BACK
	switch decided := h.State != Undecided && h.State != Parked; {
	case h.Kind != message.Half:
		return UnknownHold
	case item.Owner != 0 && item.Owner != h.Owner:
		return WrongOwner
	case rollBack && item.StoredByMs != 0 && h.StoredAtMs > item.StoredByMs:
		return TooYoung
	case decided && (item.Action == shardpb.Settle_RECHECK || rollBack == (h.State == Dropped)):
		return Settled
	case decided:
		h.Disputed = h.Disputed || by != ByOperator
		return Contradicted
	case item.Action == shardpb.Settle_RECHECK:
		h.State, h.DueMs, h.Checks = Undecided, item.DueMs, 0
		return 0
	case rollBack:
		h.State, h.DueMs = Dropped, nowMs
	case h.DeliverAtMs > 0:
		h.State, h.DueMs = Timed, h.DeliverAtMs
	default:
		h.State, h.DueMs = HalfCommitted, nowMs
	}
	h.Settler = by
	return 0
}

func (h *Hold) changeTimer(item *shardpb.Settle_Item, by Settler, nowMs int64) int64 {
	switch {
	case h.Kind == message.NotHeld || h.Kind == message.Half && h.State != Timed:
		return UnknownHold
	case h.State != Timed, h.Kind == message.Half && item.Action == shardpb.Settle_CANCEL: // its commit is final
		return Settled
	case item.Action == shardpb.Settle_CANCEL:
		h.State, h.DueMs, h.Settler = Dropped, nowMs, by
	default:
		h.DueMs, h.DeliverAtMs = item.DueMs, item.DueMs
	}
	return 0
}

func (h *Hold) reschedule(item *shardpb.Settle_Item) int64 {
	if !h.State.Pending() || uint32(h.State) != item.SeenState || h.DueMs != item.SeenDueMs {
		return Settled
	}
	switch h.DueMs = item.DueMs; {
	case h.State == Timed || h.State == HalfCommitted:
		h.State = Timed
	case item.Action == shardpb.Settle_CHECKED:
		h.State, h.Checks = Undecided, h.Checks+1
	case item.Action == shardpb.Settle_PARK:
		h.State = Parked
	}
	return 0
}
