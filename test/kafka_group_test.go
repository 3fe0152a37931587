package test

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/test/plaittest"
)

func TestKafkaMembersSharePartitionsThroughARestart(t *testing.T) {
	t.Parallel()
	for name, style := range rebalanceStyles {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node := plaittest.Start(t)
			tm := newTeam(t, 6, node)
			early := tm.send("early")
			var gaveUp gaveUpDialing
			first := tm.join(style, kgo.WithHooks(&gaveUp))
			tm.expect(early)
			second := tm.join(style, kgo.WithHooks(&gaveUp))
			tm.awaitShares(first, second)
			tm.expect(tm.send("shared"))
			revoked, _ := tm.givenUp(first)
			equal(t, "partitions that the first member gave up", revoked, map[string]int{"eager": 6, "cooperative": 3, "incremental": 3}[name])
			protocol := map[bool]string{false: "kafka-classic", true: "kafka-consumer"}[name == "incremental"]
			equal(t, "members that the command line shows", strings.Count(node.CLI("group", "get", "billing"), protocol), 2)

			before := tm.describe()
			node.Kill()
			node.Start()
			after := tm.describe()
			if equal(t, "members after a restart", len(after.Members), 2); !gaveUp.Load() {
				equal(t, "the group after a restart", sharesOf(after), sharesOf(before))
			}
			tm.await(tm.send("restarted"))
			second.stop()
			tm.awaitShares(first)
			tm.await(tm.send("alone"))
			awaitBillingAt(t, node, slices.Repeat([]int64{4}, 6))
		})
	}
}

// gaveUpDialing notes a client that ends its own session, as franz-go does if it happens
// to pick a dead node twice running when it looks for its coordinator.
type gaveUpDialing struct{ atomic.Bool }

func (g *gaveUpDialing) OnGroupManageError(err error) {
	if errors.Is(err, syscall.ECONNREFUSED) {
		g.Store(true)
	}
}

func TestKafkaMembersOutliveTheirCoordinator(t *testing.T) {
	t.Parallel()
	for name, style := range map[string][]kgo.Opt{"classic": cooperatively, "incremental": incrementally} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			nodes := startCluster(t, nil)
			tm := newTeam(t, 6, nodes...)
			var gaveUp gaveUpDialing
			first, second := tm.join(style, kgo.WithHooks(&gaveUp)), tm.join(style, kgo.WithHooks(&gaveUp))
			tm.awaitShares(first, second)
			tm.await(tm.send("before"))
			for _, node := range nodes {
				plaittest.Eventually(t, "every node to list two members", func() bool { return len(node.Group("billing").GetMembers()) == 2 })
			}
			before := tm.describe()
			at := slices.IndexFunc(nodes, func(n *plaittest.Node) bool {
				return n.Kafka == net.JoinHostPort(before.Coordinator.Host, fmt.Sprint(before.Coordinator.Port))
			})
			nodes[at].Kill()
			tm.nodes = slices.Delete(slices.Clone(nodes), at, at+1)
			rebalances := tm.rebalances()

			tm.await(tm.send("after"))
			awaitBillingAt(t, tm.nodes[0], slices.Repeat([]int64{2}, 6))
			if after, more := tm.describe(), tm.rebalances()-rebalances; !gaveUp.Load() {
				equal(t, "members", sharesOf(after), sharesOf(before))
				equal(t, "rebalances", more, 0)
			}
			second.stop()
			tm.awaitShares(first)
		})
	}
}

