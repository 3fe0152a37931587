package broker

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/metric"
	"github.com/plaitmq/plaitmq/internal/shard"
)

// lending is the node's part of the lease engine.
type lending struct {
	router     atomic.Pointer[DeadLetterRouter]
	complaints rate.Sometimes
	ended      [endings]atomic.Uint64
	given      [ReturnedTooOften + 1]atomic.Uint64

	leased, renewed, stale atomic.Uint64
	rooms                  waitingRooms

	memoryTickets memoryTickets
	memoryOpen    chan struct{} // closed with the first
	memoryMu      sync.Mutex
	memoryTopics  map[message.QueueID]*catalog.Topic // nil until the first
	lastMemoryID  message.QueueID
}

// clerk does the chores of one shard's desks while this node leads it.
type clerk struct {
	b  *Broker
	id catalog.ShardID
	in *cluster.Shard

	// Every work queue that this leader knew of then has its desk open.
	opened struct {
		local          *shard.Shard
		term, revision uint64
		at             time.Time
	}

	mu      sync.Mutex
	errands map[errand]bool // that are running; true if one must run again
}

// errand is a chore that reads messages, and so must not hold up the others.
type errand struct {
	shard.LedgerID
	keys bool // else dead letters
}

func (b *Broker) startClerk(ctx context.Context, id catalog.ShardID, in *cluster.Shard) {
	c := &clerk{b: b, id: id, in: in, errands: map[errand]bool{}}
	b.workers.Go(func() { c.run(ctx) })
}

func (c *clerk) run(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for ctx.Err() == nil {
		rest := moverPause
		var earlier <-chan struct{}
		if local := c.in.Local(); local != nil {
			if nextMs, err := c.round(ctx, local); err == nil {
				earlier, rest = local.EarlierChore(), time.Duration(min(nextMs-c.b.Now().UnixMilli(), rest.Milliseconds()))*time.Millisecond
			}
		}
		if rest <= 0 {
			continue
		}
		timer.Reset(rest)
		select {
		case <-timer.C:
		case <-earlier:
		case <-ctx.Done():
		}
	}
}

func (c *clerk) round(ctx context.Context, local *shard.Shard) (nextMs int64, err error) {
	chores := local.Tend(c.b.Now())
	for _, id := range chores.Doomed {
		c.send(ctx, errand{LedgerID: id}, func() error { return c.b.moveDeadLetters(ctx, local, id) })
	}
	for _, id := range chores.Unkeyed {
		c.send(ctx, errand{id, true}, func() error { return c.b.describeKeys(ctx, local, id) })
	}
	if len(chores.Changes) > 0 {
		if err = local.Log(chores.Term, chores.Changes...); err != nil {
			return 0, err
		}
		for why, count := range chores.Ended {
			c.b.lending.given[why].Add(uint64(count))
		}
		chores.NextMs = 0
	}
	c.openDesks(ctx, local)
	return chores.NextMs, nil
}

// openDesks is for queues that nobody has asked about since this node came to lead.
func (c *clerk) openDesks(ctx context.Context, local *shard.Shard) {
	status, o := local.Replica().Status(), &c.opened
	sameLeader := o.local == local && o.term == status.Term
	if !status.Serving || c.id == cluster.MemoryShard || sameLeader && (time.Since(o.at) < time.Second || o.revision == c.b.catalog.TopicsRevision()) {
		return
	}
	book := c.b.rules()
	o.local, o.term, o.revision, o.at = local, status.Term, book.topicsRevision, time.Now()
	c.send(ctx, errand{}, func() error {
		for _, topic := range c.b.rules().of(c.id).topics {
			if topic.Work == nil || !local.Replica().Status().Serving {
				continue
			} else if err := local.OpenDesk(ctx, Source{Topic: topic}.rules(0)); err != nil && !errors.Is(err, shard.ErrDropped) {
				return err
			}
		}
		return nil
	})
}

// send runs an errand until it succeeds, and once more if it was asked for meanwhile.
func (c *clerk) send(ctx context.Context, e errand, work func() error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, running := c.errands[e]
	if c.errands[e] = running; running {
		return
	}
	c.b.workers.Go(func() {
		for again := true; again; {
			err := work()
			if err != nil && ctx.Err() == nil && !errors.Is(err, ErrUnavailable) && !errors.Is(err, ErrOutcomeUnknown) {
				c.b.lending.complaints.Do(func() { c.b.opts.Logger.Warn("a queue's upkeep is put off", "shard", c.id, "error", err) })
			}
			failed := err != nil && pause(ctx, 2*linkPause)
			c.mu.Lock()
			if again, c.errands[e] = failed || c.errands[e] && ctx.Err() == nil, false; !again {
				delete(c.errands, e)
			}
			c.mu.Unlock()
		}
	})
}

// queueOf finds a queue of the catalog or of this node's memory.
func (b *Broker) queueOf(ctx context.Context, id message.QueueID) (q Queue, exists bool, err error) {
	if id >= firstMemoryID {
		b.lending.memoryMu.Lock()
		defer b.lending.memoryMu.Unlock()
		q.Topic = b.lending.memoryTopics[id]
		return q, q.Topic != nil, nil
	}
	find := func() bool {
		q.Topic, q.Number = b.catalog.QueueInSlot(id)
		return q.Topic != nil && q.ID() == id
	}
	if exists = find(); !exists {
		err = b.cluster.Sync(ctx)
		exists = find()
	}
	return q, exists, err
}

func (b *Broker) lendingCollectors() []prometheus.Collector {
	l := &b.lending
	return []prometheus.Collector{
		metric.Counter("plaitmq_loans_acked_total", "Lent messages that were acknowledged.", l.ended[Ack].Load),
		metric.Counter("plaitmq_loans_requeued_total", "Lent messages that were given back.", l.ended[Requeue].Load),
		metric.Counter("plaitmq_loans_rejected_total", "Lent messages that were rejected.", l.ended[Reject].Load),
		metric.Counter("plaitmq_leases_total", "Messages that were lent for a time.", l.leased.Load),
		metric.Counter("plaitmq_leases_renewed_total", "Changes to the time for which a message is lent.", l.renewed.Load),
		metric.Counter("plaitmq_leases_refused_total", "Acks and other changes that were refused, as their lease had ended or never was.", l.stale.Load),
		metric.Counter("plaitmq_work_expired_total", "Messages that left a work queue at the end of their time to live.", l.given[Expired].Load),
		metric.Counter("plaitmq_work_overflowed_total", "Messages that a work queue's limit pushed out.", l.given[Overflowed].Load),
		metric.Counter("plaitmq_work_returned_too_often_total", "Lent messages that passed their work queue's or group's delivery limit.", l.given[ReturnedTooOften].Load),
		metric.Gauge("plaitmq_memory_queue_bytes", "Memory that this node's exclusive queues take.", b.cluster.MemoryBytes),
	}
}
