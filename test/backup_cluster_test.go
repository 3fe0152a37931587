package test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/test/plaittest"
)

// sendChain sends each number once the one before it is stored, to the next shard. Every tenth
// step it also makes a topic with a timer in it, and deletes an older one.
func sendChain(ctx context.Context, node *plaittest.Node, sent *atomic.Int64) {
	persist := func(call func() error) {
		for call() != nil && ctx.Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
	}
	send := func(topic string, m *pb.NewMessage) {
		persist(func() error {
			_, err := node.Messages.Send(ctx, &pb.SendRequest{Topic: topic, Messages: []*pb.NewMessage{m}})
			return err
		})
	}
	for n := int64(0); ctx.Err() == nil; n = sent.Add(1) {
		if n%10 == 0 {
			send(fmt.Sprint("brief-", n), &pb.NewMessage{Body: []byte("later"), Schedule: &pb.NewMessage_Delay{Delay: durationpb.New(time.Hour)}})
			_, _ = node.Topics.DeleteTopic(ctx, &pb.DeleteTopicRequest{Name: fmt.Sprint("brief-", n-20)})
		}
		send("chain", &pb.NewMessage{Body: fmt.Appendf(nil, "%06d", n), Queue: new(int32(n % 3))})
	}
}

// commitWithOffsets writes each number to the ledger, and makes it a group's offset in every shard, in one transaction.
func commitWithOffsets(ctx context.Context, connect func() *kgo.Client, committed *atomic.Int64) {
	const id, group = "auditor", "audit"
	whole, client := context.WithoutCancel(ctx), connect()
	transact := func(n int64) error {
		producer, epoch, err := client.ProducerID(whole)
		if err == nil {
			err = errors.Join(client.BeginTransaction(), writeEverywhere(whole, client, fmt.Sprintf("%s %06d", id, n)))
		}
		if err != nil {
			return err
		}
		add := &kmsg.AddOffsetsToTxnRequest{TransactionalID: id, ProducerID: producer, ProducerEpoch: epoch, Group: group}
		stage := &kmsg.TxnOffsetCommitRequest{TransactionalID: id, ProducerID: producer, ProducerEpoch: epoch, Group: group, Generation: -1}
		stage.Topics = []kmsg.TxnOffsetCommitRequestTopic{{Topic: "chain"}}
		for partition := range int32(ledgerPartitions) {
			stage.Topics[0].Partitions = append(stage.Topics[0].Partitions, kmsg.TxnOffsetCommitRequestTopicPartition{Partition: partition, Offset: n})
		}
		_, _ = add.RequestWith(whole, client) // if it failed, so does the next
		staged, err := stage.RequestWith(whole, client)
		for i := 0; err == nil && i < ledgerPartitions; i++ {
			err = kerr.ErrorForCode(staged.Topics[0].Partitions[i].ErrorCode)
		}
		if err != nil {
			return err
		}
		return client.EndTransaction(whole, kgo.TryCommit)
	}
	for n := int64(1); ctx.Err() == nil; n++ {
		if transact(n) == nil {
			committed.Add(1)
		} else {
			client.Close()
			client = connect()
		}
	}
}

func leaderEpochs(t *testing.T, node *plaittest.Node) (epochs []int32) {
	topics, err := kadm.NewClient(streamClient(t, []*plaittest.Node{node})).ListTopics(t.Context(), "ledger")
	check(t, err)
	for _, partition := range topics["ledger"].Partitions {
		epochs = append(epochs, partition.LeaderEpoch)
	}
	return epochs
}

