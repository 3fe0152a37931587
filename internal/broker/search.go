package broker

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
)

// OffsetAt returns the first message stored at or after a time, or else the queue's end.
func (s *Session) OffsetAt(ctx context.Context, q Queue, timeMs int64) (int64, error) {
	if err := s.MayOnTopic(auth.See, q.Topic); err != nil {
		return 0, err
	}
	if err := q.check(); err != nil {
		return 0, err
	}
	search := shard.OffsetAt{Queue: q.ID(), TimeMs: timeMs}
	err := s.b.shardOf(q).Query(ctx, &search)
	return search.Offset, err
}

// StoredAt returns when a message was stored, in milliseconds.
func (s *Session) StoredAt(ctx context.Context, q Queue, offset int64) (int64, error) {
	if err := s.MayOnTopic(auth.See, q.Topic); err != nil {
		return 0, err
	}
	if err := q.check(); err != nil {
		return 0, err
	}
	stored := shard.StoredAt{Queue: q.ID(), Offset: offset}
	if err := s.b.shardOf(q).Query(ctx, &stored); err != nil || stored.Found {
		return stored.TimeMs, err
	}
	return 0, noMessage(q, offset)
}

func noMessage(q Queue, offset int64) error {
	return fmt.Errorf("%w: offset %d of topic %q, queue %d", ErrNoMessage, offset, q.Topic.Name, q.Number)
}

// Found is a message that a search returned. It owns its memory.
type Found struct {
	message.Stored
	In Queue
}

func own(r *message.Stored, in Queue) Found {
	found := Found{*r, in}
	if found.Payload = bytes.Clone(r.Payload); r.Message != nil {
		found.Message = r.Message.Clone()
	}
	return found
}

// KeyRequest asks for a topic's messages by a key or by the producer's id.
type KeyRequest struct {
	Topic        *catalog.Topic
	Key          string // which may be escaped; see message.FromText
	FromMs, ToMs int64  // ToMs 0 has no end
	Queues       []int  // if not nil, only these of the topic's queues
	MaxCount     int
	MaxBytes     int // of payloads; the first message comes whatever its size
}

// FindByKey returns the messages that have exactly the key, newest first.
func (s *Session) FindByKey(ctx context.Context, request KeyRequest) ([]Found, error) {
	if err := s.MayOnTopic(auth.Read, request.Topic); err != nil {
		return nil, err
	}
	if !isSearchable(request.Topic) {
		return nil, Queue{Topic: request.Topic}.checkReadable()
	} else if request.MaxCount < 1 {
		return nil, nil
	}
	request.Key = string(message.FromText([]byte(request.Key)))
	var queues []Queue
	for number := range request.Topic.Queues {
		if request.Queues == nil || slices.Contains(request.Queues, number) {
			queues = append(queues, Queue{request.Topic, number})
		}
	}
	var mu sync.Mutex
	var all []Found
	err := byShard(s.b, queues, itself, func(in *cluster.Shard, queues []Queue) error {
		found, err := request.searchIn(ctx, in, queues)
		mu.Lock()
		defer mu.Unlock()
		all = append(all, found...)
		return err
	})
	if err != nil {
		return nil, err
	}
	all = slices.DeleteFunc(all, func(f Found) bool { return s.MayReadMessage(f.In.Topic, &f.Stored) != nil })
	slices.SortStableFunc(all, func(a, b Found) int { return cmp.Compare(b.StoredAtMs, a.StoredAtMs) })
	return all[:request.fitting(all)], nil
}

func itself(q Queue) Queue { return q }

// fitting is how many of found are within the request's limits.
func (r *KeyRequest) fitting(found []Found) int {
	total := 0
	for i := range found {
		if total += found[i].Size(); i == r.MaxCount || i > 0 && total > r.MaxBytes {
			return i
		}
	}
	return len(found)
}

func (r *KeyRequest) searchIn(ctx context.Context, in *cluster.Shard, queues []Queue) (found []Found, err error) {
	search := shard.FindKey{
		Queues: idsOf(queues), Hash: shard.HashKey([]byte(r.Key)), FromMs: r.FromMs, ToMs: cmp.Or(r.ToMs, math.MaxInt64),
		MaxCount: r.MaxCount, MaxBytes: min(r.MaxBytes, maxSearchStepBytes),
	}
	for {
		if err := in.Query(ctx, &search); err != nil {
			return nil, err
		}
		for i := 0; i < len(search.Records) && !r.isFull(found); i++ {
			record := &search.Records[i]
			if found, err = r.appendMatches(found, record, queues[slices.Index(search.Queues, record.Queue)]); err != nil {
				return nil, err
			}
		}
		if search.Resume == nil || r.isFull(found) {
			return found, nil
		}
		search.Before, search.Resume, search.Records = search.Resume, nil, nil
	}
}

func (r *KeyRequest) isFull(found []Found) bool {
	return len(found) >= r.MaxCount || r.fitting(found) < len(found)
}

// appendMatches adds a record's newest matches, newest first.
func (r *KeyRequest) appendMatches(found []Found, record *message.Stored, in Queue) ([]Found, error) {
	var matches []Found
	err := new(unpacker).each(record, func(m *message.Stored) bool {
		if hasKey(m, r.Key) {
			matches = append(matches[max(len(matches)+1-r.MaxCount, 0):], own(m, in))
		}
		return true
	})
	slices.Reverse(matches)
	return append(found, matches...), err
}

const maxSearchStepBytes = 8 << 20

func idsOf(queues []Queue) []message.QueueID {
	ids := make([]message.QueueID, len(queues))
	for i, q := range queues {
		ids[i] = q.ID()
	}
	return ids
}
