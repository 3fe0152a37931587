package admin

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
)

const (
	defaultDiskCount, maxDiskCount = 5, 1000

	pinByGroup, pinByHolds, pinByDeadLetters, pinByQueue = "group", "holds", "dead letters", "queue"
)

func first[T any](list []T, count int) []T { return list[:min(len(list), count)] }

func (s *service) GetDisk(ctx context.Context, request *pb.GetDiskRequest) (*pb.GetDiskResponse, error) {
	if err := mayMonitor(ctx); err != nil {
		return nil, err
	}
	count := cmp.Or(int(request.GetCount()), defaultDiskCount)
	if count < 0 || count > maxDiskCount {
		return nil, invalid("count %d: give 1 to %d", count, maxDiskCount)
	}
	report := sessionOf(ctx).Disk(ctx)
	queues := s.queuePins(sessionOf(ctx), report, count)
	response := &pb.GetDiskResponse{Problems: textList(report.Problems), Pins: first(describePins(report, count, queues...), count)}
	for _, n := range report.Nodes {
		node := &pb.NodeDisk{
			Address: n.Address, Answered: n.Answered, TotalBytes: n.TotalBytes, FreeBytes: n.FreeBytes, ReserveBytes: n.ReserveBytes,
			Full: n.Full, LogBytes: n.LogBytes, BytesPerSecond: int64(n.BytesPerSecond), Alerts: describeAlerts(n.Alerts, count),
		}
		if left, known := n.TimeLeft(); known {
			node.TimeLeft = durationpb.New(left)
		}
		response.Nodes = append(response.Nodes, node)
	}
	var growing []*broker.TopicUsage
	for i := range report.Topics {
		if i < count {
			response.LargestTopics = append(response.LargestTopics, describeTopicDisk(&report.Topics[i]))
		}
		if report.Topics[i].BytesPerSecond >= 1 {
			growing = append(growing, &report.Topics[i])
		}
	}
	slices.SortStableFunc(growing, func(a, b *broker.TopicUsage) int { return cmp.Compare(b.BytesPerSecond, a.BytesPerSecond) })
	for _, topic := range first(growing, count) {
		response.GrowingTopics = append(response.GrowingTopics, describeTopicDisk(topic))
	}
	for _, client := range first(report.Clients, count) {
		response.Clients = append(response.Clients, &pb.ClientDisk{Name: text(client.Name), BytesPerSecond: int64(client.BytesPerSecond), Slowed: client.Slowed})
	}
	response.Remedies = remedies(sessionOf(ctx), report, growing, queues)
	return response, nil
}

func describeTopicDisk(t *broker.TopicUsage) *pb.TopicDisk {
	return &pb.TopicDisk{Name: t.Name, Messages: t.Messages, Bytes: t.StoredBytes(), HeldBytes: t.HeldBytes, BytesPerSecond: int64(t.BytesPerSecond)}
}

func describeAlerts(alerts []broker.Alert, count int) (described []*pb.DiskAlert) {
	for _, a := range first(alerts, count) {
		described = append(described, &pb.DiskAlert{Group: a.Group, Topic: a.Topic, UnreadMessages: a.Messages, UnreadBytes: a.Bytes, OldBytes: a.OldBytes})
	}
	return described
}

// queuePins has the largest AMQP queues, whose messages stay until they are consumed.
func (s *service) queuePins(session *broker.Session, report *broker.DiskReport, count int) (pins []*pb.Pin) {
	for i := 0; i < len(report.Topics) && len(pins) < count; i++ {
		t := &report.Topics[i]
		if owner := s.describeOwner(session.KnownTopic(t.Name)); owner.GetQueue() != "" && t.Messages > 0 {
			pins = append(pins, &pb.Pin{Kind: pinByQueue, Topic: t.Name, Messages: t.Messages, Bytes: t.Bytes, Owner: owner})
		}
	}
	return pins
}

// describePins has no more than count of the groups' pins, and puts the worst first.
func describePins(report *broker.DiskReport, count int, others ...*pb.Pin) (pins []*pb.Pin) {
	pins = append(pins, others...)
	for _, p := range first(report.Pins, count) {
		pins = append(pins, &pb.Pin{Kind: pinByGroup, Topic: p.Topic, Group: p.Group, Messages: p.Messages, Bytes: p.Bytes, OldBytes: p.OldBytes})
	}
	for i := range report.Topics {
		t := &report.Topics[i]
		if t.Timers+t.Halves > 0 {
			pins = append(pins, &pb.Pin{Kind: pinByHolds, Topic: t.Name, Messages: t.Timers + t.Halves, Bytes: t.HeldBytes, OldBytes: t.OldHeldBytes})
		}
		if t.DeadLetters > 0 {
			group := strings.TrimPrefix(t.Name, catalog.DeadLetterPrefix)
			pins = append(pins, &pb.Pin{Kind: pinByDeadLetters, Topic: t.Name, Group: group, Messages: t.DeadLetters, Bytes: t.Bytes, OldBytes: t.OldDeadLetterBytes})
		}
	}
	slices.SortStableFunc(pins, func(a, b *pb.Pin) int {
		return cmp.Or(cmp.Compare(b.GetOldBytes(), a.GetOldBytes()), cmp.Compare(b.GetBytes(), a.GetBytes()))
	})
	return pins
}
