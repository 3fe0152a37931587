package kafka

import (
	"flag"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/broker"
)

func TestTheClusterIsDescribedAsMetadataHasIt(t *testing.T) {
	s := startServer(t)
	w := s.dial()
	metadata := ask[*kmsg.MetadataResponse](w, &kmsg.MetadataRequest{Version: 12})
	for _, version := range []int16{0, 2} {
		got := ask[*kmsg.DescribeClusterResponse](w, &kmsg.DescribeClusterRequest{Version: version, EndpointType: brokerEndpoints})
		if got.ClusterID != *metadata.ClusterID || got.ControllerID != metadata.ControllerID ||
			len(got.Brokers) != 1 || net.JoinHostPort(got.Brokers[0].Host, fmt.Sprint(got.Brokers[0].Port)) != s.address {
			t.Errorf("version %d: %+v", version, got)
		}
	}
	controllers := &kmsg.DescribeClusterRequest{Version: 1, EndpointType: controllerEndpoints}
	expectCode(t, "controllers", ask[*kmsg.DescribeClusterResponse](w, controllers).ErrorCode, kerr.MismatchedEndpointType)
}

func TestLogDirsHaveEachPartitionsSize(t *testing.T) {
	s := startServer(t)
	w := s.dial()
	s.createTopic("t", 2)
	s.createTopic("u", 1)
	batch := sealed(newBatch(strings.Repeat("x", 5000)))
	w.produce("t", batch)
	describe := func(topics []kmsg.DescribeLogDirsRequestTopic) kmsg.DescribeLogDirsResponseDir {
		return ask[*kmsg.DescribeLogDirsResponse](w, &kmsg.DescribeLogDirsRequest{Version: 4, Topics: topics}).Dirs[0]
	}
	all := describe(nil)
	if all.Dir != "/data" || all.TotalBytes != 4<<30 || all.UsableBytes != 3<<30 || len(all.Topics) != 3 || all.Topics[2].Partitions[0].Size != 0 {
		t.Fatalf("%+v", all)
	}
	if p := all.Topics[0].Partitions; int(p[0].Size) < len(batch) || int(p[0].Size) > len(batch)+100 || p[1].Size != 0 {
		t.Errorf("a batch of %d bytes gave %+v", len(batch), p)
	}
	some := describe([]kmsg.DescribeLogDirsRequestTopic{{Topic: "t", Partitions: []int32{1, 1, 9, -1}}, {Topic: "absent", Partitions: []int32{0}}}).Topics
	if len(some) != 1 || len(some[0].Partitions) != 1 || some[0].Partitions[0].Partition != 1 {
		t.Errorf("one partition that exists gave %+v", some)
	}
}

func TestOnlyAMovingShardIsAReassignment(t *testing.T) {
	s := startServer(t)
	s.createTopic("t", 2)
	if got := ask[*kmsg.ListPartitionReassignmentsResponse](s.dial(), &kmsg.ListPartitionReassignmentsRequest{}); got.ErrorCode != 0 || len(got.Topics) > 0 {
		t.Errorf("a node at rest has %+v", got)
	}
	move := moveBetween([]uint64{10, 20, 30}, []uint64{10, 20, 40}, map[uint64]int32{10: 1, 20: 2, 30: 3, 40: 4})
	if got := fmt.Sprint(move.Replicas, move.AddingReplicas, move.RemovingReplicas); got != "[1 2 4 3] [4] [3]" {
		t.Errorf("replicas, added and removed are %s", got)
	}
}

func TestSecurityCallsSayThatThereIsNone(t *testing.T) {
	w := startServer(t).dial()
	expectCode(t, "describe", ask[*kmsg.DescribeACLsResponse](w, &kmsg.DescribeACLsRequest{Version: 3}).ErrorCode, kerr.SecurityDisabled)
	create := &kmsg.CreateACLsRequest{Version: 3, Creations: make([]kmsg.CreateACLsRequestCreation, 2)}
	expectCode(t, "create", ask[*kmsg.CreateACLsResponse](w, create).Results[1].ErrorCode, kerr.SecurityDisabled)
	remove := &kmsg.DeleteACLsRequest{Version: 3, Filters: make([]kmsg.DeleteACLsRequestFilter, 2)}
	expectCode(t, "delete", ask[*kmsg.DeleteACLsResponse](w, remove).Results[1].ErrorCode, kerr.SecurityDisabled)
	expectCode(t, "any login", w.logIn("anyone", "anything").ErrorCode, nil)
	if got := ask[*kmsg.DescribeClientQuotasResponse](w, &kmsg.DescribeClientQuotasRequest{Version: 1}); got.ErrorCode != 0 || got.Entries == nil || len(got.Entries) > 0 {
		t.Errorf("the quotas are %+v", got)
	}
}