func TestARollingDeployOfKafkaMembers(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		style  []kgo.Opt
		static bool
	}{"cooperative": {cooperatively, false}, "static": {eagerly, true}, "static incremental": {incrementally, true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tm := newTeam(t, 24, plaittest.Start(t))
			start := func(i int) *groupReader {
				if c.static {
					return tm.join(c.style, kgo.InstanceID(fmt.Sprint("pod-", i)))
				}
				return tm.join(c.style)
			}
			var readers []*groupReader
			for i := range 12 {
				readers = append(readers, start(i))
			}
			tm.awaitShares(readers...)
			plaittest.Eventually(t, "a stable group", func() bool { return tm.describe().State == "Stable" })
			rebalances := tm.rebalances()
			var sent []string
			for i := range readers {
				sent = append(sent, tm.send(fmt.Sprint("step", i))...)
				readers[i].stop()
				readers[i] = start(i)
				tm.awaitShares(readers...)
			}
			tm.await(sent)
			revoked, lost := tm.givenUp(readers...)
			equal(t, "partitions lost", lost, 0)
			if c.static {
				equal(t, "rebalances, and partitions revoked", fmt.Sprint(tm.rebalances()-rebalances, revoked), "0 0")
			} else if revoked > 2*len(readers) {
				t.Errorf("running members gave up %d partitions, where each restart should move two", revoked)
			}
		})
	}
}

func TestAKafkaMemberThatIsKilledWhileJoiningIsNamedAndReplaced(t *testing.T) {
	t.Parallel()
	node := plaittest.Start(t)
	tm := newTeam(t, 6, node)
	first := tm.join(cooperatively)
	tm.awaitShares(first)

	// It gets as far as a place in a generation, and is never heard from again.
	const session = 3 * time.Second
	doomed := tm.connect(kgo.ClientID("doomed"))
	defer doomed.Close()
	join := kmsg.NewPtrJoinGroupRequest()
	join.Group, join.ProtocolType, join.SessionTimeoutMillis, join.RebalanceTimeoutMillis = "billing", "consumer", 60_000, 60_000
	join.Protocols = []kmsg.JoinGroupRequestProtocol{{Name: "cooperative-sticky", Metadata: (&kmsg.ConsumerMemberMetadata{Topics: []string{"orders"}}).AppendTo(nil)}}
	for _, want := range []int16{kerr.MemberIDRequired.Code, 0} {
		joined, err := join.RequestWith(t.Context(), doomed)
		check(t, err)
		equal(t, "the join's code", joined.ErrorCode, want)
		join.MemberID, join.SessionTimeoutMillis = joined.MemberID, int32(session.Milliseconds())
	}
	killedAt := time.Now()
	plaittest.Eventually(t, "the rebalance to name it", func() bool {
		return strings.Contains(node.Log(), "member is removed") || slices.ContainsFunc(node.Group("billing").GetMembers(), func(m *pb.Member) bool {
			return m.GetClientId() == "doomed" && m.GetAwaitedFor() == "to join again"
		})
	})
	second := tm.join(cooperatively)
	plaittest.Within(t, session+10*time.Second-time.Since(killedAt), "the others to share its partitions", func() bool { return tm.shared(first, second) })
	if !strings.Contains(node.Log(), join.MemberID+` instance="" client=doomed`) {
		t.Error("the log does not name the member")
	}
	tm.expect(tm.send("after"))
}

func TestAKafkaGroupChangesProtocolWhileItRuns(t *testing.T) {
	t.Parallel()
	tm := newTeam(t, 6, plaittest.Start(t))
	old := tm.join(cooperatively)
	tm.expect(tm.send("classic"))
	modern := tm.join(incrementally)
	tm.awaitShares(old, modern)
	tm.expect(tm.send("mixed"))
	described, err := tm.admin.DescribeConsumerGroups(t.Context(), "billing")
	check(t, err)
	check(t, described.Error())
	equal(t, "members", len(described["billing"].Members), 2)
	modern.stop()
	tm.awaitShares(old)
	tm.expect(tm.send("classic again"))
	equal(t, "protocol", tm.describe().Protocol, "cooperative-sticky")
}

func TestAKafkaPatternFindsANewTopic(t *testing.T) {
	t.Parallel()
	node := plaittest.Start(t)
	tm := newTeam(t, 2, node)
	tm.join(incrementally, kgo.ConsumeRegex(), kgo.ConsumeTopics("^orders"))
	tm.expect(tm.send("old topic"))
	node.CreateTopic("orders-eu", 1)
	check(t, tm.client.ProduceSync(t.Context(), &kgo.Record{Topic: "orders-eu", Value: []byte("new topic")}).FirstErr())
	tm.expect([]string{"new topic"})
}

