package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"

	"github.com/plaitmq/plaitmq/client"
	"github.com/plaitmq/plaitmq/client/inbox"
)

// takePayments books each payment once, however often it is delivered.
func (s *shop) takePayments(ctx context.Context) error {
	bookOnce := inbox.Inbox{DB: s.db, Dialect: inbox.SQLite}.Handler(book)
	subscription := client.Subscription{Topic: paymentsTopic, Group: "shop-payment", Lease: lease}
	return s.client.Consume(ctx, subscription, func(ctx context.Context, d *client.Delivery) error {
		if err := bookOnce(ctx, d); err != nil {
			return err
		}
		// The cancel is not in the transaction, so it comes after it, and again with a redelivery. The
		// timer may have fired, or still be in the outbox; closeUnpaid then finds the order paid.
		err := s.client.CancelTimer(ctx, timeoutsTopic, d.Key)
		if errors.Is(err, client.ErrTooLate) || errors.Is(err, client.ErrNotFound) {
			return nil
		}
		return err
	})
}

// book runs in the transaction that records the message. Money for an order that is closed is owed back.
func book(ctx context.Context, tx *sql.Tx, d *client.Delivery) error {
	var payment event
	if err := json.Unmarshal(d.Body, &payment); err != nil {
		return client.Reject(err)
	}
	inTime, err := finish(ctx, tx, payment.Order, "paid")
	if err != nil {
		return err
	}
	account := "refunds"
	if inTime {
		account = "sales"
	}
	_, err = tx.ExecContext(ctx, `
		UPDATE accounts SET balance = balance - price FROM orders WHERE id = ?1 AND name = customer;
		UPDATE accounts SET balance = balance + price FROM orders WHERE id = ?1 AND name = ?2`, payment.Order, account)
	return err
}
