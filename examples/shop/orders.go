package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"

	"github.com/plaitmq/plaitmq/client"
)

var (
	customers = []string{"ada", "bob", "cyd"}
	items     = []string{"tea", "cup"}
)

// placeOrders goes on from the last order. It needs only the database, so it works while the broker is away.
func (s *shop) placeOrders(ctx context.Context) error {
	var last int
	if err := s.db.QueryRowContext(ctx, `SELECT coalesce(max(id), 0) FROM orders`).Scan(&last); err != nil {
		return err
	}
	for id := last + 1; id <= s.orders && sleep(ctx, s.pace); id++ {
		if err := s.transact(ctx, func(tx *sql.Tx) error { return s.place(ctx, tx, id) }); err != nil {
			return err
		}
		s.say("customers", id, "is placed")
	}
	return nil
}

// place commits the order, its stock, its event and its timer together.
func (s *shop) place(ctx context.Context, tx *sql.Tx, id int) error {
	_, err := tx.ExecContext(ctx, `
		INSERT INTO orders SELECT ?1, ?2, item, price, 'placed' FROM stock WHERE item = ?3;
		UPDATE stock SET remaining = remaining - 1 WHERE item = ?3`, id, customers[id%len(customers)], items[id%len(items)])
	if err != nil {
		return err
	}
	return errors.Join(
		send(ctx, tx, eventsTopic, event{id, "placed"}, 0),
		send(ctx, tx, timeoutsTopic, event{Order: id}, s.payWithin),
		s.playProvider(ctx, tx, id))
}

// playProvider stands in for a payment provider. Of five customers, one never pays, and one pays just as the time is up.
func (s *shop) playProvider(ctx context.Context, tx *sql.Tx, id int) error {
	after := s.payWithin / 10
	switch id % 5 {
	case 0:
		return nil
	case 3:
		after = s.payWithin
	}
	if _, err := tx.ExecContext(ctx, `INSERT INTO charges VALUES (?)`, id); err != nil {
		return err
	}
	return send(ctx, tx, paymentsTopic, event{Order: id}, after)
}

// finish moves an order on from placed. Of a payment and a timeout, only the first gets true.
func finish(ctx context.Context, tx *sql.Tx, id int, state string) (bool, error) {
	first, err := changed(tx.ExecContext(ctx, `UPDATE orders SET state = ? WHERE id = ? AND state = 'placed'`, state, id))
	if !first {
		return false, err
	}
	return true, send(ctx, tx, eventsTopic, event{id, state}, 0)
}

// closeUnpaid needs no inbox: the order's state already makes a second delivery harmless.
func (s *shop) closeUnpaid(ctx context.Context) error {
	subscription := client.Subscription{Topic: timeoutsTopic, Group: "shop-closing", Lease: lease}
	return s.client.Consume(ctx, subscription, func(ctx context.Context, d *client.Delivery) error {
		var timeout event
		if err := json.Unmarshal(d.Body, &timeout); err != nil {
			return client.Reject(err)
		}
		var closed bool
		err := s.transact(ctx, func(tx *sql.Tx) (err error) {
			if closed, err = finish(ctx, tx, timeout.Order, "closed"); !closed || err != nil {
				return err
			}
			_, err = tx.ExecContext(ctx, `UPDATE stock SET remaining = remaining + 1 WHERE item = (SELECT item FROM orders WHERE id = ?)`, timeout.Order)
			return err
		})
		if closed && err == nil {
			s.say("closing", timeout.Order, "was not paid in time")
		}
		return err
	})
}
