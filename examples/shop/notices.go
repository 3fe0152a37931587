package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"log/slog"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

// sendNotices is an ordinary RabbitMQ worker. The argument x-topic has its queue read the events.
func (s *shop) sendNotices(ctx context.Context) error {
	if err := s.createEventsTopic(ctx); err != nil {
		return err
	}
	connection, err := s.dialAMQP()
	if err != nil {
		return err
	}
	defer connection.Close()
	defer context.AfterFunc(ctx, func() { connection.Close() })()
	channel, err := connection.Channel()
	if err != nil {
		return err
	}
	queue, err := channel.QueueDeclare("shop-notices", true, false, false, false, amqp.Table{"x-topic": eventsTopic})
	if err != nil {
		return err
	}
	if err := channel.Qos(100, 0, false); err != nil {
		return err
	}
	deliveries, err := channel.Consume(queue.Name, "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	for d := range deliveries {
		if err := s.notify(ctx, d.Body); err != nil {
			return err // closing the connection gives the message back
		}
		if err := d.Ack(false); err != nil {
			return err
		}
	}
	return errors.New("the AMQP connection has ended")
}

func (s *shop) dialAMQP() (connection *amqp.Connection, err error) {
	for address := range strings.SplitSeq(s.amqp, ",") {
		if connection, err = amqp.Dial("amqp://guest:guest@" + address); err == nil {
			break
		}
	}
	return connection, err
}

// notify tells the customer how an order has ended, once: the order is the unique key. A real mail
// service is outside the transaction, so it would be given that key too.
func (s *shop) notify(ctx context.Context, body []byte) error {
	var e event
	if err := json.Unmarshal(body, &e); err != nil {
		slog.Error("a message is skipped", "error", err)
		return nil
	} else if e.State == "placed" {
		return nil
	}
	var isNew bool
	err := s.transact(ctx, func(tx *sql.Tx) (err error) {
		if isNew, err = changed(tx.ExecContext(ctx, `INSERT INTO notified VALUES (?) ON CONFLICT DO NOTHING`, e.Order)); isNew {
			_, err = tx.ExecContext(ctx, `INSERT INTO notices VALUES (?, ?)`, e.Order, e.State)
		}
		return err
	})
	if isNew && err == nil {
		s.say("notices", e.Order, "is "+e.State+", says the mail")
	}
	return err
}
