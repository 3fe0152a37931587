package broker

import (
	"context"
	"math"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
)

// Dated is a message's offset and the time that its producer gave it.
type Dated struct{ Offset, BornAtMs int64 }

// FirstBornSince finds the first message that its producer dated at or after a time.
// As on Kafka, that may be one of an open or aborted transaction.
func (s *Session) FirstBornSince(ctx context.Context, q Queue, timeMs int64) (first Dated, found bool, err error) {
	if err := s.MayOnTopic(auth.See, q.Topic); err != nil {
		return first, false, err
	}
	s = s.Vouched()
	if err := q.checkReadable(); err != nil {
		return first, false, err
	}
	search := shard.BornSince{Queue: q.ID(), TimeMs: timeMs}
	for !found && err == nil {
		if err = s.b.shardOf(q).Query(ctx, &search); err != nil || search.Candidates.End == 0 {
			break
		}
		err = s.scan(ctx, q, search.Candidates, func(m Dated) bool {
			first, found = m, m.BornAtMs >= timeMs
			return !found
		})
		search.From = search.Candidates.End
	}
	return first, found, err
}

// LastBorn finds the first message with the latest time that a producer gave.
func (s *Session) LastBorn(ctx context.Context, q Queue) (last Dated, found bool, err error) {
	if err := s.MayOnTopic(auth.See, q.Topic); err != nil {
		return last, false, err
	}
	s = s.Vouched()
	if err := q.checkReadable(); err != nil {
		return last, false, err
	}
	search := shard.BornSince{Queue: q.ID(), TimeMs: math.MaxInt64}
	if err := s.b.shardOf(q).Query(ctx, &search); err != nil {
		return last, false, err
	}
	if last, found, err = s.FirstBornSince(ctx, q, search.LatestMs); found || err != nil {
		return last, found, err
	}
	// The latest was in the part of the first segment that retention has taken, or was compacted away.
	err = s.scan(ctx, q, Bounds{End: math.MaxInt64}, func(m Dated) bool {
		if !found || m.BornAtMs > last.BornAtMs {
			last, found = m, true
		}
		return true
	})
	return last, found, err
}

// scan visits the messages within bounds until visit returns false.
func (s *Session) scan(ctx context.Context, q Queue, within Bounds, visit func(Dated) bool) error {
	const stepBytes = 1 << 20
	request, more := ReadRequest{Queue: q, Offset: within.Start, MaxCount: 1, MaxBytes: stepBytes, isolation: shard.Everything}, true
	for more && ctx.Err() == nil {
		result, err := s.Read(ctx, request, func(r *message.Stored) { more = more && visit(Dated{r.Offset, bornAtMs(r)}) })
		if request.Offset = max(result.Next, result.Start); err != nil || request.Offset >= min(within.End, result.End) {
			return err
		}
		request.MaxCount, request.MaxBytes = min(16*request.MaxCount, 1<<16), max(result.NeedBytes, stepBytes)
	}
	return ctx.Err()
}
