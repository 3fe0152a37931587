package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/shard"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

// Cursor is the next offset that a group will read. After Seek it is Seeking, and
// commits are ignored until Resume.
type Cursor = shard.Cursor

// Position is an offset in a queue.
type Position struct {
	Queue  Queue
	Offset int64
}

// From says where a group without a cursor begins.
type From int

// The places to begin.
const (
	FromFirst From = iota
	FromLast
)

// Direction says whether a commit may move a cursor back.
type Direction int

const (
	// EitherWay is for a reader that chooses its own position.
	EitherWay Direction = iota
	// OnlyForward is for one that never goes back by itself. A commit of its that comes
	// late, through another node or from a queue's former reader, then does no harm.
	OnlyForward
)

func (d Direction) mode() shardpb.SetCursors_Mode {
	if d == OnlyForward {
		return shardpb.SetCursors_ADVANCE
	}
	return shardpb.SetCursors_COMMIT
}

// A queue that has outgrown this is not young, however new.
const maxYoungMessages = 1_000_000

// Cursor returns a group's position, as of every earlier Commit, and every CommitSoon
// on this node.
func (s *Session) Cursor(ctx context.Context, g *catalog.Group, q Queue) (Cursor, error) {
	if err := s.mayAsGroup(auth.See, g, q); err != nil {
		return Cursor{}, err
	}
	status, err := s.b.cursorStatus(ctx, g, q, shard.QueueStatus{})
	return status.Cursor, err
}

// PeekCursor is Cursor without the round trip that proves the leader is still one. It
// is cheap enough for every pull, and may be out of date during a change of leader.
func (s *Session) PeekCursor(ctx context.Context, g *catalog.Group, q Queue) (Cursor, error) {
	if err := s.mayAsGroup(auth.See, g, q); err != nil {
		return Cursor{}, err
	}
	status, err := s.b.cursorStatus(ctx, g, q, shard.QueueStatus{Unconfirmed: true})
	return status.Cursor, err
}

func (b *Broker) cursorStatus(ctx context.Context, g *catalog.Group, q Queue, ask shard.QueueStatus) (shard.QueueStatus, error) {
	if err := q.check(); err != nil {
		return shard.QueueStatus{}, err
	}
	// In this order, a commit that is applied between the two looks is not missed.
	commits, count := b.commits.pending(cursorID{g.ID, q.ID(), b.shardOf(q)})
	ask.Group = g.ID
	status, err := b.queueStatus(ctx, q, ask)
	for i := 0; i < count && !status.Cursor.Seeking; i++ {
		status.Cursor = Cursor{Offset: min(max(commits[i].after(status.Cursor.Offset), status.Start), status.End), Exists: true}
	}
	return status, err
}

func checkCommit(q Queue, offset int64) error {
	if offset < 0 {
		return fmt.Errorf("%w offset %d: it cannot be negative", ErrInvalid, offset)
	}
	return q.check()
}

// Commit moves a cursor, at most to the queue's end. It is durable on return.
func (s *Session) Commit(ctx context.Context, g *catalog.Group, q Queue, offset int64, direction Direction) error {
	if err := s.maySteer(g, q); err != nil {
		return err
	}
	_, err := s.setCursor(ctx, direction.mode(), g, q, offset)
	return err
}

// CommitSoon is a Commit that nobody waits for. It is submitted within 50 ms.
func (s *Session) CommitSoon(g *catalog.Group, q Queue, offset int64, direction Direction) error {
	if err := s.maySteer(g, q); err != nil {
		return err
	}
	if err := checkCommit(q, offset); err != nil {
		return err
	}
	id := cursorID{g.ID, q.ID(), s.b.shardOf(q)}
	// Idle clients repeat their offsets every few seconds; that need not touch the disk.
	_, pending := s.b.commits.pending(id)
	if local := id.shard.Local(); pending > 0 || local == nil || !local.HasCursor(id.group, id.queue, offset) {
		s.b.commits.add(id, pendingCommit{offset, direction})
	}
	return nil
}

// Resume ends Seeking, if offset is where the cursor was moved to. A front end calls
// it once a member has taken the new position up.
func (s *Session) Resume(ctx context.Context, g *catalog.Group, q Queue, offset int64) error {
	if err := s.maySteer(g, q); err != nil {
		return err
	}
	_, err := s.setCursor(ctx, shardpb.SetCursors_RESUME, g, q, offset)
	return err
}

// CheckSeek returns why Seek would be refused now.
func (s *Session) CheckSeek(ctx context.Context, g *catalog.Group) error {
	if err := s.MayOnGroup(auth.Manage, g); err != nil {
		return err
	}
	return s.b.checkNoMembers(ctx, g, "nothing was moved")
}

