package admin

import (
	"context"
	"slices"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/message"
)

// The kinds and states of a transaction.
const (
	kindHalf  = "half"
	kindKafka = "kafka"

	undecided  = "undecided"
	committed  = "committed"
	rolledBack = "rolled back"
	rechecked  = "rechecked"
)

// transactionFilter picks among both kinds.
type transactionFilter struct {
	broker.HoldRequest
	half, kafka bool
}

func (s *service) transactionFilter(ctx context.Context, given *pb.TransactionFilter, limit int) (f transactionFilter, err error) {
	f.HoldRequest = broker.HoldRequest{Half: true, ProducerGroup: given.GetProducerGroup(), OnlyParked: given.GetParked(), MaxCount: limit}
	kind, age := given.GetKind(), given.GetOlderThan().AsDuration()
	f.half, f.kafka = kind != kindKafka, kind != kindHalf && f.ProducerGroup == "" && !f.OnlyParked
	switch {
	case kind != "" && kind != kindHalf && kind != kindKafka:
		return f, invalid("the kind is %s or %s, not %.100q", kindHalf, kindKafka, kind)
	case !f.half && !f.kafka:
		return f, invalid("a Kafka transaction has no producer group, and is never parked")
	case age < 0:
		return f, invalid("the age %s is negative", age)
	case age > 0:
		f.StoredBeforeMs = max(1, s.broker.Now().Add(-age).UnixMilli())
	}
	f.Topic, err = optionalTopic(ctx, given.GetTopic())
	return f, err
}

func (f transactionFilter) halfFinder() holdFinder {
	return holdFinder{topic: f.Topic, wanted: func(h *broker.Held, _ bool) bool { return f.half && h.Kind == message.Half }}
}

func (f transactionFilter) undecidedHalves(ctx context.Context) (first []broker.Held, total int64, _ error) {
	if !f.half {
		return nil, 0, nil
	}
	return sessionOf(ctx).Holds(ctx, f.HoldRequest)
}

func byAge(a, b *pb.Transaction) int {
	return a.GetStartedAt().AsTime().Compare(b.GetStartedAt().AsTime())
}

func (s *service) ListTransactions(ctx context.Context, request *pb.ListTransactionsRequest) (*pb.ListTransactionsResponse, error) {
	limit, err := messageLimit(request.GetMaxTransactions(), maxQueryMessages)
	if err != nil {
		return nil, err
	}
	f, err := s.transactionFilter(ctx, request.GetFilter(), limit)
	if err != nil {
		return nil, err
	}
	halves, total, err := f.undecidedHalves(ctx)
	if err != nil {
		return nil, err
	}
	all, err := f.openKafka(ctx)
	if err != nil {
		return nil, err
	}
	total += int64(len(all))
	for i := range halves {
		if half := describeHalf(&halves[i]); half.State == undecided { // its verdict may have come meanwhile
			all = append(all, half)
		} else {
			total--
		}
	}
	slices.SortStableFunc(all, byAge)
	response := &pb.ListTransactionsResponse{Transactions: all[:min(len(all), limit)], Total: total}
	return response, callOf(ctx).hold(response)
}

func (s *service) FindTransactions(ctx context.Context, request *pb.FindTransactionsRequest) (*pb.FindTransactionsResponse, error) {
	limit, err := messageLimit(request.GetMaxTransactions(), maxQueryMessages)
	if err != nil {
		return nil, err
	}
	f, err := s.transactionFilter(ctx, &pb.TransactionFilter{Topic: request.GetTopic()}, limit)
	if err != nil {
		return nil, err
	}
	halves, truncated, err := f.halfFinder().find(ctx, request.GetName())
	if err != nil {
		return nil, err
	}
	var all []*pb.Transaction
	if kafka, err := f.findKafka(ctx, request.GetName()); err != nil {
		return nil, err
	} else if kafka != nil {
		all = append(all, kafka)
	}
	truncated = truncated || len(all)+len(halves) > limit
	for i := range min(len(halves), limit-len(all)) {
		all = append(all, describeHalf(&halves[i]))
	}
	response := &pb.FindTransactionsResponse{Transactions: all, Truncated: truncated}
	return response, callOf(ctx).hold(response)
}

func describeHalf(h *broker.Held) *pb.Transaction {
	half := &pb.Transaction{
		Id: formatHoldID(h.HoldID), Kind: kindHalf, State: committed, Owner: text(h.ProducerGroup()), Topics: []string{h.Queue.Topic.Name},
		StartedAt: timestamp(h.StoredAtMs), Checks: int32(h.Checks), Parked: h.State == broker.Parked,
		DecidedBy: settlerNames[h.Settler], Disputed: h.Disputed, Message: describeSample(h.Sample),
	}
	switch h.State {
	case broker.Undecided:
		half.State, half.DueAt = undecided, timestamp(h.DueMs)
	case broker.Parked:
		half.State = undecided
	case broker.Dropped:
		half.State, half.EndedAt = rolledBack, timestamp(h.DueMs)
	case broker.Released:
		half.EndedAt, half.Position = timestamp(h.DueMs), &pb.Position{Queue: int32(h.Queue.Number), Offset: h.ReleasedTo}
	}
	return half
}
