package test

import (
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/client"
	"github.com/plaitmq/plaitmq/test/plaittest"
)

// The client is given one node, which is then killed. Another hangs later.
func TestTheSDKStoresEachSendOnceAndInOrderWhileNodesFail(t *testing.T) {
	t.Parallel()
	nodes := plaittest.StartCluster(t, nil)
	c, err := client.Connect(t.Context(), client.Options{Nodes: []string{nodes[0].HTTP}, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = c.Close() }()

	const keys = 16
	var sent [keys]int
	var stored atomic.Int64
	var stop atomic.Bool
	var senders sync.WaitGroup
	defer senders.Wait()
	defer stop.Store(true)
	for key := range keys {
		senders.Go(func() {
			for ; !stop.Load(); time.Sleep(2 * time.Millisecond) {
				m := client.Message{Topic: "orders", Key: fmt.Sprint(key), Body: fmt.Append(nil, sent[key])}
				sent[key]++
				c.SendAsync(t.Context(), m, func(_ client.Receipt, err error) {
					if stored.Add(1); err != nil {
						t.Error(err)
					}
				})
			}
		})
	}
	settle := func() {
		goal := stored.Load() + 500
		plaittest.Eventually(t, "more sends", func() bool { return stored.Load() > goal })
		if err := c.Flush(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	settle()
	nodes[0].Kill()
	settle()
	nodes[0].Start()
	settle()
	nodes[1].Signal(syscall.SIGSTOP)
	defer nodes[1].Signal(syscall.SIGCONT)
	settle()
	stop.Store(true)
	senders.Wait()
	if err := c.Close(); err != nil {
		t.Fatal(err)
	}

	begun, err := nodes[2].Messages.Begin(t.Context(), &pb.BeginRequest{Topic: "orders", From: &pb.Point{Kind: &pb.Point_First{First: true}}})
	if err != nil {
		t.Fatal(err)
	}
	next := map[string]int{}
	for positions := begun.GetPositions(); ; {
		read, err := nodes[2].Messages.Read(t.Context(), &pb.ReadRequest{Topic: "orders", Positions: positions, MaxMessages: 10_000})
		if err != nil {
			t.Fatal(err)
		} else if positions = read.GetNext(); len(read.GetMessages()) == 0 {
			break
		}
		for _, m := range read.GetMessages() {
			key := m.GetKeys()[0]
			if string(m.GetBody()) != fmt.Sprint(next[key]) {
				t.Fatalf("key %s has message %s where %d belongs", key, m.GetBody(), next[key])
			}
			next[key]++
		}
	}
	for key, count := range sent {
		if next[fmt.Sprint(key)] != count {
			t.Errorf("key %d has %d messages of %d", key, next[fmt.Sprint(key)], count)
		}
	}
}
