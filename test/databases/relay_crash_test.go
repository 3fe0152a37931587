package databases

import (
	"database/sql/driver"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/client"
	"github.com/plaitmq/plaitmq/client/outbox"
	"github.com/plaitmq/plaitmq/test/plaittest"
)

var errCut = errors.New("the connection was cut")

// A relay's steps are the moments before and after each of its commits and sends.
// atEachStep runs a relay on new rows again and again, and calls strike at one step further each time.
// If that returns false, the commit or send fails there.
func (r *rig) atEachStep(strike func(done <-chan struct{}) (goOn bool), then func(struck <-chan struct{})) {
	// Taking over, and two rounds that each claim, send and delete.
	const steps, rows = 14, 1100
	for step := range steps {
		topic := fmt.Sprint("step", step)
		r.addNumbered(topic, 7, 0, rows)
		var count atomic.Int64
		struck, done := make(chan struct{}), make(chan struct{})
		due := func() bool { return count.Add(1) == int64(step+1) }
		survives := func() bool {
			close(struck)
			return strike(done)
		}
		passes := func() bool { return !due() || survives() }
		db := r.hookedDB(func(tx driver.Tx) error {
			if due() { // a database ends the transaction of a client that dies or hangs
				_ = tx.Rollback()
				survives()
			} else if err := tx.Commit(); err != nil || passes() {
				return err
			}
			return errCut
		})
		c := r.hookedClient(client.Options{}, func(c *call) bool {
			if c.method == "Send" && !passes() {
				return false
			}
			c.forward()
			return c.method != "Send" || passes()
		})
		_, stop := r.relay(outbox.Relay{DB: db, Client: c})
		then(struck)
		close(done)
		// The relay that was struck must carry on, with nothing from before.
		r.addNumbered(topic, 7, rows, 10)
		r.awaitEmpty()
		stop()
		r.ok(db.Close())
		r.expectNumbered(topic, rows+10)
	}
}

func TestARelayLosesItsConnectionAtEachStep(t *testing.T) {
	onEach(t, func(r *rig) {
		r.atEachStep(func(<-chan struct{}) bool { return false }, func(struck <-chan struct{}) { <-struck })
	})
}

// To the others, a relay that hangs is one that was killed. This one also wakes up afterwards.
func TestARelayHangsAtEachStepWhileAnotherTakesOver(t *testing.T) {
	onEach(t, func(r *rig) {
		r.atEachStep(func(done <-chan struct{}) bool {
			<-done
			return true
		}, func(struck <-chan struct{}) {
			<-struck
			_, stop := r.relay(outbox.Relay{})
			r.awaitEmpty()
			stop()
		})
	})
}

func TestARelayThatHangsWithinACommitLosesItsLock(t *testing.T) {
	onEach(t, func(r *rig) {
		r.needsConcurrentWriters()
		r.addNumbered("a", 3, 0, 10)
		hangs, wakes := make(chan struct{}), make(chan struct{})
		defer close(wakes)
		var commits atomic.Int64
		r.relay(outbox.Relay{DB: r.hookedDB(func(tx driver.Tx) error {
			if commits.Add(1) == 2 {
				close(hangs)
				<-wakes
			}
			return tx.Commit()
		})})
		<-hangs
		stats, _ := r.relay(outbox.Relay{})
		plaittest.Within(r, 20*time.Second, "the next relay", func() bool { return stats.Sent.Load() == 10 })
		r.expectNumbered("a", 10)
	})
}

func TestRelaysThatFightOverTheOutboxSendEachRowOnce(t *testing.T) {
	onEach(t, func(r *rig) {
		var stops []func()
		var all []*outbox.Stats
		for range 3 {
			stats, stop := r.relay(outbox.Relay{Lease: 12 * time.Millisecond, Client: r.hookedClient(client.Options{}, func(c *call) bool {
				if c.method == "Send" && time.Now().UnixMicro()%3 == 0 { // long enough to lose the lease
					time.Sleep(30 * time.Millisecond)
				}
				c.forward()
				return true
			})})
			stops, all = append(stops, stop), append(all, stats)
		}
		count := 0
		for ; count < 2000 || slices.ContainsFunc(all, func(s *outbox.Stats) bool { return s.Sent.Load() == 0 }); count += 20 {
			r.addNumbered("a", 5, count, 20)
			r.addNumbered("b", 3, count, 20)
			time.Sleep(5 * time.Millisecond)
		}
		stops[0]()
		stops[1]()
		r.awaitEmpty()
		r.expectNumbered("a", count)
		r.expectNumbered("b", count)
	})
}

func TestASecondRelayStandsByUntilTheFirstStops(t *testing.T) {
	onEach(t, func(r *rig) {
		first, stop := r.relay(outbox.Relay{})
		plaittest.Eventually(r, "the first relay", first.Active.Load)
		second, _ := r.relay(outbox.Relay{Lease: 6 * time.Second})
		r.addNumbered("a", 3, 0, 10)
		r.awaitEmpty()
		if second.Active.Load() || second.Sent.Load() > 0 {
			r.Error("the second relay did not stand by")
		}
		stop()
		r.addNumbered("a", 3, 10, 10)
		plaittest.Within(r, 5*time.Second, "a handover before the lease ends", func() bool { return second.Sent.Load() == 10 })
		r.expectNumbered("a", 20)
	})
}

