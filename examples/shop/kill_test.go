package main

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/plaitmq/plaitmq/test/plaittest"
)

var (
	seed    = flag.Uint64("seed", 0, "decides who is killed when; 0 draws one")
	killFor = flag.Duration("kill-for", 14*time.Second, "how long processes are killed")
)

func TestTheBooksBalanceAlthoughEverythingIsKilled(t *testing.T) {
	t.Parallel()
	const pace = 10 * time.Millisecond
	orders, dir := int(*killFor/pace/2), t.TempDir()
	db, err := openDatabase(t.Context(), dir)
	check(t, err)
	defer db.Close()

	nodes := plaittest.StartCluster(t, nil)
	var native, kafka, amqp []string
	for _, node := range nodes {
		native, kafka, amqp = append(native, node.HTTP), append(kafka, node.Kafka), append(amqp, node.AMQP)
	}
	launch := func(role string) *plaittest.Process {
		return start(t, "-role", role, "-dir", dir, "-orders", fmt.Sprint(orders), "-pace", pace.String(), "-pay-within", "3s",
			"-nodes", strings.Join(native, ","), "-kafka", strings.Join(kafka, ","), "-amqp", strings.Join(amqp, ","))
	}
	names := []string{"customers", "relay", "relay", "payment", "payment", "closing", "stream", "notices"}
	var running []*plaittest.Process
	for _, role := range names {
		running = append(running, launch(role))
	}
	plaittest.Eventually(t, "the shop to be open", func() bool {
		var notices int
		check(t, db.QueryRow(`SELECT count(*) FROM notices`).Scan(&notices))
		return notices > 0
	})
	killAtRandom(t, nodes, len(names), func(i int) {
		running[i].Kill()
		running[i] = launch(names[i])
	})

	books := launch("books")
	if code := books.Wait(); code != 0 {
		t.Fatalf("the books' exit code is %d", code)
	}
	t.Log(books.Stdout())

	// A repeat could still be on its way, so look again once nothing is.
	plaittest.Eventually(t, "an empty outbox and no lag", func() bool {
		var unsent int
		check(t, db.QueryRow(`SELECT count(*) FROM plait_outbox`).Scan(&unsent))
		return unsent == 0 && !slices.ContainsFunc([]string{"shop-payment", "shop-closing", "shop-stream", "shop-notices"},
			func(group string) bool { return nodes[0].Group(group).GetGroup().GetLag() > 0 })
	})
	for i, process := range running[1:] {
		if process.Signal(syscall.SIGTERM); process.Wait() != 0 {
			t.Errorf("%s did not stop cleanly", names[1+i])
		}
	}
	check(t, audit(t.Context(), db))

	stored := func(topic string) (count int) {
		for _, end := range nodes[0].Ends(topic) {
			count += int(end)
		}
		return count
	}
	var paid, charged int
	check(t, db.QueryRow(`SELECT (SELECT count(*) FROM orders WHERE state = 'paid'), (SELECT count(*) FROM charges)`).Scan(&paid, &charged))
	if stored(eventsTopic) != 2*orders || stored(paymentsTopic) != charged {
		t.Errorf("the broker has %d events of %d orders, and %d payments of %d", stored(eventsTopic), orders, stored(paymentsTopic), charged)
	}
	fired := stored(timeoutsTopic)
	if t.Logf("%d of %d timers fired", fired, orders); fired >= orders || fired < orders-paid {
		t.Error("each closed order's should have, and payments should have cancelled some of the rest")
	}
}

// killAtRandom has one broker down for a third of the time, and meanwhile kills each process in turn, in a shuffled order.
func killAtRandom(t *testing.T, nodes []*plaittest.Node, processes int, killAndRestart func(int)) {
	chosen := cmp.Or(*seed, rand.Uint64())
	random := rand.New(rand.NewPCG(chosen, 0))
	var down *plaittest.Node
	var victims []int
	kills, brokerKills, first := 0, 0, random.IntN(len(nodes))
	for ; kills < int(*killFor/(350*time.Millisecond)) || down != nil; kills++ {
		time.Sleep(time.Duration(100+random.IntN(400)) * time.Millisecond)
		switch kills % 12 {
		case 4:
			down = nodes[(first+brokerKills)%len(nodes)]
			down.Kill()
			brokerKills++
		case 8:
			down.Start()
			down = nil
		}
		if len(victims) == 0 {
			victims = random.Perm(processes)
		}
		killAndRestart(victims[0])
		victims = victims[1:]
	}
	t.Logf("-seed %d killed brokers %d times and roles %d times", chosen, brokerKills, kills)
}
