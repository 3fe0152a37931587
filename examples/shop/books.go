package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"
)

// allDone holds once every order has been through every role.
const allDone = `SELECT (SELECT count(*) FROM orders WHERE state != 'placed') >= ?1
	AND (SELECT count(*) FROM stream) >= 2 * ?1
	AND (SELECT count(*) FROM notices) >= ?1
	AND (SELECT sum(balance) FROM accounts WHERE name IN ('sales', 'refunds')) >= (SELECT total(price) FROM orders JOIN charges ON id = order_id)`

// rules each have a query for what breaks them.
var rules = []struct{ says, offenders string }{
	{"each order is paid or closed, and paid only if it was charged", `SELECT id FROM orders
		WHERE NOT (state = 'closed' OR state = 'paid' AND id IN charges)`},
	{"each customer has paid what the provider charged", `SELECT name FROM accounts WHERE name NOT IN ('sales', 'refunds')
		AND -balance != (SELECT total(price) FROM orders WHERE customer = name AND id IN charges)`},
	{"the money is in sales for a paid order, and in refunds for a closed one", `SELECT name FROM accounts WHERE name IN ('sales', 'refunds')
		AND balance != (SELECT total(price) FROM orders WHERE id IN charges AND state = iif(name = 'sales', 'paid', 'closed'))`},
	{"stock is down by the paid orders", `SELECT item FROM stock
		WHERE opening - remaining != (SELECT count(*) FROM orders WHERE orders.item = stock.item AND state = 'paid')`},
	{"the stream has each order's two events, once and in order", `SELECT id FROM orders
		LEFT JOIN (SELECT order_id, group_concat(state ORDER BY position) AS seen FROM stream GROUP BY order_id) ON id = order_id
		WHERE seen IS NOT 'placed,' || state`},
	{"each order has one notice, of its end", `SELECT id FROM orders
		LEFT JOIN (SELECT order_id, group_concat(state) AS told FROM notices GROUP BY order_id) ON id = order_id
		WHERE told IS NOT state`},
}

// checkBooks waits for the other roles to finish.
func (s *shop) checkBooks(ctx context.Context) error {
	for done := false; !done; sleep(ctx, 100*time.Millisecond) {
		if err := s.db.QueryRowContext(ctx, allDone, s.orders).Scan(&done); err != nil {
			return fmt.Errorf("wait for the orders: %w", err)
		}
	}
	if err := audit(ctx, s.db); err != nil {
		return err
	}
	var paid, closed, late int
	err := s.db.QueryRowContext(ctx, `SELECT count(*) FILTER (WHERE state = 'paid'), count(*) FILTER (WHERE state = 'closed'),
		count(*) FILTER (WHERE state = 'closed' AND id IN charges) FROM orders`).Scan(&paid, &closed, &late)
	if err == nil {
		fmt.Fprintf(s.out, "The books balance: %d orders paid and %d closed, of which %d get a refund.\n", paid, closed, late)
	}
	return err
}

func audit(ctx context.Context, db *sql.DB) (problems error) {
	for _, rule := range rules {
		var offenders sql.NullString
		if err := db.QueryRowContext(ctx, `WITH broken (name) AS (`+rule.offenders+`) SELECT group_concat(name) FROM broken`).Scan(&offenders); err != nil {
			return err
		} else if offenders.Valid {
			problems = errors.Join(problems, fmt.Errorf("it is not true that %s: %.200s", rule.says, offenders.String))
		}
	}
	return problems
}
