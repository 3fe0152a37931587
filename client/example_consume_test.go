package client_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/plaitmq/plaitmq/client"
)

func ExampleClient_Consume() {
	ctx, stopConsuming := context.WithCancel(context.Background()) // or signal.NotifyContext
	defer stopConsuming()
	c, stop := connectToNewBroker(ctx)
	defer stop()
	for _, event := range []string{"placed", "paid", "shipped"} {
		_, _ = c.Send(ctx, client.Message{Topic: "orders", Key: "order-17", Tag: event})
	}

	billing := client.Subscription{Topic: "orders", Group: "billing", Tags: "paid || shipped", Ordered: true}
	err := c.Consume(ctx, billing, func(_ context.Context, d *client.Delivery) error {
		if fmt.Println(d.Key, d.Tag); d.Tag == "shipped" {
			stopConsuming()
		}
		return nil
	})
	fmt.Println(err)
	// Output:
	// order-17 paid
	// order-17 shipped
	// <nil>
}

func ExampleClient_Consume_broadcast() {
	ctx, stopConsuming := context.WithCancel(context.Background())
	defer stopConsuming()
	c, stop := connectToNewBroker(ctx)
	defer stop()

	// Noting the time before the cache is filled leaves no gap between the two.
	changes := client.Subscription{Topic: "prices", Broadcast: true, From: client.FromTime(time.Now().Add(-time.Second))}
	_, _ = c.Send(ctx, client.Message{Topic: "prices", Key: "tea"})
	_ = c.Consume(ctx, changes, func(_ context.Context, d *client.Delivery) error {
		fmt.Println("forget the price of", d.Key)
		stopConsuming()
		return nil
	})
	// Output: forget the price of tea
}

func ExampleRetryAfter() {
	ctx, stopConsuming := context.WithCancel(context.Background())
	defer stopConsuming()
	c, stop := connectToNewBroker(ctx)
	defer stop()
	_, _ = c.Send(ctx, client.Message{Topic: "payments", Key: "order-17"})

	_ = c.Consume(ctx, client.Subscription{Topic: "payments", Group: "bank"}, func(_ context.Context, d *client.Delivery) error {
		if fmt.Println("attempt", d.Attempt); d.Attempt == 1 {
			return client.RetryAfter(10*time.Millisecond, errors.New("the bank is busy"))
		}
		stopConsuming()
		return client.Reject(errors.New("the card has expired"))
	})
	// Output:
	// attempt 1
	// attempt 2
}
