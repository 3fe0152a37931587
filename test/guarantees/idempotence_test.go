package guarantees

import (
	"fmt"
	"testing"
)

// handleInTurn sends each body as a message of its own, which a record of ids takes for a new one.
func handleInTurn(t *testing.T, protocol, table string, h handler, bodies ...string) *app {
	a := newApp(t, protocol, design{ExactlyOnce: true})
	a.exec(table)
	for i, body := range bodies {
		if a.send(message{id: fmt.Sprint(i), body: body}); i == 0 {
			a.consume(h)
		}
		a.awaitDeliveries(i + 1)
	}
	return a
}

func uniqueKey(t *testing.T, protocol string) {
	a := handleInTurn(t, protocol, `CREATE TABLE payments (order_id TEXT PRIMARY KEY); CREATE TABLE unguarded (order_id TEXT)`,
		func(db database, order string) error {
			if _, err := db.Exec(`INSERT INTO unguarded VALUES (?)`, order); err != nil {
				return err
			}
			if isNew, err := changesARow(db, `INSERT INTO payments (order_id) VALUES (?) ON CONFLICT DO NOTHING`, order); !isNew {
				return err
			}
			return record(db, order)
		}, "17", "18", "17")
	equal(t, "charges without the recipe", a.query(`SELECT group_concat(order_id, ' ') FROM unguarded`), "17 18 17")
	equal(t, "with it", a.effects(), "17 18")
}

func versionCheck(t *testing.T, protocol string) {
	a := handleInTurn(t, protocol, `CREATE TABLE orders (id, state, version); INSERT INTO orders VALUES ('guarded', '', 0), ('unguarded', '', 0)`,
		func(db database, body string) error {
			var version int
			var state string
			_, err := fmt.Sscanf(body, "%d:%s", &version, &state)
			if err == nil {
				_, err = db.Exec(`UPDATE orders SET state = ? WHERE id = 'unguarded'`, state)
			}
			if err == nil {
				_, err = db.Exec(`UPDATE orders SET state = ?1, version = ?2 WHERE id = 'guarded' AND version < ?2`, state, version)
			}
			return err
		}, "1:placed", "3:shipped", "2:paid")
	equal(t, "without the recipe", a.query(`SELECT state FROM orders WHERE id = 'unguarded'`), "paid")
	equal(t, "with it", a.query(`SELECT state FROM orders WHERE id = 'guarded'`), "shipped")
}