func TestOnlyTheUnstoredPartOfASendIsSentAgain(t *testing.T) {
	onEach(t, func(r *rig) {
		r.cli("cluster", "add-shards", "1")
		r.cli("topic", "create", "a", "--queues", "8")
		route, err := r.messages.Route(r.Context(), &pb.RouteRequest{Topic: "a"})
		r.ok(err)
		r.addNumbered("a", 50, 0, 200)
		stored := make(chan struct{})
		storeAPart := sync.OnceFunc(func() { close(stored) })
		_, stop := r.relay(outbox.Relay{Client: r.hookedClient(client.Options{}, func(c *call) bool {
			if c.method == "Send" {
				var send pb.SendRequest
				_ = proto.Unmarshal(c.body, &send)
				send.Messages = slices.DeleteFunc(send.Messages, func(m *pb.NewMessage) bool { return route.GetShards()[m.GetQueue()] != route.GetShards()[0] })
				c.body, _ = proto.Marshal(&send)
				defer storeAPart()
			}
			c.forward()
			return c.method != "Send"
		})})
		<-stored
		stop()
		if count := len(r.stored("a")); count == 0 || count == 200 {
			r.Fatalf("%d messages are stored, want only a part", count)
		}
		r.relay(outbox.Relay{})
		r.awaitEmpty()
		r.expectNumbered("a", 200)
	})
}

func TestRowsWaitWhileTheBrokerIsAway(t *testing.T) {
	onEach(t, func(r *rig) {
		stats, stop := r.relay(outbox.Relay{})
		r.addNumbered("known", 5, 0, 100)
		r.awaitEmpty()
		r.ok(r.broker.Stop())
		r.addNumbered("known", 5, 100, 1500)
		r.addNumbered("new", 5, 0, 100)
		plaittest.Eventually(r, "all rows to be set aside", func() bool { return r.number("SELECT COUNT(*) FROM plait_outbox WHERE lane = 0") == 0 })
		plaittest.Eventually(r, "the survey", func() bool { return stats.Backlog.Load().Pending == 1600 })
		if b := stats.Backlog.Load(); stats.Errors.Load() == 0 || b.Oldest <= 0 || b.Oldest > time.Minute {
			r.Errorf("%d errors, and a backlog of %+v", stats.Errors.Load(), b)
		}
		stop()
		r.relay(outbox.Relay{})
		r.addNumbered("known", 5, 1600, 100)
		r.ok(r.broker.Restart(r.Context()))
		r.addNumbered("known", 5, 1700, 100)
		r.awaitEmpty()
		r.expectNumbered("known", 1800)
		r.expectNumbered("new", 100)
	})
}

func TestTheBrokerRemembersASendThroughItsRestart(t *testing.T) {
	onEach(t, func(r *rig) {
		r.addNumbered("a", 5, 0, 100)
		_, stop := r.relay(outbox.Relay{Client: r.hookedClient(client.Options{}, func(c *call) bool {
			c.forward()
			return c.method != "Send"
		})})
		plaittest.Eventually(r, "the claim to take too long", func() bool { return r.number("SELECT COUNT(*) FROM plait_outbox WHERE lane < 0") > 0 })
		stop()
		r.expectNumbered("a", 100)
		r.ok(r.broker.Restart(r.Context()))
		r.relay(outbox.Relay{})
		r.awaitEmpty()
		r.expectNumbered("a", 100)
	})
}

func TestARestoredStateReusesNoNumber(t *testing.T) {
	onEach(t, func(r *rig) {
		_, stop := r.relay(outbox.Relay{})
		r.add("a", "k", "1")
		r.awaitEmpty()
		stop()
		// As if the clock had been ahead, too.
		r.exec("UPDATE plait_outbox_state SET number = ?", time.Now().Add(time.Hour).UnixMicro())
		for _, body := range []string{"2", "3"} {
			_, stop = r.relay(outbox.Relay{})
			r.add("a", "k", body)
			r.awaitEmpty()
			stop()
			r.exec("UPDATE plait_outbox_state SET number = 0")
		}
		r.expect("a", "k:1 k:2 k:3")
	})
}

func TestAKilledRelayProcessIsFollowedWithinSeconds(t *testing.T) {
	onEach(t, func(r *rig) {
		const rows = 20_000
		start := func() *plaittest.Process {
			command := exec.Command(plaittest.Binary(r), "outbox", "relay", "--server", r.broker.Address())
			command.Env = append(plaittest.Environment(), "PLAITMQ_DB="+r.url)
			p := plaittest.Spawn(r, command)
			p.AwaitLine("ready")
			return p
		}
		r.addNumbered("a", 100, 0, rows)
		first := start()
		plaittest.Eventually(r, "the first rows to go", func() bool { return r.number("SELECT COUNT(*) FROM plait_outbox") < rows })
		first.Kill()
		r.addNumbered("a", 100, rows, 10)
		left := r.number("SELECT COUNT(*) FROM plait_outbox")
		start()
		plaittest.Within(r, 15*time.Second, "the next relay", func() bool { return r.number("SELECT COUNT(*) FROM plait_outbox") < left })
		r.awaitEmpty()
		r.expectNumbered("a", rows+10)
	})
}
