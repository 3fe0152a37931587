package admin

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"slices"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/filter"
)

// query is one Query call. Its methods add to found.
type query struct {
	session          *broker.Session
	topic            *catalog.Topic // nil when an offset message id came alone
	sinceMs, untilMs int64
	largestRecord    int
	found            *answer
	truncated        bool
	before           []broker.Position // where a query for the newest goes on
}

func (s *service) Query(ctx context.Context, request *pb.QueryRequest) (*pb.QueryResponse, error) {
	q, err := newQuery(ctx, request)
	if err != nil {
		return nil, err
	}
	q.largestRecord = maxRequestBytes(s.broker)
	switch by := request.GetBy().(type) {
	case *pb.QueryRequest_Key:
		err = q.byWord(ctx, by.Key, func(m *pb.Message) bool { return m.GetId() != by.Key || slices.Contains(m.GetKeys(), by.Key) })
	case *pb.QueryRequest_Id:
		err = q.byWord(ctx, by.Id, func(m *pb.Message) bool { return m.GetId() == by.Id })
	case *pb.QueryRequest_OffsetMessageId:
		err = q.byOffsetMessageID(ctx, by.OffsetMessageId)
	case *pb.QueryRequest_Position:
		err = q.byPosition(ctx, by.Position)
	case *pb.QueryRequest_Newest:
		err = q.newest(ctx, by.Newest.GetBefore())
	default:
		err = q.byTime(ctx)
	}
	messages := slices.DeleteFunc(q.found.messages, func(m *pb.Message) bool {
		storedAtMs := m.GetStoredAt().AsTime().UnixMilli()
		return storedAtMs < q.sinceMs || storedAtMs > q.untilMs
	})
	return &pb.QueryResponse{Messages: messages, Truncated: q.truncated, Before: describePositions(q.before)}, err
}

func newQuery(ctx context.Context, request *pb.QueryRequest) (*query, error) {
	q := &query{session: sessionOf(ctx)}
	var problems [3]error
	q.found, problems[0] = newAnswer(ctx, request.GetMaxMessages(), maxQueryMessages)
	q.sinceMs, problems[1] = milliseconds(request.GetSince())
	q.untilMs, problems[2] = milliseconds(request.GetUntil())
	if err := cmp.Or(problems[:]...); err != nil {
		return nil, err
	}
	if q.untilMs = cmp.Or(q.untilMs, math.MaxInt64); q.untilMs < q.sinceMs {
		return nil, invalid("until is before since")
	}
	if request.GetTopic() == "" {
		if request.GetOffsetMessageId() == "" {
			return nil, invalid("give a topic; only an offset message id needs none")
		}
		return q, nil
	}
	var err error
	q.topic, err = q.session.Topic(request.GetTopic())
	return q, err
}

// byWord searches the index that keys and ids share, and keeps what matches.
func (q *query) byWord(ctx context.Context, word string, matches func(*pb.Message) bool) error {
	if word == "" {
		return invalid("the key or id is empty")
	}
	hits, err := q.session.FindByKey(ctx, broker.KeyRequest{
		Topic: q.topic, Key: word, FromMs: q.sinceMs, ToMs: q.untilMs,
		// Both leave room for one message more than fits, so that a cut answer is known as such.
		MaxCount: q.found.limit + 1, MaxBytes: answerBytes + q.largestRecord,
	})
	if err != nil {
		return err
	}
	for _, hit := range hits {
		if q.found.full() {
			break
		}
		if err := q.found.add(hit.In, &hit.Stored); err != nil {
			return err
		}
	}
	q.truncated = len(q.found.messages) < len(hits) || q.found.bytes >= answerBytes
	q.found.messages = slices.DeleteFunc(q.found.messages, func(m *pb.Message) bool {
		return m.DecodeError == nil && !matches(m)
	})
	return nil
}

func (q *query) byOffsetMessageID(ctx context.Context, id string) error {
	locator, valid := parseOffsetMessageID(id)
	if !valid {
		return invalid("an offset message id is 32 or 56 hexadecimal digits, not %.64q", id)
	}
	hit, err := q.session.FindByLocator(ctx, locator)
	if errors.Is(err, broker.ErrNoMessage) || err == nil && q.topic != nil && hit.In.Topic.Name != q.topic.Name {
		return fmt.Errorf("offset message id %s: %w; if it is a producer's id, query by id", id, broker.ErrNoMessage)
	} else if err != nil {
		return err
	}
	return q.found.add(hit.In, &hit.Stored)
}

// parseOffsetMessageID reads an IPv4 or IPv6 address, a 4-byte port and an 8-byte locator.
func parseOffsetMessageID(id string) (locator int64, valid bool) {
	raw, err := hex.DecodeString(id)
	if err != nil || len(raw) != 4+4+8 && len(raw) != 16+4+8 {
		return 0, false
	}
	return int64(binary.BigEndian.Uint64(raw[len(raw)-8:])), true
}

func (q *query) byPosition(ctx context.Context, position *pb.Position) error {
	positions, err := resolvePositions(q.topic, position)
	if err != nil {
		return err
	}
	at := positions[0]
	result, err := q.found.read(ctx, at, 1, filter.Tags{})
	if err != nil || len(q.found.messages) > 0 && q.found.messages[0].GetOffset() == at.Offset { // a read passes over gaps
		return err
	}
	return fmt.Errorf("topic %q, queue %d, offset %d: %w; the queue starts at %d and ends before %d",
		q.topic.Name, at.Queue.Number, at.Offset, broker.ErrNoMessage, result.Start, result.End)
}

// head is the next message of one queue in a merge by time.
type head struct {
	broker.Position
	storedAtMs int64
}

// byTime merges the queues on their index, and reads only what it returns, unless they have gaps.
func (q *query) byTime(ctx context.Context) error {
	var heads []head // oldest first
	enter := func(at broker.Position) error {
		offset, storedAtMs, err := q.session.StoredFrom(ctx, at.Queue, at.Offset)
		if at.Offset = offset; errors.Is(err, broker.ErrNoMessage) {
			return nil
		}
		if err == nil && storedAtMs <= q.untilMs {
			place, _ := slices.BinarySearchFunc(heads, storedAtMs, func(h head, ms int64) int { return cmp.Compare(h.storedAtMs, ms) })
			heads = slices.Insert(heads, place, head{at, storedAtMs})
		}
		return err
	}
	for number := range q.topic.Queues {
		queue := broker.Queue{Topic: q.topic, Number: number}
		offset, err := q.session.OffsetAt(ctx, queue, q.sinceMs)
		if err != nil {
			return err
		}
		if err := enter(broker.Position{Queue: queue, Offset: offset}); err != nil {
			return err
		}
	}
	for len(heads) > 0 && !q.found.full() {
		at, err := q.addAt(ctx, heads[0].Position)
		if heads = heads[1:]; err != nil {
			return err
		} else if err := enter(at); err != nil {
			return err
		}
	}
	q.truncated = len(heads) > 0
	return nil
}

// addAt adds the message at a position, if there is one, and returns where the next can be.
func (q *query) addAt(ctx context.Context, at broker.Position) (next broker.Position, _ error) {
	count, bytes := len(q.found.messages), q.found.bytes
	_, err := q.found.read(ctx, at, 1, filter.Tags{})
	// A read passes over markers and aborted messages, to one whose turn may not have come.
	if added := q.found.messages[count:]; len(added) > 0 && added[0].GetOffset() > at.Offset {
		at.Offset, q.found.messages, q.found.bytes = added[0].GetOffset(), q.found.messages[:count], bytes
	} else {
		at.Offset++
	}
	return at, err
}
