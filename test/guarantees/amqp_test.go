package guarantees

import (
	"context"
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"
)

type rabbit struct{}

// open declares the queue, which has the group's name.
func (rabbit) open(a *app) (*amqp.Connection, *amqp.Channel, error) {
	connection, err := amqp.Dial("amqp://" + a.AMQP)
	if err != nil {
		return nil, nil, err
	}
	arguments := amqp.Table{"x-single-active-consumer": a.Global}
	if a.ByKey || a.OnTopic {
		arguments = amqp.Table{"x-topic": topic, "x-order-by-key": a.ByKey}
	}
	channel, err := connection.Channel()
	if err == nil {
		_, err = channel.QueueDeclare(group, true, false, false, false, arguments)
	}
	return connection, channel, err
}

func (r rabbit) send(a *app, messages ...message) {
	t := a.t
	connection, channel, err := r.open(a)
	check(t, err)
	defer connection.Close()
	check(t, channel.Confirm(false))
	for _, m := range messages {
		exchange, route, headers := "", group, amqp.Table{}
		switch {
		case m.delay > 0:
			exchange, headers["x-delay"] = "later", m.delay.Milliseconds()
			check(t, channel.ExchangeDeclare(exchange, "x-delayed-message", true, false, false, false, amqp.Table{"x-delayed-type": "direct"}))
			check(t, channel.QueueBind(group, route, exchange, false, nil))
		case a.ByKey || a.OnTopic:
			exchange, route, headers["KEYS"] = "amq.plaitmq", topic, m.key
		}
		confirm, err := channel.PublishWithDeferredConfirm(exchange, route, false, false, amqp.Publishing{MessageId: m.id, Headers: headers, Body: []byte(m.body)})
		check(t, err)
		equal(t, "confirmed", confirm.Wait(), true)
	}
}

func (r rabbit) consume(ctx context.Context, a *app, h handler) error {
	return compete(ctx, func(ctx context.Context) error {
		connection, channel, err := r.open(a)
		if err != nil {
			return err
		}
		context.AfterFunc(ctx, func() { _ = connection.Close() })
		if err := channel.Qos(1, 0, false); err != nil {
			return err
		}
		deliveries, err := channel.Consume(group, "", false, false, false, false, nil)
		if err != nil {
			return err
		}
		for d := range deliveries {
			if err := r.handle(a, channel, &d, h); err != nil {
				return err
			}
		}
		return errors.New("the channel is closed")
	})
}

func (rabbit) handle(a *app, channel *amqp.Channel, d *amqp.Delivery, h handler) error {
	if a.AtMostOnce {
		// An ack has no answer. A commit's says that it is stored.
		if err := errors.Join(channel.Tx(), d.Ack(false), channel.TxCommit()); err != nil {
			return err
		}
		return a.deliver(d.MessageId, string(d.Body), h)
	}
	if a.deliver(d.MessageId, string(d.Body), h) != nil {
		return d.Nack(false, true)
	}
	return d.Ack(false)
}

// compete runs several consumers, until one fails.
func compete(ctx context.Context, consume func(context.Context) error) error {
	consumers, ctx := errgroup.WithContext(ctx)
	for range workers {
		consumers.Go(func() error { return consume(ctx) })
	}
	return consumers.Wait()
}