func TestAnIdleKafkaGroupResumesExactlyAndHoldsItsBacklog(t *testing.T) {
	t.Parallel()
	node := plaittest.Start(t, "--retention", "400ms")
	tm := newTeam(t, 2, node)
	reader := tm.join(cooperatively)
	tm.awaitShares(reader)
	plaittest.Eventually(t, "the subscription", func() bool { return len(node.Group("billing").GetGroup().GetTopics()) == 1 })
	tm.expect(tm.send("read"))
	reader.stop()
	unread := tm.send("unread")
	startsAt := func(want int64) func() bool {
		return func() bool {
			starts, err := tm.admin.ListStartOffsets(t.Context(), "orders")
			return err == nil && starts["orders"][0].Offset == want && starts["orders"][1].Offset == want
		}
	}
	plaittest.Eventually(t, "what was read to expire", startsAt(1))
	node.Stop()
	node.Start()
	reader = tm.join(incrementally, kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd()))
	tm.expect(unread)
	reader.stop()

	tm.send("abandoned")
	plaittest.Eventually(t, "what was read to expire", startsAt(2))
	deleted, err := tm.admin.DeleteOffsets(t.Context(), "billing", map[string]map[int32]struct{}{"orders": {0: {}, 1: {}}})
	check(t, err)
	check(t, deleted.Error())
	plaittest.Eventually(t, "the backlog to be released", startsAt(3))
}

func TestAGroupMovesBetweenRocketMQAndKafkaClients(t *testing.T) {
	t.Parallel()
	node := plaittest.Start(t)
	tm := newTeam(t, 4, node)
	billing := subscription{group: "billing", topic: "orders"}
	var positions []int64
	for round := range 2 {
		bodies := tm.send(fmt.Sprint("for rocketmq ", round))
		pushed := billing.start(t, node)
		pushed.expect(bodies...)
		reset, err := tm.admin.CommitOffsets(t.Context(), "billing", kadm.Offsets{"orders": {0: {Topic: "orders"}}})
		check(t, err)
		equal(t, "a Kafka tool's reset under a RocketMQ member is refused", errors.Is(reset.Error(), kerr.UnknownMemberID), true)
		pushed.stop()
		awaitBillingAt(t, node, slices.Repeat([]int64{int64(2*round + 1)}, 4))

		bodies = fillQueues(t, node, "orders", fmt.Sprint("for kafka ", round))
		reader := tm.join(cooperatively)
		tm.expect(bodies)
		reader.stop()
		positions = node.Cursors("billing", "orders")
	}
	equalLists(t, "positions", positions, node.Ends("orders"))
}

func TestAnOperatorPausesAndMovesAKafkaGroup(t *testing.T) {
	t.Parallel()
	for name, style := range rebalanceStyles {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node := plaittest.Start(t)
			tm := newTeam(t, 2, node)
			reader, first := tm.join(style), tm.send("first")
			tm.expect(first)
			_, err := node.Groups.ResetOffsets(t.Context(), &pb.ResetOffsetsRequest{Group: "billing", Topic: "orders", To: &pb.Point{Kind: &pb.Point_First{First: true}}})
			if err == nil || !strings.Contains(err.Error(), "has Kafka members (1)") {
				t.Fatalf("a reset under a live member: %v", err)
			}

			node.CLI("group", "update", "billing", "--paused")
			plaittest.Eventually(t, "the member to be left with nothing", func() bool {
				revoked, _ := tm.givenUp(reader)
				return revoked == 2 && len(node.Group("billing").GetMembers()[0].GetAssignments()) == 0
			})
			second := tm.send("second")
			node.CLI("group", "update", "billing", "--paused=false")
			tm.expect(second)

			reader.stop()
			node.CLI("group", "reset", "billing", "orders", "--to", "first", "--yes")
			tm.join(style)
			tm.expect(slices.Concat(first, second))
			equalLists(t, "positions", node.Cursors("billing", "orders"), []int64{2, 2})
		})
	}
}
