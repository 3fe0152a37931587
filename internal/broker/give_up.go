package broker

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

// GiveUp makes a dead letter of the first message that a reader has not finished in a queue, so that it
// can go on. The caller names the offset too: if the reader has moved meanwhile, nothing happens.
func (s *Session) GiveUp(ctx context.Context, r Reader, at Position, checkOnly bool) error {
	const what = "message made a dead letter"
	q, whose := at.Queue, r.resource()
	if err := s.mayChange(what, auth.Manage, whose); err != nil {
		return err
	} else if err := cmp.Or(s.MayOnTopic(auth.See, q.Topic), q.check()); err != nil {
		return err
	} else if (r.Group == nil) != (q.Topic.Work != nil) {
		return fmt.Errorf("%w topic %q: no group reads an AMQP queue's", ErrInvalid, q.Topic.Name)
	}
	s = s.Vouched()
	lends, err := s.checkIsHead(ctx, r, at)
	if err != nil || checkOnly {
		return err
	}
	if lends {
		err = s.b.doom(ctx, q, shard.LedgerID{Group: r.groupID(), Queue: q.ID()}, at.Offset)
	} else {
		err = s.passOver(ctx, r, at)
	}
	return s.Audited(err, what, whose.Kind.String(), whose.Name, "in", q.Topic.Name, "queue", q.Number, "offset", at.Offset)
}

// checkIsHead takes a group without a cursor to be at the queue's start, as its lag does.
func (s *Session) checkIsHead(ctx context.Context, r Reader, at Position) (lends bool, _ error) {
	q := at.Queue
	if r.Group == nil { // only an open desk moves dead letters on
		if _, err := s.Depth(ctx, Source{Topic: r.Work}, false); err != nil {
			return false, err
		}
	}
	all, err := s.b.situationsIn(ctx, q.shard(), r.groupID(), []message.QueueID{q.ID()})
	i := slices.IndexFunc(all, func(situation Situation) bool { return situation.Queue == q.ID() })
	switch {
	case err != nil || i < 0:
		return false, cmp.Or(err, notFound(ErrNoTopic, q.Topic.Name))
	case all[i].Messages == 0 || all[i].Head != at.Offset:
		return false, fmt.Errorf("%w: offset %d is not the first unfinished message of queue %d, where the reader is at %d; see `plaitmq why`",
			ErrRefused, at.Offset, q.Number, all[i].Head)
	case all[i].Lends:
		return true, nil
	}
	return false, s.CheckSeek(ctx, r.Group)
}

// passOver stores the dead letter first, and only once however often it is repeated.
func (s *Session) passOver(ctx context.Context, r Reader, at Position) error {
	found, err := s.b.messageAt(ctx, at.Queue, at.Offset)
	if err == nil {
		err = s.setAside(ctx, r.Group.Name, ReasonRejected, []Found{*found})
	}
	if err == nil {
		_, err = s.Seek(ctx, r.Group, []Position{{at.Queue, at.Offset + 1}})
	}
	return err
}

// doom gives a work queue's message the one reason for which it is parked if nothing else takes it.
func (b *Broker) doom(ctx context.Context, q Queue, id shard.LedgerID, offset int64) error {
	change := id.Change(shardpb.LeaseChange_DOOM, Bounds{Start: offset, End: offset + 1})
	if change.Reason = uint32(Rejected); id.Group == 0 {
		change.Reason = uint32(ReturnedTooOften)
	}
	_, err := wait(ctx, func(done func([]int64, error)) { b.shardOf(q).Submit(shard.Leases(change), done) })
	return err
}
