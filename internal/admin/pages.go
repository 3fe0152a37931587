package admin

import (
	"strings"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/catalog"
)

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
