package load

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/plaitmq/plaitmq/bench/wire"
)

// ErrOutOfOrder says that work on a message began before that on an earlier one of its key had ended.
var ErrOutOfOrder = errors.New("a message overtook another of its key")

const (
	// invisibleTime is the Java push consumer's. No message of a run comes back by itself.
	invisibleTime = time.Minute
	// leasePoll is the shortest long poll that RocketMQ's proxy allows.
	leasePoll = 5 * time.Second
)

// Drain says how consumers that lease messages work off a backlog. Each has a connection. It asks
// for a batch, acks each message with a request of its own without waiting for the reply, and then
// asks again. It begins the next batch once its acks are answered.
type Drain struct {
	Consumers, Batch int
	Work             time.Duration // that each message takes
	Keys             int64         // the plan's; if set, the group is FIFO and the order is checked
}

// Leaser is one consumer's connection.
type Leaser interface {
	// ask and ack add requests. flush writes them.
	ask(count int) error
	ack(m *leased) error
	flush() error
	// next waits for a reply: either to an ack, or to ask with a batch that may be empty. It
	// flushes before it waits. The batch is good until the next one.
	next() (batch []leased, isAck bool, err error)
}

// leased is a message whose key and tag have been checked.
type leased struct{ body, id, receipt []byte }

// Dialer connects the consumer with a number.
type Dialer func(ctx context.Context, consumer int) (Leaser, error)

// CreateLeasingGroup makes the topic's group, and sets it at the start of every queue.
func (t *RocketMQTopic) CreateLeasingGroup(ctx context.Context, fifo bool) error {
	if len(t.lanes) != 1 {
		return fmt.Errorf("topic %s has %d masters; leases are measured on one", t.name, len(t.lanes))
	}
	return connect(ctx, t.lanes[0].master, func(conn *wire.Conn) error {
		_, err := call(conn, wire.CreateGroup, "", fmt.Appendf(nil, `{"groupName":%q,"consumeEnable":true,"consumeMessageOrderly":%t}`, ReaderOf(t.name), fifo))
		for queue := int64(0); queue < t.queues() && err == nil; queue++ {
			_, err = call(conn, wire.Commit, fmt.Sprintf(`"consumerGroup":%q,"topic":%q,"queueId":"%d","commitOffset":"0"`, ReaderOf(t.name), t.name, queue), nil)
		}
		return err
	})
}

// Run returns how long it took until count messages were read into the ledger and their acks answered.
// Connecting is not timed.
func (d Drain) Run(ctx context.Context, dial Dialer, ledger *Ledger, count int64) (time.Duration, error) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	group, ctx := errgroup.WithContext(ctx)
	leasers := make([]Leaser, d.Consumers)
	for i := range leasers {
		var err error
		if leasers[i], err = dial(ctx, i); err != nil {
			return 0, err
		}
	}
	run := &draining{Drain: d, ledger: ledger, finished: make([]atomic.Int64, d.Keys)}
	run.unacked.Store(count)
	began := time.Now()
	for _, l := range leasers {
		group.Go(func() error { return run.consume(l) })
	}
	group.Go(func() error { return ledger.await(ctx, count) })
	if err := group.Wait(); !errors.Is(err, errAllAcknowledged) {
		return 0, err
	}
	return run.ended.Sub(began), ledger.await(context.WithoutCancel(ctx), count)
}

type draining struct {
	Drain
	ledger   *Ledger
	finished []atomic.Int64 // how many messages of each key
	unacked  atomic.Int64
	ended    time.Time
}

func (d *draining) consume(l Leaser) error {
	for unanswered := 0; ; {
		if err := l.ask(d.Batch); err != nil {
			return err
		}
		var batch []leased
		for asking := true; asking || unanswered > 0; {
			messages, isAck, err := l.next()
			switch {
			case err != nil:
				return err
			case !isAck:
				batch, asking = messages, false
			case d.unacked.Add(-1) == 0:
				d.ended = time.Now()
				return errAllAcknowledged
			default:
				unanswered--
			}
		}
		for i := range batch {
			if err := d.work(l, &batch[i]); err != nil {
				return err
			}
		}
		unanswered = len(batch)
	}
}

func (d *draining) work(l Leaser, m *leased) error {
	if err := d.ledger.check(m.body); err != nil {
		return err
	}
	number := int64(binary.LittleEndian.Uint64(m.body))
	if d.Keys > 0 && d.finished[number%d.Keys].Load() != number/d.Keys {
		return fmt.Errorf("%w: message %d began with %d of its key finished", ErrOutOfOrder, number, d.finished[number%d.Keys].Load())
	}
	if d.Work > 0 {
		if err := l.flush(); err != nil {
			return err
		}
		time.Sleep(d.Work)
	}
	if d.Keys > 0 {
		d.finished[number%d.Keys].Add(1)
	}
	return l.ack(m)
}
