package embedded_test

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/plaitmq/plaitmq/embedded"
)

func Example() {
	ctx := context.Background()
	broker, err := embedded.Start(ctx, embedded.Options{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		panic(err)
	}
	defer broker.Close()

	// Any client of any protocol will do.
	kafka, err := kgo.NewClient(kgo.SeedBrokers(broker.KafkaAddress()), kgo.AllowAutoTopicCreation(), kgo.ConsumeTopics("orders"))
	if err != nil {
		panic(err)
	}
	defer kafka.Close()
	if err := kafka.ProduceSync(ctx, &kgo.Record{Topic: "orders", Value: []byte("order 17 paid")}).FirstErr(); err != nil {
		panic(err)
	}
	for record := range kafka.PollFetches(ctx).RecordsAll() {
		fmt.Println(string(record.Value))
	}
	// Output: order 17 paid
}
