package broker

import (
	"context"
	"math"

	"github.com/plaitmq/plaitmq/internal/format/kafka"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

// readWhole is readMessages for a request that takes records as they were stored.
func (l *leasing) readWhole(ctx context.Context, request ReadRequest, take func(*message.Stored)) (ReadResult, error) {
	var read shard.Read
	left := request.MaxCount
	request.MaxCount = math.MaxInt32
	result, err := l.s.b.read(ctx, &request, &read)
	for _, record := range read.Records {
		had := left
		next, walkErr := eachOffset(&record, request.Offset, func(offset int64) bool {
			if shard.NextWithin(request.only, offset) == offset {
				if left == 0 {
					return false
				}
				left--
				take(&message.Stored{Queue: record.Queue, Offset: offset})
			}
			return true
		})
		if left < had {
			l.into.Records, l.into.Bytes = append(l.into.Records, record), l.into.Bytes+len(record.Payload)
			l.s.b.countOut(had-left, len(record.Payload))
		}
		if left == 0 || walkErr != nil {
			result.Next = next
			return result, walkErr
		}
	}
	return result, err
}

// eachOffset visits the offsets at which a record has a message, from one on, and returns the one that was refused
// or else the record's end. Only a batch that compaction has thinned is unpacked for that.
func eachOffset(record *message.Stored, from int64, visit func(int64) bool) (int64, error) {
	end := record.Offset + int64(record.Count)
	if !record.Marker && isBatch(record) && kafka.RecordCount(record.Payload) < record.Count {
		var u unpacker
		defer u.reader.Close()
		if err := u.open(record, from); err != nil {
			return from, err
		}
		return u.walk(record, from, func(m *message.Stored) bool { return visit(m.Offset) })
	}
	for offset := max(from, record.Offset); offset < end && !record.Marker; offset++ {
		if !visit(offset) {
			return offset, nil
		}
	}
	return end, nil
}

// roundUp spares a large batch being sent again for each few of its messages.
func (l *leasing) roundUp(ctx context.Context, share *leaseShare, pick shard.Pick) []*shardpb.LeaseChange {
	const maxAdded = 16 << 10
	last, record := l.into.Messages[len(l.into.Messages)-1], &l.into.Records[len(l.into.Records)-1]
	from, end := message.Place{Queue: last.Queue, Offset: last.Offset + 1}, record.Offset+int64(record.Count)
	pick.Queues, pick.MaxCount, pick.Picked = []message.Place{from}, int(min(end-from.Offset, maxAdded)), nil
	if pick.MaxCount == 0 || share.in.Query(ctx, &pick) != nil || len(pick.Picked) == 0 {
		return nil
	}
	var fates []fate
	picked := pick.Picked[0].Messages
	_, _ = eachOffset(record, from.Offset, func(offset int64) bool { // it has been unpacked once
		if fates = passTo(picked, fates, offset); len(fates) < len(picked) && picked[len(fates)].Offset == offset {
			l.keep(&message.Stored{Queue: last.Queue, Offset: offset}, last.In, &picked[len(fates)], 0)
			fates = append(fates, wanted)
		}
		return len(fates) < len(picked)
	})
	_, lend := l.decide(pick.Picked[0], fates, &from) // the next request settles the gaps
	lend.Holder = pick.Holder
	return []*shardpb.LeaseChange{lend}
}
