package client_test

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/plaitmq/plaitmq/client"
	"github.com/plaitmq/plaitmq/embedded"
)

// connectToNewBroker stands for client.Connect(ctx, client.Options{Nodes: []string{"mq1", "mq2"}}).
func connectToNewBroker(ctx context.Context) (c *client.Client, stop func()) {
	broker, err := embedded.Start(ctx, embedded.Options{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		panic(err)
	}
	if c, err = client.Connect(ctx, client.Options{Nodes: []string{broker.Address()}}); err != nil {
		panic(err)
	}
	return c, func() { _, _ = c.Close(), broker.Close() }
}

func ExampleClient_Send() {
	ctx := context.Background()
	c, stop := connectToNewBroker(ctx)
	defer stop()

	for _, event := range []string{"placed", "paid"} {
		receipt, err := c.Send(ctx, client.Message{Topic: "orders", Key: "order-17", Tag: event, Body: []byte(`{"total": 40}`)})
		fmt.Println(event, receipt.Offset, err)
	}
	// Output:
	// placed 0 <nil>
	// paid 1 <nil>
}

func ExampleClient_SendAsync() {
	ctx := context.Background()
	c, stop := connectToNewBroker(ctx)
	defer stop()

	for i := range 3 {
		c.SendAsync(ctx, client.Message{Topic: "clicks", Key: "user-4", Body: fmt.Append(nil, i)}, func(receipt client.Receipt, err error) {
			fmt.Println(receipt.Offset, err)
		})
	}
	fmt.Println(c.Flush(ctx))
	// Output:
	// 0 <nil>
	// 1 <nil>
	// 2 <nil>
	// <nil>
}

func ExampleClient_CancelTimer() {
	ctx := context.Background()
	c, stop := connectToNewBroker(ctx)
	defer stop()

	_, err := c.Send(ctx, client.Message{Topic: "deadlines", Key: "order-17", Delay: 30 * time.Minute})
	fmt.Println(err, c.CancelTimer(ctx, "deadlines", "order-17"))
	// Output: <nil> <nil>
}

func ExampleTransactor() {
	ctx := context.Background()
	c, stop := connectToNewBroker(ctx)
	defer stop()

	orders := c.Transactor("shop", func(context.Context, client.Message) client.Verdict {
		// Look m.Key up in the database: Commit if it is there, Rollback if not, Undecided on an error.
		return client.Undecided
	})
	defer orders.Close()

	err := orders.Send(ctx, client.Message{Topic: "orders", Key: "order-17"}, func(context.Context) error {
		fmt.Println("the order is inserted and committed here")
		return nil
	})
	fmt.Println(err)
	// Output:
	// the order is inserted and committed here
	// <nil>
}
