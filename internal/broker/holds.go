package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

const (
	// MaxDelay is how far ahead a message can be scheduled.
	MaxDelay = 366 * 24 * time.Hour

	maxVerdictsInFlight = 1 << 16
)

// The errors of a change to a hold or a dead letter.
var (
	// ErrSettled means that it was decided, delivered or ended before, and stays so.
	ErrSettled = errors.New("already settled")
	// ErrContradicted is the ErrSettled of a verdict whose opposite came first.
	ErrContradicted = fmt.Errorf("%w the other way, and the first verdict stands", ErrSettled)
)

// Checks says how a half message's producers are asked for its verdict.
type Checks struct {
	After, Interval time.Duration
	Max             int
	// RollbackAge is how old a message must be for a check's rollback to count.
	RollbackAge time.Duration
}

// HoldID names a hold.
type HoldID struct {
	Queue  Queue
	Offset int64 // in the hidden queue
}

// Locator is the id that the producer was given.
func (id HoldID) Locator() int64 { return Locator(id.Queue.ID(), id.Offset+message.HeldOffset) }

func (id HoldID) place() message.Place {
	return message.Place{Queue: id.Queue.ID().Held(), Offset: id.Offset}
}

// TimerAt is the Hold for a record that is to be seen from a time on. One that has come needs none.
func (s *Session) TimerAt(deliverAtMs int64) (message.Hold, error) {
	now := s.b.Now()
	if deliverAtMs <= now.UnixMilli() {
		return message.Hold{}, nil
	}
	return message.Hold{Kind: message.Timer, DeliverAtMs: deliverAtMs}, checkDue(deliverAtMs, now)
}

// TimerAfter is TimerAt for a count of units from now.
func (s *Session) TimerAfter(count int64, unit time.Duration) (message.Hold, error) {
	if count <= 0 {
		return message.Hold{}, nil
	} else if count > int64(MaxDelay/unit) {
		return message.Hold{}, fmt.Errorf("%w delay: it may be %d days at most", ErrInvalid, MaxDelay/(24*time.Hour))
	}
	return message.Hold{Kind: message.Timer, DeliverAtMs: s.b.msAfter(time.Duration(count) * unit)}, nil
}

// msAfter rounds up, so that nothing comes early.
func (b *Broker) msAfter(wait time.Duration) int64 {
	return b.Now().Add(wait + time.Millisecond - 1).UnixMilli()
}

func checkDue(dueMs int64, now time.Time) error {
	if latest := now.Add(MaxDelay); dueMs > latest.UnixMilli() {
		return fmt.Errorf("%w delivery time %d: the latest is %d days ahead, %d in Unix milliseconds",
			ErrInvalid, dueMs, MaxDelay/(24*time.Hour), latest.UnixMilli())
	}
	return nil
}

// HalfHold is the Hold for a half message. After a commit it still waits for timer, if
// that is one. checkAfterSeconds is below 0 unless the producer has asked for a time.
func (s *Session) HalfHold(producerGroup string, checkAfterSeconds int64, timer message.Hold) (message.Hold, error) {
	if err := s.May(auth.Write, auth.Transaction(producerGroup)); err != nil {
		return message.Hold{}, err
	}
	wait := s.b.opts.Checks.After
	if checkAfterSeconds > int64(MaxDelay/time.Second) {
		return message.Hold{}, fmt.Errorf("%w wait of %d s before the first check: the limit is %d", ErrInvalid, checkAfterSeconds, MaxDelay/time.Second)
	} else if checkAfterSeconds >= 0 {
		wait = time.Duration(checkAfterSeconds) * time.Second
	}
	hold := message.Hold{Kind: message.Half, DeliverAtMs: timer.DeliverAtMs, CheckAtMs: s.b.msAfter(wait), Owner: ownerOf(producerGroup)}
	return hold, checkGroupName(producerGroup)
}

// ownerOf is stored, and never 0.
func ownerOf(producerGroup string) uint64 { return xxhash.Sum64String(producerGroup) | 1 }

// Verdict is a producer's word on a half message.
type Verdict struct {
	Commit        bool
	ProducerGroup string
	// FromCheck means that it answers a check, perhaps while the local transaction runs.
	FromCheck bool
}

// Decide stores a verdict, unless there is one. It blocks while very many are on their way.
// done runs once and must not block. A repeat of the same verdict is no error, nor is a
// rollback that counts as unknown.
func (s *Session) Decide(id HoldID, v Verdict, done func(error)) {
	if err := cmp.Or(s.MayOnTopic(auth.Write, id.Queue.Topic), s.May(auth.Write, auth.Transaction(v.ProducerGroup))); err != nil {
		done(err)
		return
	}
	b, at := s.b, id.place()
	item := &shardpb.Settle_Item{Action: shardpb.Settle_ROLL_BACK, Queue: uint64(at.Queue), Offset: at.Offset, Owner: ownerOf(v.ProducerGroup)}
	if v.Commit {
		item.Action = shardpb.Settle_COMMIT
	}
	by := shard.ByProducer
	if v.FromCheck {
		by, item.StoredByMs = shard.ByCheck, b.Now().Add(-b.opts.Checks.RollbackAge).UnixMilli()
	}
	b.verdictSlots <- struct{}{}
	b.shardOf(id.Queue).Submit(shard.Control(settleCommand(by, item)), func(result []int64, err error) {
		<-b.verdictSlots
		if err == nil && result[0] != shard.Settled && result[0] != shard.TooYoung {
			err = settleError(id, result[0])
		}
		if errors.Is(err, ErrContradicted) {
			b.holdMetrics.disputes.Inc()
			b.opts.Logger.Warn("a half message got opposite verdicts; the first stands, so compare it with the producer's own records",
				"topic", id.Queue.Topic.Name, "id", id.Locator(), "producer_group", v.ProducerGroup, "ignored_commit", v.Commit)
		}
		done(err)
	})
}

// DecideAndWait is Decide for a caller that can block.
func (s *Session) DecideAndWait(ctx context.Context, id HoldID, v Verdict) error {
	_, err := wait(ctx, func(done func([]int64, error)) { s.Decide(id, v, func(err error) { done(nil, err) }) })
	return err
}

func settleCommand(by shard.Settler, items ...*shardpb.Settle_Item) *shardpb.Command {
	return &shardpb.Command{Kind: &shardpb.Command_Settle{Settle: &shardpb.Settle{Items: items, Settler: uint32(by)}}}
}

func settleError(id HoldID, result int64) error {
	switch result {
	case 0:
		return nil
	case shard.WrongOwner:
		return fmt.Errorf("%w: half message %d of topic %q belongs to another producer group", ErrDenied, id.Locator(), id.Queue.Topic.Name)
	case shard.Settled:
		return ErrSettled
	case shard.Contradicted:
		return ErrContradicted
	}
	return fmt.Errorf("%w: topic %q has no such timer or half message with id %d", ErrNoMessage, id.Queue.Topic.Name, id.Locator())
}
