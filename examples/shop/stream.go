package main

import (
	"context"
	"encoding/json"
	"log/slog"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// readStream is an ordinary Kafka consumer. A record's partition and offset are the key that makes a repeat harmless.
func (s *shop) readStream(ctx context.Context) error {
	if err := s.createEventsTopic(ctx); err != nil {
		return err
	}
	kafka, err := kgo.NewClient(
		kgo.SeedBrokers(strings.Split(s.kafka, ",")...), kgo.ConsumeTopics(eventsTopic), kgo.ConsumerGroup("shop-stream"), kgo.DisableAutoCommit(),
		// These two have it carry on at once after its own restart, or a broker's.
		kgo.InstanceID("shop"), kgo.MetadataMinAge(250*time.Millisecond))
	if err != nil {
		return err
	}
	defer kafka.Close()
	for {
		fetches := kafka.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		for record := range fetches.RecordsAll() {
			if err := s.copyRecord(ctx, record); err != nil {
				return err
			}
		}
		if err := kafka.CommitUncommittedOffsets(ctx); err != nil {
			return err
		}
	}
}

func (s *shop) copyRecord(ctx context.Context, record *kgo.Record) error {
	var e event
	if err := json.Unmarshal(record.Value, &e); err != nil {
		slog.Error("a record is skipped", "partition", record.Partition, "offset", record.Offset, "error", err)
		return nil
	}
	isNew, err := changed(s.db.ExecContext(ctx, `INSERT INTO stream VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING`,
		record.Partition, record.Offset, e.Order, e.State))
	if isNew {
		s.say("stream", e.Order, "shows as "+e.State+" in Kafka")
	}
	return err
}
