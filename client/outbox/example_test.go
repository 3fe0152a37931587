package outbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"log/slog"
	"sync"
	"time"

	_ "modernc.org/sqlite"

	"github.com/plaitmq/plaitmq/client"
	"github.com/plaitmq/plaitmq/client/outbox"
	"github.com/plaitmq/plaitmq/embedded"
)

// An order and its message are committed together.
func Example() {
	ctx, stop := context.WithCancel(context.Background())
	broker := must(embedded.Start(ctx, embedded.Options{}))
	defer broker.Close()
	c := must(client.Connect(ctx, client.Options{Nodes: []string{broker.Address()}}))
	defer c.Close()
	db := openShop()
	defer db.Close()

	var relay sync.WaitGroup
	defer relay.Wait()
	defer stop()
	relay.Go(func() {
		if err := (outbox.Relay{DB: db, Dialect: outbox.SQLite, Client: c}).Run(ctx); err != nil {
			log.Print(err)
		}
	})

	if err := placeOrder(ctx, db, "order-7"); err != nil {
		log.Print(err)
		return
	}
	err := c.Consume(ctx, client.Subscription{Topic: "orders", Group: "shipping"}, func(_ context.Context, d *client.Delivery) error {
		fmt.Printf("%s: %s\n", d.Key, d.Body)
		stop()
		return nil
	})
	if err != nil {
		log.Print(err)
	}
	// Output: order-7: placed
}

func placeOrder(ctx context.Context, db *sql.DB, id string) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if _, err := tx.ExecContext(ctx, "INSERT INTO orders VALUES (?)", id); err != nil {
		return err
	}
	if err := outbox.Insert(ctx, tx, outbox.SQLite, client.Message{Topic: "orders", Key: id, Body: []byte("placed")}); err != nil {
		return err
	}
	return tx.Commit()
}

// A send that finds no broker is kept for a relay.
func ExampleFallback() {
	ctx := context.Background()
	broker := must(embedded.Start(ctx, embedded.Options{}))
	defer broker.Close()
	db := openShop()
	defer db.Close()
	c := must(client.New(client.Options{
		Nodes: []string{broker.Address()}, SendTimeout: time.Second, Logger: slog.New(slog.DiscardHandler),
		Fallback: outbox.Fallback{DB: db, Dialect: outbox.SQLite},
	}))
	defer c.Close()

	_ = broker.Stop()
	receipt := must(c.Send(ctx, client.Message{Topic: "orders", Body: []byte("placed")}))
	fmt.Println("kept:", receipt.Kept, "pending:", must(outbox.Count(ctx, db, outbox.SQLite)).Pending)
	// Output: kept: true pending: 1
}

func openShop() *sql.DB {
	db := must(sql.Open("sqlite", ":memory:"))
	db.SetMaxOpenConns(1) // each connection would have a memory of its own
	must(db.Exec(outbox.Schema(outbox.SQLite) + "CREATE TABLE orders (id TEXT)"))
	return db
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
