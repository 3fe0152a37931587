package broker

import (
	"context"
	"errors"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
)

// StoredFrom is StoredAt for the first message at or after an offset, which compaction may have taken.
func (s *Session) StoredFrom(ctx context.Context, q Queue, from int64) (offset, storedAtMs int64, err error) {
	if err := s.MayOnTopic(auth.See, q.Topic); err != nil {
		return from, 0, err
	}
	if !q.Topic.Compacts() { // the index then nearly always knows
		if storedAtMs, err = s.StoredAt(ctx, q, from); !errors.Is(err, ErrNoMessage) {
			return from, storedAtMs, err
		}
	} else if err := q.check(); err != nil {
		return from, 0, err
	}
	var read shard.Read
	request := ReadRequest{Queue: q, Offset: from, MaxCount: 1, MaxBytes: s.b.MaxRecordBytes()}
	for ctx.Err() == nil {
		result, err := s.b.read(ctx, &request, &read)
		for i := 0; i < len(read.Records) && err == nil && storedAtMs == 0; i++ {
			err = new(unpacker).each(&read.Records[i], func(m *message.Stored) bool {
				if m.Offset >= from {
					offset, storedAtMs = m.Offset, m.StoredAtMs
				}
				return storedAtMs == 0
			})
		}
		if err != nil || storedAtMs != 0 {
			return max(offset, from), storedAtMs, err
		} else if request.Offset = max(result.Next, result.Start); request.Offset >= result.End {
			return request.Offset, 0, noMessage(q, from)
		}
		request.MaxBytes = max(request.MaxBytes, result.NeedBytes)
	}
	return from, 0, ctx.Err()
}

// StoredBefore is StoredAt for the last message before an offset.
func (s *Session) StoredBefore(ctx context.Context, q Queue, before int64) (offset, storedAtMs int64, err error) {
	if err := s.MayOnTopic(auth.See, q.Topic); err != nil {
		return 0, 0, err
	}
	offset = -1
	// It is nearly always the neighbour. Otherwise the search halves the gap.
	for low, high, probe := int64(0), before, before-1; low < high; probe = low + (high-low)/2 {
		found, atMs, err := s.StoredFrom(ctx, q, probe)
		switch {
		case err == nil && found < before:
			offset, storedAtMs, low = found, atMs, found+1
		case err == nil || errors.Is(err, ErrNoMessage):
			high = probe
		default:
			return 0, 0, err
		}
	}
	if offset < 0 {
		return 0, 0, noMessage(q, before-1)
	}
	return offset, storedAtMs, nil
}
