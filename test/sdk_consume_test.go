package test

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/client"
	"github.com/plaitmq/plaitmq/test/plaittest"
)

// Leases last an hour, so nothing that the kill interrupts may be left to run out.
func TestTheSDKHandlesEachMessageOnceAndInOrderThoughItsNodeIsKilled(t *testing.T) {
	t.Parallel()
	const keys, each = 32, 300
	nodes := plaittest.StartCluster(t, nil)
	ctx, stop := context.WithCancel(t.Context())
	var consumers sync.WaitGroup
	var clients []*client.Client
	for _, node := range nodes {
		c, err := client.Connect(ctx, client.Options{Nodes: []string{node.HTTP}, Logger: slog.New(slog.DiscardHandler)})
		check(t, err)
		t.Cleanup(func() { check(t, c.Close()) })
		clients = append(clients, c)
	}
	defer consumers.Wait()
	defer stop()

	var next [keys]atomic.Int64
	var handled atomic.Int64
	for _, c := range clients {
		consumers.Go(func() {
			s := client.Subscription{Topic: "orders", Group: "billing", Ordered: true, Concurrency: 2, Lease: time.Hour}
			err := c.Consume(ctx, s, func(_ context.Context, d *client.Delivery) error {
				key, _ := strconv.Atoi(d.Key)
				if want := next[key].Load(); string(d.Body) != fmt.Sprint(want) {
					t.Errorf("key %d has message %s, attempt %d, where %d belongs", key, d.Body, d.Attempt, want)
					return nil
				}
				time.Sleep(100 * time.Microsecond) // so that the kill meets work
				next[key].Add(1)
				handled.Add(1)
				return nil
			})
			if err != nil {
				t.Error(err)
			}
		})
	}
	group := func() *pb.Group {
		answer, _ := nodes[2].Groups.GetGroup(ctx, &pb.GetGroupRequest{Name: "billing"})
		return answer.GetGroup()
	}
	plaittest.Eventually(t, "three members", func() bool { return group().GetMemberCount() == 3 })
	var messages []client.Message
	for i := range keys * each {
		messages = append(messages, client.Message{Topic: "orders", Key: fmt.Sprint(i % keys), Body: fmt.Append(nil, i/keys)})
	}
	_, err := clients[2].SendBatch(ctx, messages)
	check(t, err)

	plaittest.Eventually(t, "work to begin", func() bool { return handled.Load() > keys*each/10 })
	nodes[0].Kill()
	plaittest.Eventually(t, "all to be acked", func() bool {
		g := group()
		return t.Failed() || g != nil && g.GetLag() == 0
	})
	equal(t, "messages handled", handled.Load(), keys*each)
}

func TestAMessageKeepsItsIdentityThroughRestores(t *testing.T) {
	t.Parallel()
	node := plaittest.Start(t)
	identity := func() string {
		answer, err := node.Messages.Query(t.Context(), &pb.QueryRequest{Topic: "orders"})
		check(t, err)
		return answer.GetMessages()[0].GetIdentity()
	}
	_, err := node.Messages.Send(t.Context(), &pb.SendRequest{Topic: "orders", Messages: []*pb.NewMessage{{}}})
	check(t, err)
	first := identity()
	for range 2 {
		dir := t.TempDir()
		backUp(t, node, dir)
		node = restored(t, dir, "127.0.0.1")
		equal(t, "the identity", identity(), first)
	}
}
