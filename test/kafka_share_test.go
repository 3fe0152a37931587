package test

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/test/plaittest"
)

// newSharingTeam has locks that outlast any test, so that only a release brings a record back.
func newSharingTeam(t *testing.T, partitions int, nodes ...*plaittest.Node) *team {
	t.Helper()
	tm := newTeam(t, partitions, nodes...)
	response, err := (&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: "billing", Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{
			{Name: "share.auto.offset.reset", Value: new("earliest")}, {Name: "share.record.lock.duration.ms", Value: new("3600000")},
		},
	}}}).RequestWith(t.Context(), tm.client)
	check(t, err)
	equal(t, "the code for the settings", response.Resources[0].ErrorCode, 0)
	return tm
}

// sharer accepts what it polls.
type sharer struct {
	*kgo.Client
	deliveries map[string][]int32 // the counts that each value came with
}

func (tm *team) share() *sharer {
	s := &sharer{tm.connect(kgo.ShareGroup("billing"), kgo.ConsumeTopics("orders")), map[string][]int32{}}
	tm.t.Cleanup(s.Close)
	return s
}

func (s *sharer) poll(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	for r := range s.PollFetches(ctx).RecordsAll() {
		s.deliveries[string(r.Value)] = append(s.deliveries[string(r.Value)], r.DeliveryCount())
	}
}

func (s *sharer) await(t *testing.T, values []string) {
	t.Helper()
	plaittest.Eventually(t, fmt.Sprint("a share member to get ", values), func() bool {
		s.poll(t)
		return !slices.ContainsFunc(values, func(value string) bool { return s.deliveries[value] == nil })
	})
}

func (s *sharer) settle(t *testing.T, node *plaittest.Node, want []int64) {
	t.Helper()
	plaittest.Eventually(t, "the share group to settle every record", func() bool {
		s.poll(t)
		return slices.Equal(node.Cursors("billing", "orders"), want)
	})
}

func TestAShareGroupOutlivesALeaderAndItsCoordinator(t *testing.T) {
	t.Parallel()
	nodes := startCluster(t, nil)
	tm := newSharingTeam(t, 6, nodes...)
	member := tm.share()
	before := tm.send("before")
	member.await(t, before)
	member.settle(t, nodes[0], slices.Repeat([]int64{1}, 6))
	for _, node := range nodes {
		equal(t, "members that the command line shows", strings.Count(node.CLI("group", "get", "billing"), "kafka-share"), 1)
	}
	memberID := nodes[0].Group("billing").GetMembers()[0].GetMemberId()

	// It fetches ahead, so it holds records of the node that dies, which leads the coordinator's shard.
	coordinator := tm.admin.FindGroupCoordinators(t.Context(), "billing")["billing"]
	at := slices.IndexFunc(nodes, func(n *plaittest.Node) bool {
		return n.Kafka == net.JoinHostPort(coordinator.Host, fmt.Sprint(coordinator.Port))
	})
	acquired := func() float64 { return nodes[at].Metric("plaitmq_kafka_share_acquired_total") }
	had := acquired()
	held := tm.send("held")
	plaittest.Eventually(t, "the node to lend a record", func() bool { return acquired() > had })
	nodes[at].Kill()
	tm.nodes = slices.Delete(slices.Clone(nodes), at, at+1)

	member.await(t, slices.Concat(held, tm.send("after")))
	member.settle(t, tm.nodes[0], slices.Repeat([]int64{3}, 6))
	for _, value := range before {
		equal(t, "deliveries of what was accepted before", fmt.Sprint(member.deliveries[value]), "[1]")
	}
	equal(t, "whether a held record came again", slices.ContainsFunc(held, func(value string) bool { return slices.Max(member.deliveries[value]) > 1 }), true)
	members := tm.nodes[0].Group("billing").GetMembers()
	equal(t, "members", len(members), 1)
	equal(t, "the member", members[0].GetMemberId(), memberID)
}

func TestAShareGroupKeepsItsCountsThroughARestart(t *testing.T) {
	t.Parallel()
	node := plaittest.Start(t)
	tm := newSharingTeam(t, 1, node)
	member := tm.share()
	accepted := tm.send("accepted")
	member.await(t, accepted)
	member.settle(t, node, []int64{1})
	held := tm.send("held")
	member.await(t, held)
	node.Kill()
	node.Start()
	member.settle(t, node, []int64{2})
	equal(t, "deliveries", fmt.Sprint(member.deliveries[accepted[0]], member.deliveries[held[0]]), "[1] [1 2]")
}
