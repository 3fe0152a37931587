package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
)

// kafkaStates lacks that of an id which has had no transaction.
var kafkaStates = map[string]string{
	"Ongoing": undecided, "PrepareCommit": committed, "CompleteCommit": committed, "PrepareAbort": rolledBack, "CompleteAbort": rolledBack,
}

// openKafka returns those that match and still hold readers up, oldest first. One that is
// decided does so until every shard has heard.
func (f transactionFilter) openKafka(ctx context.Context) (matches []*pb.Transaction, _ error) {
	if !f.kafka {
		return nil, nil
	}
	all, err := sessionOf(ctx).KafkaTransactions(ctx)
	for i := range all {
		if t := describeKafka(&all[i]); f.hasTopicOf(t) && (f.StoredBeforeMs == 0 || all[i].StartedAtMs < f.StoredBeforeMs) {
			matches = append(matches, t)
		}
	}
	return matches, err
}

func (f transactionFilter) hasTopicOf(t *pb.Transaction) bool {
	return f.Topic == nil || slices.Contains(t.GetTopics(), f.Topic.Name)
}

// latestKafka returns a transactional id's latest transaction, or nil.
func (f transactionFilter) latestKafka(ctx context.Context, id string) (*pb.Transaction, error) {
	if !f.kafka {
		return nil, nil
	}
	latest, err := sessionOf(ctx).KafkaTransactionOf(ctx, id)
	if errors.Is(err, broker.ErrNoTransactionalID) || isDenial(err) { // the name may be a half message's
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if t := describeKafka(&latest); t.State != "" && f.hasTopicOf(t) {
		return t, nil
	}
	return nil, nil
}

// findKafka is latestKafka with the groups that are blocked, which takes a look at every shard.
func (f transactionFilter) findKafka(ctx context.Context, id string) (*pb.Transaction, error) {
	latest, err := f.latestKafka(ctx, id)
	if latest.GetStartedAt() == nil {
		return latest, err
	}
	open, err := f.openKafka(ctx)
	for _, t := range open {
		if t.Id == id {
			latest = t
		}
	}
	return latest, err
}

// settleKafka gives o, which has its transaction, an outcome.
func settleKafka(ctx context.Context, o *pb.TransactionOutcome, goal string, preview bool) {
	var err error
	switch t := o.Transaction; {
	case t.State != undecided:
		noteDecided(o, goal)
		return
	case goal != rolledBack:
		o.Outcome, o.Error = outcomeRefused, "a Kafka transaction can only be rolled back: its producer alone knows whether it is complete"
		return
	case !preview:
		err = abortKafka(ctx, t)
	}
	switch {
	case errors.Is(err, broker.ErrNoOpenTransaction), errors.Is(err, broker.ErrNoTransactionalID):
		o.Outcome, o.Error = outcomeRefused, "the Kafka transaction has ended meanwhile"
	case err != nil:
		o.Outcome, o.Error = describeFailure(err)
	default:
		o.Outcome, o.Ok = goal, true
	}
}

// abortKafka looks again first, since a producer that is alive may have begun its next transaction.
func abortKafka(ctx context.Context, t *pb.Transaction) error {
	latest, err := sessionOf(ctx).KafkaTransactionOf(ctx, t.Id)
	if err != nil {
		return err
	} else if latest.StartedAtMs != t.GetStartedAt().AsTime().UnixMilli() {
		return broker.ErrNoOpenTransaction
	}
	if err = sessionOf(ctx).AbortKafkaTransaction(ctx, t.Id); err == nil {
		t.State, t.DecidedBy, t.DueAt, t.BlockedGroups = rolledBack, settlerNames[broker.ByOperator], nil, nil
	}
	return err
}

func describeKafka(k *broker.KafkaTransaction) *pb.Transaction {
	t := &pb.Transaction{
		Id: k.ID, Kind: kindKafka, State: kafkaStates[k.State], Owner: fmt.Sprintf("producer %d, epoch %d", k.ProducerID, k.Epoch),
		StartedAt: timestamp(k.StartedAtMs), BlockedGroups: k.BlockedGroups,
	}
	for _, q := range k.Queues {
		t.Topics = append(t.Topics, q.Topic.Name)
	}
	if t.Topics = slices.Compact(t.Topics); t.State == undecided {
		t.DueAt = timestamp(k.StartedAtMs + k.Timeout.Milliseconds())
	}
	return t
}
