package broker

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/group"
	"github.com/plaitmq/plaitmq/internal/metric"
	"github.com/plaitmq/plaitmq/internal/shard"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
	"github.com/plaitmq/plaitmq/internal/txn"
)

// TransactionCoordinatorOf says which node coordinates a transactional id.
func (s *Session) TransactionCoordinatorOf(ctx context.Context, id string) (Leadership, error) {
	if err := s.May(auth.See, auth.Transaction(id)); err != nil {
		return Leadership{}, err
	}
	return s.b.transactions.Leadership(ctx, id)
}

// InitTransactions starts a transactional id's next epoch; see txn.Coordinator.Init.
func (s *Session) InitTransactions(ctx context.Context, id string, timeout time.Duration, held *txn.Producer) (txn.Producer, error) {
	if err := s.May(auth.Write, auth.Transaction(id)); err != nil {
		return txn.Producer{}, err
	}
	return s.b.transactions.Init(ctx, id, timeout, held)
}

func placesOf(queues []Queue) (txn.Places, error) {
	places := make(txn.Places, len(queues))
	for _, q := range queues {
		if err := q.check(); err != nil {
			return nil, err
		}
		places[q.ID()] = q.shard()
	}
	return places, nil
}

// AddToTransaction lets a producer's transaction write to queues.
func (s *Session) AddToTransaction(ctx context.Context, who txn.Caller, queues []Queue) error {
	if err := cmp.Or(s.May(auth.Write, auth.Transaction(who.ID)), s.mayOnQueues(auth.Write, queues...)); err != nil {
		return err
	}
	places, err := placesOf(queues)
	if err != nil {
		return err
	}
	return s.b.transactions.Add(ctx, who, places, "")
}

// AddGroupToTransaction lets a producer's transaction commit a group's offsets.
func (s *Session) AddGroupToTransaction(ctx context.Context, who txn.Caller, name string) error {
	if err := cmp.Or(s.May(auth.Write, auth.Transaction(who.ID)), s.May(auth.Read, auth.Group(name))); err != nil {
		return err
	}
	if err := checkGroupName(name); err != nil {
		return err
	}
	return s.b.transactions.Add(ctx, who, nil, name)
}

// EndTransaction commits or aborts; see txn.Coordinator.End.
func (s *Session) EndTransaction(ctx context.Context, who txn.Caller, commit bool) (txn.Producer, error) {
	if err := s.May(auth.Write, auth.Transaction(who.ID)); err != nil {
		return txn.Producer{}, err
	}
	return s.b.transactions.End(ctx, who, commit)
}

// AdmitWrites comes before the Send of a transaction's records for some queues. It blocks only
// for a queue that is new to the transaction and not in the shard of its id. If it fails, the
// batch may still be sent: those records are refused, and the admission explains why.
func (s *Session) AdmitWrites(ctx context.Context, who txn.Caller, queues []Queue) *txn.Admission {
	if err := cmp.Or(s.May(auth.Write, auth.Transaction(who.ID)), s.mayOnQueues(auth.Write, queues...)); err != nil {
		return txn.Refused(err)
	}
	closed := txn.Places{}
	for _, q := range queues {
		if !s.b.transactions.IsOpen(who.Producer, q.ID(), q.shard()) {
			closed[q.ID()] = q.shard()
		}
	}
	if len(closed) == 0 {
		return nil
	}
	admission, err := s.b.transactions.AdmitWrites(ctx, who, closed)
	if err != nil {
		return txn.Refused(err)
	}
	return admission
}

// StageOffsets is CommitOffsets for offsets that count only once a producer's transaction commits.
func (c *Coordinated) StageOffsets(ctx context.Context, producer txn.Caller, member group.Caller, offsets []*Offset) error {
	if err := c.session.May(auth.Write, auth.Transaction(producer.ID)); err != nil {
		return err
	} else if err := c.mayCommit(offsets); err != nil {
		return err
	}
	if err := checkOffsets(offsets); err != nil {
		return err
	}
	var shards []catalog.ShardID
	for _, o := range offsets {
		if o.Err == nil && o.Queue.check() == nil && !slices.Contains(shards, o.Queue.shard()) {
			shards = append(shards, o.Queue.shard())
		}
	}
	admission, err := c.session.b.transactions.AdmitOffsets(ctx, producer, c.record.Name, shards)
	if err != nil {
		return err
	}
	err = c.changeOffsets(ctx, func(f *fanOut) error {
		if err := c.CheckInTransaction(ctx, member); err != nil {
			return err
		}
		f.encode = func(command *shardpb.CommitOffsets) shard.Command { return txn.Stage(producer.Producer, command) }
		f.submit(offsets, committedOf)
		return nil
	})
	for _, o := range offsets {
		o.Err = admission.Explain(o.Err)
	}
	if err = cmp.Or(err, admission.Err()); err != nil {
		return err
	}
	// A queue's next reader waits only for offsets that have reached its shard. If the member lost
	// the queue while they were on their way, that one has begun, and this transaction must abort.
	return c.changeOffsets(ctx, func(*fanOut) error { return c.CheckInTransaction(ctx, member) })
}

func (b *Broker) transactionCollectors() []prometheus.Collector {
	const prefix = "plaitmq_kafka_"
	counts := &b.transactions.Counts
	return []prometheus.Collector{
		metric.Gauge(prefix+"transactional_ids", "Transactional ids that this node coordinates.", func() int { return b.transactions.Stats().IDs }),
		metric.Gauge(prefix+"transactions_open", "Those of them with a transaction that is not complete.", func() int { return b.transactions.Stats().Active }),
		metric.Gauge(prefix+"transaction_oldest_seconds", "Age of the oldest such transaction.", func() float64 { return b.transactions.Stats().OldestOpen.Seconds() }),
		metric.Counter(prefix+"transactions_committed_total", "Commits answered.", counts.Committed.Load),
		metric.Counter(prefix+"transactions_aborted_total", "Aborts, by a producer, an operator or a timeout.", counts.Aborted.Load),
		metric.Counter(prefix+"transactions_timed_out_total", "Transactions aborted at their timeout.", counts.TimedOut.Load),
	}
}
