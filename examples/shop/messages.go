package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"strconv"
	"time"

	"github.com/plaitmq/plaitmq/client"
	"github.com/plaitmq/plaitmq/client/outbox"
)

const (
	eventsTopic   = "shop-events"   // each change of an order's state
	paymentsTopic = "shop-payments" // from the payment provider
	timeoutsTopic = "shop-timeouts" // a timer for each order
)

// lease is how long a message waits for a consumer that has died.
const lease = 2 * time.Second

// event is the body of every message.
type event struct {
	Order int    `json:"order"`
	State string `json:"state,omitempty"`
}

// key keeps an order's events in order, and names its timer.
func (e event) key() string { return "order-" + strconv.Itoa(e.Order) }

// send puts a message in the outbox. It is sent if and only if tx commits.
func send(ctx context.Context, tx *sql.Tx, topic string, e event, delay time.Duration) error {
	body, err := json.Marshal(e)
	if err != nil {
		return err
	}
	return outbox.Insert(ctx, tx, outbox.SQLite, client.Message{Topic: topic, Key: e.key(), Body: body, Delay: delay})
}

// relay moves the outbox to the broker. `plaitmq outbox relay` would do as well.
func (s *shop) relay(ctx context.Context) error {
	return outbox.Relay{DB: s.db, Dialect: outbox.SQLite, Client: s.client, Lease: lease}.Run(ctx)
}

// createEventsTopic is for the readers of other protocols, which may be there before the first event.
func (s *shop) createEventsTopic(ctx context.Context) error {
	_, err := s.client.Route(ctx, client.Message{Topic: eventsTopic})
	return err
}
