package amqp

import (
	"context"
	"crypto/rand"
	"errors"
	"math"

	"github.com/plaitmq/plaitmq/internal/amqp/wire"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/exchange"
	format "github.com/plaitmq/plaitmq/internal/format/amqp"
)

func (ch *channel) borrow() *broker.Borrower {
	if ch.borrower == nil {
		ch.borrower = ch.conn.session.NewBorrower()
	}
	return ch.borrower
}

func (ch *channel) qos(_ context.Context, f *wire.Fields) error {
	size, prefetch, global := f.Long(), int(f.Short()), f.Bits().At(0)
	switch err := checkFields(f); {
	case err != nil:
		return err
	case size != 0:
		return raise(notImplemented, "prefetch_size!=0 (%d)", size)
	case global:
		ch.borrow().SetLimit(prefetch)
	default:
		// As on RabbitMQ, this lifts the channel's own limit.
		ch.borrow().SetLimit(0)
		ch.prefetch = prefetch
	}
	ch.reply(wire.BasicQosOK)
	return nil
}

func (ch *channel) consume(ctx context.Context, f *wire.Fields) error {
	name, tag, bits, arguments := firstName(f), f.Text(), f.Bits(), f.Table()
	noAck, exclusive, noWait := bits.At(1), bits.At(2), bits.At(3)
	if err := ch.checkQueueName(f, &name); err != nil {
		return err
	} else if tag == "" {
		tag = "amq.ctag-" + rand.Text()
	}
	c, k := ch.conn, &consumer{tag: tag, lender: lender{channel: ch, noAck: noAck}}
	k.ctx, k.stop = context.WithCancel(c.ctx)
	if err := ch.add(k); err != nil {
		k.stop()
		return err
	} else if name == exchange.ReplyTo {
		return ch.answer(ch.listenForReplies(k), noWait, wire.BasicConsumeOK, tag)
	}
	queue, err := c.vhost.Queue(ctx, name)
	if err != nil {
		return err
	}
	priority, err := consumerPriority(arguments)
	if err != nil {
		return raise(preconditionFailed, "%v for queue '%s' in vhost '%s'", err, name, c.vhostName)
	}
	k.queue, k.viewer.FrameBytes = queue, c.frameBytes
	k.handle, err = ch.borrow().Consume(ctx, queue.Source, broker.ConsumeOptions{
		Member: tag, Client: c.name, Prefetch: ch.prefetch, Priority: priority, NoAck: noAck, Exclusive: exclusive, Portion: k.portion,
	}, k)
	if err != nil {
		k.queue = nil // it was never a consumer of it
		return c.aboutQueue(name, err)
	}
	defer k.handle.Start()
	return ch.answer(nil, noWait, wire.BasicConsumeOK, tag)
}

// aboutQueue gives the broker's errors RabbitMQ's words, which clients look for.
func (c *conn) aboutQueue(name string, err error) error {
	if errors.Is(err, broker.ErrInUse) {
		return raise(accessRefused, "queue '%s' in vhost '%s' in exclusive use", name, c.vhostName)
	} else if errors.Is(err, broker.ErrNoTopic) {
		return raise(notFound, "no queue '%s' in vhost '%s'", name, c.vhostName)
	}
	return err
}

func consumerPriority(arguments format.RawTable) (int, error) {
	if _, has := arguments.Lookup("x-stream-offset"); has {
		return 0, errors.New("invalid arg 'x-stream-offset'")
	}
	value, has := arguments.Lookup("x-priority")
	priority, isInteger := value.Int()
	if has && !isInteger {
		return 0, errors.New("invalid arg 'x-priority'")
	}
	return int(min(max(priority, math.MinInt32), math.MaxInt32)), nil
}

func (ch *channel) add(k *consumer) error {
	c := ch.conn
	if !c.server.budgets.state.TryTake(stateBytes) {
		return errNoMemory
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	var err error
	if ch.consumers[k.tag] != nil {
		err = raise(notAllowed, "attempt to reuse consumer tag '%s'", k.tag)
	} else if c.consumers >= maxConsumers {
		err = raise(notAllowed, "reached maximum (%d) of consumers per connection", maxConsumers)
	}
	if err != nil {
		c.server.budgets.state.Give(stateBytes)
		return err
	} else if ch.consumers == nil {
		ch.consumers = map[string]*consumer{}
	}
	ch.consumers[k.tag] = k
	c.consumers++
	c.server.metrics.consumers.Inc()
	return nil
}

// remove reports whether the channel still had the consumer. The caller holds conn.mu.
func (ch *channel) remove(k *consumer) bool {
	c := ch.conn
	if k == nil || ch.consumers[k.tag] != k {
		return false
	}
	delete(ch.consumers, k.tag)
	c.consumers--
	c.server.metrics.consumers.Dec()
	c.server.budgets.state.Give(stateBytes)
	return true
}

func (ch *channel) cancel(ctx context.Context, f *wire.Fields) error {
	tag, noWait := f.Text(), f.Bits().At(0)
	if err := checkFields(f); err != nil {
		return err
	}
	c := ch.conn
	c.mu.Lock()
	k := ch.consumers[tag]
	had := ch.remove(k)
	c.mu.Unlock()
	if had {
		defer k.stop()
	}
	if had && k.queue == nil {
		ch.replies.Close()
		ch.replies = nil
	} else if had {
		k.cancel(ctx)
		c.vhost.ConsumerGone(ctx, k.queue)
	}
	return ch.answer(nil, noWait, wire.BasicCancelOK, tag)
}

// noteCancelled takes the answer that some clients give to a cancel notice.
func (ch *channel) noteCancelled(_ context.Context, f *wire.Fields) error {
	f.ShortBytes()
	return checkFields(f)
}

func (ch *channel) listenForReplies(k *consumer) error {
	if !k.noAck {
		return raise(preconditionFailed, "reply consumer cannot acknowledge")
	} else if ch.replies != nil {
		return raise(preconditionFailed, "reply consumer already set")
	}
	ch.replies = ch.conn.vhost.ListenForReplies(k.deliverReply)
	return nil
}

func (ch *channel) get(ctx context.Context, f *wire.Fields) error {
	name, noAck := firstName(f), f.Bits().At(0)
	if err := ch.checkQueueName(f, &name); err != nil {
		return err
	}
	c := ch.conn
	queue, err := c.vhost.Queue(ctx, name)
	if err == nil && queue.Source.ByKey { // where an ack does make the next message ready
		err = c.awaitSettled(ctx)
	}
	if err != nil {
		return err
	}
	l := lender{channel: ch, queue: queue, noAck: noAck, viewer: format.Viewer{FrameBytes: c.frameBytes}}
	l.sitOut(c.server.ctx)
	found, err := ch.borrow().Get(c.ctx, queue.Source, noAck, func(d *broker.Delivery, left int64) {
		l.lend(d, func(dst []byte, tag uint64, m format.Content) []byte {
			return wire.AppendMethod(dst, ch.number, wire.BasicGetOK, tag, d.Redelivered, string(m.Exchange), string(m.RoutingKey), count(left))
		})
	})
	if err != nil || !found {
		return ch.answer(c.aboutQueue(name, err), false, wire.BasicGetEmpty, "")
	}
	c.replied += l.bytes
	l.send()
	return nil
}
