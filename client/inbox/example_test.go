package inbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"

	_ "modernc.org/sqlite"

	"github.com/plaitmq/plaitmq/client"
	"github.com/plaitmq/plaitmq/client/inbox"
	"github.com/plaitmq/plaitmq/embedded"
)

// A payment that is sent twice is booked once.
func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	broker := must(embedded.Start(ctx, embedded.Options{}))
	defer broker.Close()
	c := must(client.Connect(ctx, client.Options{Nodes: []string{broker.Address()}}))
	defer c.Close()
	db := must(sql.Open("sqlite", ":memory:"))
	defer db.Close()
	db.SetMaxOpenConns(1) // each connection would have a memory of its own
	must(db.Exec(inbox.Schema(inbox.SQLite) + "CREATE TABLE bookings (payment TEXT)"))

	for _, payment := range []string{"payment-1", "payment-1", "payment-2"} {
		must(c.Send(ctx, client.Message{Topic: "payments", Key: "alice", Body: []byte(payment)}))
	}

	// Without a Key, the inbox skips only redeliveries of one message.
	in := inbox.Inbox{DB: db, Dialect: inbox.SQLite, Key: func(d *client.Delivery) string { return string(d.Body) }}
	book := in.Handler(func(ctx context.Context, tx *sql.Tx, d *client.Delivery) error {
		fmt.Printf("booking %s\n", d.Body)
		if string(d.Body) == "payment-2" {
			stop()
		}
		_, err := tx.ExecContext(ctx, "INSERT INTO bookings VALUES (?)", d.Body)
		return err
	})
	if err := c.Consume(ctx, client.Subscription{Topic: "payments", Group: "billing", Ordered: true}, book); err != nil {
		log.Print(err)
	}

	// The broker still has the messages, so their records stay.
	fmt.Println(must(in.Prune(context.Background(), c, "billing")), "pruned")
	// Output:
	// booking payment-1
	// booking payment-2
	// 0 pruned
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
