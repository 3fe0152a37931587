package admin

import (
	"context"
	"strings"
	"time"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
)

// A shard that is down holds a list of topics up for no longer.
const contentsTimeout = 2 * time.Second

func nameMatcher(page *pb.Page) func(name string) bool {
	part := strings.ToLower(page.GetContains())
	return func(name string) bool { return part == "" || strings.Contains(strings.ToLower(name), part) }
}

// pageOf takes a list whose names match already.
func pageOf[T any](list []T, page *pb.Page) []T {
	if list = list[min(uint64(page.GetSkip()), uint64(len(list))):]; page.GetCount() == 0 {
		return list
	}
	return list[:min(uint64(page.GetCount()), uint64(len(list)))]
}

func (s *service) isOrdinary(topic *catalog.Topic) bool {
	return !strings.HasPrefix(topic.Name, catalog.RetryPrefix) && !strings.HasPrefix(topic.Name, catalog.DeadLetterPrefix) &&
		s.routing.OwnerOf(topic) == nil
}

// contentsOf returns nil unless every queue answers.
func contentsOf(ctx context.Context, topic *catalog.Topic, confirmed broker.Confirmed) *pb.TopicContents {
	var messages, lastMs int64
	for number := range topic.Queues {
		status, err := sessionOf(ctx).StatusOfMany(ctx, broker.Queue{Topic: topic, Number: number}, confirmed)
		if err != nil {
			return nil
		}
		messages, lastMs = messages+status.End-status.Start, max(lastMs, status.LastStoredAtMs)
	}
	return &pb.TopicContents{Messages: messages, LastStoredAt: timestamp(lastMs)}
}
