package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
	"github.com/plaitmq/plaitmq/internal/txn"
)

// The reasons why AbortKafkaTransaction found nothing to abort.
var (
	ErrNoTransactionalID = txn.ErrUnknownID
	ErrNoOpenTransaction = txn.ErrNotOpen
)

// KafkaTransaction is a transactional id and one transaction of it.
type KafkaTransaction struct {
	ID         string // the producer's transactional.id, which may be any UTF-8 text
	ProducerID int64
	Epoch      int16
	// State is Kafka's word. "Ongoing" waits for its producer. "PrepareCommit" and
	// "PrepareAbort" are decided, and wait for a shard that has not heard yet.
	State   string
	Timeout time.Duration // from its start, until it is aborted

	// The rest is empty in other states than those.
	StartedAtMs int64
	Age         time.Duration
	// Queues are those that it has written to or said that it will, by topic name and
	// number. Committed reads of each stop at its first record there.
	Queues []Queue
	// OffsetGroups are the groups whose offsets it commits.
	OffsetGroups []string
	// BlockedGroups are the groups that subscribe to the topic of one of Queues, by name.
	// Only KafkaTransactions fills it in.
	BlockedGroups []string
}

// KafkaTransactions lists the cluster's transactions that are not complete, oldest first,
// from any node. It fails with ErrUnavailable while a shard has no leader.
func (s *Session) KafkaTransactions(ctx context.Context) ([]KafkaTransaction, error) {
	described, err := s.b.transactions.Incomplete(ctx)
	if err != nil {
		return nil, err
	}
	all, err := s.nameQueues(ctx, described...)
	readers := map[string][]string{}
	for _, g := range s.Groups() {
		for topic := range g.Subscriptions {
			readers[topic] = append(readers[topic], g.Name)
		}
	}
	for i := range all {
		t := &all[i]
		for at, q := range t.Queues {
			if at == 0 || t.Queues[at-1].Topic.Name != q.Topic.Name {
				t.BlockedGroups = append(t.BlockedGroups, readers[q.Topic.Name]...)
			}
		}
		slices.Sort(t.BlockedGroups)
		t.BlockedGroups = slices.Compact(t.BlockedGroups)
	}
	slices.SortFunc(all, func(a, b KafkaTransaction) int {
		return cmp.Or(cmp.Compare(a.StartedAtMs, b.StartedAtMs), cmp.Compare(a.ID, b.ID))
	})
	return all, err
}

// AbortKafkaTransaction aborts the whole of a transactional id's ongoing transaction, from any
// node, as its timeout would: the producer's further writes to it and its commit are refused.
// It fails with ErrNoTransactionalID, or with ErrNoOpenTransaction if none is ongoing. One
// that is decided cannot be changed.
func (s *Session) AbortKafkaTransaction(ctx context.Context, id string) error {
	if err := s.mayChange("Kafka transaction aborted", auth.Manage, auth.Transaction(id)); err != nil {
		return err
	}
	err := s.b.transactions.Abort(ctx, id)
	if err == nil {
		s.logChange("Kafka transaction aborted", "transactional_id", id)
	} else if errors.Is(err, txn.ErrInvalidID) {
		err = fmt.Errorf("%w id: %w", ErrInvalid, err)
	}
	return err
}

// AbortKafkaTransactionIn is AbortKafkaTransaction for the one that a producer has open in
// a queue that this node leads.
func (s *Session) AbortKafkaTransactionIn(ctx context.Context, q Queue, producer txn.Producer) error {
	if err := s.mayChange("Kafka transaction aborted", auth.Manage, auth.Cluster); err != nil {
		return err
	}
	if err := q.check(); err != nil {
		return err
	}
	id, err := s.b.transactions.AbortIn(ctx, producer, q.ID(), q.shard())
	if err == nil {
		s.logChange("Kafka transaction aborted", "transactional_id", id)
	}
	return err
}

// KafkaTransactionOf describes a transactional id's latest transaction, from any node.
func (s *Session) KafkaTransactionOf(ctx context.Context, id string) (KafkaTransaction, error) {
	if err := s.May(auth.See, auth.Transaction(id)); err != nil {
		return KafkaTransaction{}, err
	}
	described, err := s.b.transactions.Describe(ctx, id)
	if err != nil {
		return KafkaTransaction{}, err
	}
	named, err := s.nameQueues(ctx, described)
	if err != nil {
		return KafkaTransaction{}, err
	}
	if len(named) == 0 { // the grant has just gone
		return KafkaTransaction{}, &DeniedError{User: s.principal.User, Action: auth.See, Resource: auth.Transaction(id)}
	}
	return named[0], nil
}

// CoordinatedTransactions is KafkaTransactionOf for every id that this node coordinates.
func (s *Session) CoordinatedTransactions(ctx context.Context) ([]KafkaTransaction, error) {
	described, err := s.b.transactions.Coordinated(ctx)
	if err != nil {
		return nil, err
	}
	return s.nameQueues(ctx, described...)
}

// nameQueues leaves out those that have been deleted, and all that the caller may not see.
func (s *Session) nameQueues(ctx context.Context, described ...txn.Description) ([]KafkaTransaction, error) {
	if err := s.Sync(ctx); err != nil {
		return nil, err
	}
	described = visible(s, auth.See, described, func(d txn.Description) auth.Resource { return auth.Transaction(d.ID) })
	all, now := make([]KafkaTransaction, len(described)), s.b.cluster.Now()
	for i, d := range described {
		t := KafkaTransaction{
			ID: d.ID, ProducerID: d.Producer.ID, Epoch: d.Producer.Epoch, State: string(d.State), Timeout: d.Timeout,
			StartedAtMs: d.StartedAtMs, OffsetGroups: visible(s, auth.See, slices.Clone(d.Groups), auth.Group),
		}
		if d.StartedAtMs != 0 {
			t.Age = max(now.Sub(time.UnixMilli(d.StartedAtMs)), 0)
		}
		for _, id := range d.Queues {
			if topic, number := s.b.catalog.QueueInSlot(id); topic != nil && topic.Queues[number] == id && s.MayOnTopic(auth.See, topic) == nil {
				t.Queues = append(t.Queues, Queue{topic, number})
			}
		}
		slices.SortFunc(t.Queues, func(a, b Queue) int {
			return cmp.Or(cmp.Compare(a.Topic.Name, b.Topic.Name), cmp.Compare(a.Number, b.Number))
		})
		all[i] = t
	}
	return all, nil
}

// ProducerStatus is what a queue remembers of a producer that numbers its records.
type ProducerStatus = shard.ProducerStatus

// Producers lists them for some queues.
func (s *Session) Producers(ctx context.Context, queues []Queue) (map[message.QueueID][]ProducerStatus, error) {
	if err := s.mayOnQueues(auth.See, queues...); err != nil {
		return nil, err
	}
	var mu sync.Mutex
	all := map[message.QueueID][]ProducerStatus{}
	err := byShard(s.b, queues, itself, func(in *cluster.Shard, share []Queue) error {
		query := shard.QueueProducers{Queues: idsOf(share)}
		err := in.Query(ctx, &query)
		mu.Lock()
		defer mu.Unlock()
		maps.Copy(all, query.Producers)
		return err
	})
	return all, err
}