func TestABackupOfABusyClusterIsRestoredWholeAndGrowsAgain(t *testing.T) {
	t.Parallel()
	nodes, dir := startCluster(t, func(string) []string { return []string{"--segment-size", "64KiB"} }), t.TempDir()
	for _, topic := range []string{"ledger", "chain", "bulk"} {
		nodes[0].CreateTopic(topic, ledgerPartitions)
	}
	bulk := fillSegments(t, nodes[0], "bulk", 12)
	nodes[0].CLI("consume", "bulk", "--group", "billing", "--count", "7")
	cursors := nodes[0].Cursors("billing", "bulk")

	ctx, stop := context.WithCancel(t.Context())
	var traffic sync.WaitGroup
	defer traffic.Wait()
	defer stop()
	var chained, audited atomic.Int64
	told := make([]transactions, len(transactionProtocols))
	traffic.Go(func() { sendChain(ctx, nodes[0], &chained) })
	traffic.Go(func() {
		commitWithOffsets(ctx, func() *kgo.Client { return ledgerWriter(t, nodes, "auditor", kgo.MaxVersions(transactionProtocols[0])) }, &audited)
	})
	for i, versions := range transactionProtocols {
		name := fmt.Sprint("producer-", i)
		traffic.Go(func() {
			told[i].run(ctx, name, func() *kgo.Client { return ledgerWriter(t, nodes, name, kgo.MaxVersions(versions)) })
		})
	}
	plaittest.Eventually(t, "traffic", func() bool {
		return min(chained.Load()/6, audited.Load(), told[0].count.Load(), told[1].count.Load()) > 2
	})
	acknowledged := []int64{told[0].count.Load(), told[1].count.Load(), chained.Load()}
	plaittest.Eventually(t, "a backup", func() bool { // a starved machine may miss every pause of one run
		backup := plaittest.Run(t, "backup", dir, "--server", nodes[0].HTTP)
		if backup.Wait() != 0 {
			t.Log(backup.Stderr())
		}
		return backup.Wait() == 0
	})
	stop()
	traffic.Wait()
	oldEpoch := slices.Max(leaderEpochs(t, nodes[0]))
	for _, node := range nodes {
		node.Kill()
	}
	exitsWith(t, 0, "", "verify", nodes[2].Data)

	port := plaittest.FreePort(t, "127.0.0.21")
	grown := []*plaittest.Node{restored(t, dir, "127.0.0.21", "--peer-port", port)}
	exitsWith(t, 6, "directory of its own", "backup", dir, "--server", grown[0].HTTP)
	if epochs := leaderEpochs(t, grown[0]); slices.Min(epochs) <= oldEpoch {
		t.Errorf("leader epochs went from %d to %v", oldEpoch, epochs)
	}
	for _, host := range []string{"127.0.0.22", "127.0.0.23"} {
		grown = append(grown, plaittest.New(t, host, "--peers", net.JoinHostPort("127.0.0.21", port)))
		grown[len(grown)-1].Start()
	}
	plaittest.Eventually(t, "three replicas of everything", func() bool {
		var status struct{ Tolerates int }
		printed := plaittest.Run(t, "cluster", "status", "--server", grown[1].HTTP, "--json").Stdout()
		return json.Unmarshal([]byte(printed), &status) == nil && status.Tolerates == 1
	})
	grown[0].Stop()
	grown = grown[1:]

	equalLists(t, "bulk", consumeAll(grown[0], "bulk"), bulk)
	equalLists(t, "cursors", grown[0].Cursors("billing", "bulk"), cursors)
	chain := slices.Compact(consumeAll(grown[0], "chain"))
	if last, _ := strconv.Atoi(chain[len(chain)-1]); last != len(chain)-1 || int64(len(chain)) < acknowledged[2] {
		t.Errorf("the chain has %d links up to %d, and %d were acknowledged", len(chain), last, acknowledged[2])
	}
	if timers := grown[0].CLI("timer", "list", "--json"); !strings.Contains(timers, fmt.Sprintf(`"brief-%d"`, (len(chain)-1)/10*10)) {
		t.Errorf("after %d links, the timers are %s", len(chain), timers)
	}
	grown[0].CreateTopic("fresh", 6)
	equalLists(t, "ends of a new topic", grown[0].Ends("fresh"), make([]int64, 6))

	for _, id := range []string{"producer-0", "producer-1", "auditor"} { // or open transactions would last until their timeout
		_, _, err := ledgerWriter(t, grown, id).ProducerID(t.Context())
		check(t, err)
	}
	endLedger(t, grown)
	values := readLedger(t, ledgerReader(t, grown))
	for _, partition := range values {
		equalLists(t, "a partition beside the first", sorted(partition), sorted(values[0]))
	}
	isAudit := func(value string) bool { return strings.HasPrefix(value, "auditor") }
	lastAudit := slices.Max(slices.DeleteFunc(slices.Clone(values[0]), func(value string) bool { return !isAudit(value) }))
	offsets, err := kadm.NewClient(streamClient(t, grown)).FetchOffsets(t.Context(), "audit")
	check(t, err)
	for partition := range int32(ledgerPartitions) {
		equal(t, "an offset of the last transaction", fmt.Sprintf("auditor %06d", offsets["chain"][partition].At), lastAudit)
	}
	values[0] = slices.DeleteFunc(values[0], isAudit)
	for i := range told {
		if !containsAll(values[0], told[i].committed[:acknowledged[i]]) {
			t.Errorf("producer %d had committed %v, and the backup has %v", i, told[i].committed[:acknowledged[i]], values[0])
		}
	}
	if !containsAll(slices.Concat(told[0].committed, told[0].unknown, told[1].committed, told[1].unknown), values[0]) {
		t.Errorf("an aborted transaction is among %v", values[0])
	}
}
