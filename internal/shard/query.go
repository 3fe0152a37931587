package shard

import (
	"context"
	"reflect"

	"github.com/plaitmq/plaitmq/internal/replica"
)

// Query is a question, with fields that the shard fills in with its answer. Its
// exported fields are all that another node needs to see.
type Query interface {
	answer(ctx context.Context, s *Shard) error
}

var queryTypes = func() map[string]reflect.Type {
	types := map[string]reflect.Type{}
	for _, q := range []Query{
		&Read{}, &QueueStatus{}, &GroupCursors{}, &StoredAt{}, &OffsetAt{}, &FindKey{}, &PlanTrim{}, &RenewLocks{},
		&ReleaseLocks{}, &AwaitEnd{}, &BornSince{}, &Flush{}, &Seal{}, &GroupRecords{}, &GroupSummaries{}, &CommittedOffsets{},
		&GetHolds{}, &ListHolds{}, &FirstUnsettled{}, &SpentHolds{},
		&TransactionalIDs{}, &QueueProducers{}, &Cleanable{}, &Depth{}, &Reserve{}, &Purge{}, &Pick{}, &AwaitReady{}, &AreSettled{},
		&FindClues{}, &Inspect{}, &Standings{}, &Situations{},
	} {
		types[QueryName(q)] = reflect.TypeOf(q).Elem()
	}
	return types
}()

// QueryName names a query's type for NewQuery.
func QueryName(q Query) string { return reflect.TypeOf(q).Elem().Name() }

// NewQuery returns an empty query, or nil for a name that this release does not know.
func NewQuery(name string) Query {
	if queryTypes[name] == nil {
		return nil
	}
	return reflect.New(queryTypes[name]).Interface().(Query)
}

// Query answers q, on the leader only. The answer reflects every command that was
// acknowledged before the call, except where the query's type says otherwise.
func (s *Shard) Query(ctx context.Context, q Query) error {
	term := s.replica.Status().Term
	if !s.replica.Status().Serving {
		return replica.ErrNotLeader
	}
	switch q := q.(type) {
	case *AwaitEnd:
		return q.wait(ctx, s)
	case *Pick, *AwaitReady: // a lease is checked when it is logged, so these need no barrier
		return q.answer(ctx, s)
	case *Flush:
		return s.replica.Sync()
	case *Seal:
		return s.replica.Seal(ctx)
	}
	if !s.AnswersAtOnce(q) {
		if err := s.replica.Barrier(ctx); err != nil {
			return err
		}
		// A follower passes a barrier too, and must not renew locks.
		if status := s.replica.Status(); !status.Serving || status.Term != term {
			return replica.ErrNotLeader
		}
	}
	if q, ok := q.(deskQuery); ok {
		return q.answer(ctx, s)
	}
	return s.replica.View(func() error { return q.answer(ctx, s) })
}

// AnswersAtOnce reports whether q needs no proof that this replica still leads.
func (s *Shard) AnswersAtOnce(q Query) bool {
	switch q := q.(type) {
	case *Read:
		return s.state.covers(q)
	case *QueueStatus:
		return q.Unconfirmed
	case *Cleanable:
		return q.Unconfirmed
	case *DueHolds, *Expired, *Reserve, *Pick:
		return true
	}
	return false
}

// Flush asks the leader to sync its log, which matters only under async flush.
type Flush struct{}

func (*Flush) answer(context.Context, *Shard) error { return nil }

// Seal asks the leader to end the open segment, and to answer once the checkpoint is durable.
// Only a checkpoint frees files, and gives effect to a Discard.
type Seal struct{}

func (*Seal) answer(context.Context, *Shard) error { return nil }
