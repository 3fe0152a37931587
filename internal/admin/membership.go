package admin

import (
	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/group"
)

func describeMembership(membership group.Description) (members []*pb.Member) {
	for _, m := range membership.Members {
		member := &pb.Member{
			MemberId: text(m.MemberID), InstanceId: text(m.InstanceID), ClientId: text(m.ClientID), Address: text(m.Host),
			Protocol: "kafka-consumer", Subscriptions: map[string]string{}, AwaitedFor: m.AwaitedFor,
		}
		if membership.Share {
			member.Protocol = "kafka-share"
		} else if m.Classic {
			member.Protocol = "kafka-classic"
		}
		for _, topic := range m.Topics {
			member.Subscriptions[text(topic)] = "*"
		}
		for topic, queues := range m.Partitions.ByTopic() {
			member.Subscriptions[text(topic)] = "*"
			member.Assignments = append(member.Assignments, &pb.Assignment{Topic: text(topic), Queues: queues})
		}
		members = append(members, member)
	}
	return members
}