func TestTheQuorumIsTheCatalogs(t *testing.T) {
	s := startServer(t)
	w := s.dial()
	describe := func(topic string) *kmsg.DescribeQuorumResponse {
		return ask[*kmsg.DescribeQuorumResponse](w, &kmsg.DescribeQuorumRequest{
			Version: 2, Topics: []kmsg.DescribeQuorumRequestTopic{{Topic: topic, Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1)}},
		})
	}
	before := describe(quorumTopic).Topics[0].Partitions[0]
	s.createTopic("t", 1)
	s.createTopic("u", 1)
	if p := describe(quorumTopic).Topics[0].Partitions[0]; p.ErrorCode != 0 || p.LeaderID != 1 || p.LeaderEpoch < 1 || p.HighWatermark <= before.HighWatermark ||
		len(p.CurrentVoters) != 1 || p.CurrentVoters[0].LogEndOffset != p.HighWatermark {
		t.Errorf("the quorum went from %+v to %+v", before, p)
	}
	expectCode(t, "another topic", describe("t").ErrorCode, kerr.UnknownTopicOrPartition)

	leaderless := quorumResponse(broker.Quorum{Members: []broker.QuorumMember{
		{Node: broker.Node{Number: 1, Address: "a:9801"}, Votes: true}, {Node: broker.Node{Number: 2, Address: "b:9801"}},
	}})
	p := leaderless.Topics[0].Partitions[0]
	expectCode(t, "no leader", p.ErrorCode, kerr.NotLeaderForPartition)
	if at := leaderless.Nodes[0].Listeners[0]; p.LeaderID != -1 || len(p.CurrentVoters) != 1 || p.Observers[0].ReplicaID != 2 || at.Host != "a" || at.Port != 9801 {
		t.Errorf("a voter and a learner gave %+v", leaderless)
	}
}

var update = flag.Bool("update", false, "rewrite the tables in the manual")

func TestManualListsEveryCallAndSetting(t *testing.T) {
	var calls strings.Builder
	calls.WriteString("| Key | Call | Versions |\n|---|---|---|\n")
	for _, key := range slices.Sorted(maps.Keys(apisByKey)) {
		served := apisByKey[key]
		fmt.Fprintf(&calls, "| %d | %s | %d-%d |\n", key, served.key.Name(), served.min, served.max)
	}
	held := broker.Guarantees{Replicas: 1, Synced: true, Retention: 7 * 24 * time.Hour, MaxMessageBytes: 4 << 20}
	tables := map[string]string{"calls": calls.String()}
	for name, table := range map[string]settingTable{"settings": topicSettings, "group settings": groupSettings, "broker settings": brokerSettings} {
		tables[name] = "| Setting | Default | Takes | Why |\n|---|---|---|---|\n"
		for _, s := range table.rows {
			tables[name] += fmt.Sprintf("| `%s` | %s | %s | %s |\n", s.name, strings.Replace(s.standard(held), unlimited, "2^63-1", 1),
				strings.Replace(s.accepted, `"`+unlimited+`"`, "2^63-1", 1), s.why)
		}
	}
	const path = "../../docs/kafka-admin.md"
	current := string(must(os.ReadFile(path)))
	wanted := current
	for name, table := range tables {
		begin, end := "<!-- "+name+" -->\n", "<!-- /"+name+" -->"
		before, rest, _ := strings.Cut(wanted, begin)
		_, after, _ := strings.Cut(rest, end)
		wanted = before + begin + table + end + after
	}
	if *update {
		if err := os.WriteFile(path, []byte(wanted), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if wanted != current {
		t.Error("docs/kafka-admin.md is stale; run: go test ./internal/kafka -run Manual -update")
	}
}