// Seek moves a group's cursors for an operator, each to within its queue's bounds,
// and returns where they are now. Commits of members that do not know yet are ignored.
// It is refused while the group has members of Kafka's consumer protocols.
func (s *Session) Seek(ctx context.Context, g *catalog.Group, positions []Position) ([]Position, error) {
	if err := s.mayChange("group moved", auth.Manage, auth.Group(g.Name)); err != nil {
		return nil, err
	}
	for _, p := range positions {
		if err := s.MayOnTopic(auth.See, p.Queue.Topic); err != nil {
			return nil, s.Audited(err, "group moved", "group", g.Name)
		}
	}
	if err := s.CheckSeek(ctx, g); err != nil || len(positions) == 0 {
		return nil, err
	}
	first := positions[0].Queue
	moved, err := s.setCursors(ctx, shardpb.SetCursors_SEEK, g, positions)
	// One shard's refusal says nothing of the others.
	if errors.Is(err, ErrUnavailable) && slices.ContainsFunc(positions, func(p Position) bool { return p.Queue.shard() != first.shard() }) {
		err = fmt.Errorf("%w: some queues may have been moved: %s", ErrOutcomeUnknown, err.Error())
	}
	if errors.Is(err, ErrOutcomeUnknown) {
		s.b.tellOfSeek(g, positions)
	}
	if s.Audited(err, "group moved", "group", g.Name, "topic", first.Topic.Name, "queues", len(positions)) != nil {
		return nil, err
	}
	s.b.tellOfSeek(g, moved)
	if err = s.b.checkNoMembers(ctx, g, "one that joined during the move may undo it"); errors.Is(err, ErrUnavailable) {
		err = fmt.Errorf("%w: %w", ErrOutcomeUnknown, err)
	}
	return moved, err
}

func (s *Session) setCursor(ctx context.Context, mode shardpb.SetCursors_Mode, g *catalog.Group, q Queue, offset int64) (int64, error) {
	if err := checkCommit(q, offset); err != nil {
		return 0, err
	}
	moved, err := s.setCursors(ctx, mode, g, []Position{{q, offset}})
	if err != nil {
		return 0, err
	}
	return moved[0].Offset, nil
}

func (s *Session) setCursors(ctx context.Context, mode shardpb.SetCursors_Mode, g *catalog.Group, positions []Position) ([]Position, error) {
	moved := slices.Clone(positions)
	pointers := make([]*Position, len(moved))
	for i := range moved {
		pointers[i] = &moved[i]
	}
	err := byShard(s.b, pointers, func(p *Position) Queue { return p.Queue }, func(in *cluster.Shard, share []*Position) error {
		cursors := make([]*shardpb.SetCursors_Cursor, len(share))
		for i, position := range share {
			cursors[i] = &shardpb.SetCursors_Cursor{Group: uint64(g.ID), Queue: uint64(position.Queue.ID()), Offset: position.Offset}
		}
		offsets, err := s.b.commits.set(ctx, in, mode, cursors...)
		for i, offset := range offsets {
			if share[i].Offset = offset; offset == shard.Refused {
				return s.b.deletedMeanwhile(g, share[i].Queue)
			}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return moved, nil
}

func (b *Broker) deletedMeanwhile(g *catalog.Group, q Queue) error {
	if now := b.catalog.Group(g.Name); now == nil || now.ID != g.ID {
		return fmt.Errorf("%w: %q was deleted", ErrNoGroup, g.Name)
	}
	return fmt.Errorf("%w: %q was deleted", ErrNoTopic, q.Topic.Name)
}

// StartOffset is where a group without a cursor begins. FromLast is the first
// message stored since the group subscribed, so that it skips nothing that was sent
// while it was starting. RocketMQ applications expect it to read a young queue from
// the start, so it does, unless the group is StrictLast.
func (s *Session) StartOffset(ctx context.Context, g *catalog.Group, q Queue, from From) (int64, error) {
	if err := s.mayAsGroup(auth.See, g, q); err != nil {
		return 0, err
	}
	status, err := s.Status(ctx, q)
	if err != nil || from == FromFirst || status.Start == status.End {
		return status.Start, err
	}
	if !g.StrictLast && status.Start == 0 && status.End <= maxYoungMessages {
		_, firstMs, err := s.StoredFrom(ctx, q, 0)
		if err == nil && s.b.cluster.Now().Sub(time.UnixMilli(firstMs)) < s.b.opts.YoungTopicAge {
			return 0, nil
		} else if err != nil && !errors.Is(err, ErrNoMessage) {
			return 0, err
		}
	}
	// The group may have subscribed through another node a moment ago.
	if err := s.Sync(ctx); err != nil {
		return 0, err
	}
	if sinceMs, subscribed := cmp.Or(s.b.catalog.Group(g.Name), g).Subscriptions[q.Topic.Name]; subscribed {
		return s.OffsetAt(ctx, q, sinceMs)
	}
	return status.End, nil
}

// Begin returns a group's cursor, first storing StartOffset as the cursor if there is none.
func (s *Session) Begin(ctx context.Context, g *catalog.Group, q Queue, from From) (int64, error) {
	if err := s.maySteer(g, q); err != nil {
		return 0, err
	}
	cursor, err := s.Cursor(ctx, g, q)
	if err != nil || cursor.Exists {
		return cursor.Offset, err
	}
	start, err := s.StartOffset(ctx, g, q, from)
	if err != nil {
		return 0, err
	}
	return s.setCursor(ctx, shardpb.SetCursors_BEGIN, g, q, start)
}

// Settle returns once every CommitSoon on this node can be seen from the others.
func (s *Session) Settle(ctx context.Context) { s.b.commits.settle(ctx) }
