package databases

import (
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/protobuf/proto"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/client"
	"github.com/plaitmq/plaitmq/client/outbox"
	"github.com/plaitmq/plaitmq/test/plaittest"
)

// No void can reach a topic that does not exist.
func TestALateSendDoesNotReachATopicThatWasMadeAgain(t *testing.T) {
	onEach(t, func(r *rig) {
		r.add("a", "k", "1")
		held := make(chan *call, 1)
		var first sync.Once
		_, stop := r.relay(outbox.Relay{Client: r.hookedClient(client.Options{}, func(c *call) bool {
			if c.method == "Send" {
				first.Do(func() { held <- c })
				return false
			}
			c.forward()
			return true
		})})
		late := <-held
		stop()
		_, err := r.topics.DeleteTopic(r.Context(), &pb.DeleteTopicRequest{Name: "a"})
		r.ok(err)
		r.relay(outbox.Relay{Client: r.hookedClient(client.Options{}, func(c *call) bool {
			if c.method == "Send" {
				late.forward()
			}
			c.forward()
			return true
		})})
		r.awaitEmpty()
		r.expect("a", "k:1")
	})
}

func TestTheVoidOfAnOutboxsFirstSendLasts(t *testing.T) {
	onEach(t, func(r *rig) {
		r.add("a", "k", "1")
		var voided atomic.Pointer[pb.VoidRequest]
		r.relay(outbox.Relay{Client: r.hookedClient(client.Options{SendTimeout: shortLease}, func(c *call) bool {
			if request := new(pb.VoidRequest); c.method == "Void" && proto.Unmarshal(c.body, request) == nil {
				voided.Store(request)
			} else if c.method == "Send" && voided.Load() == nil {
				return false
			}
			c.forward()
			return true
		})})
		r.awaitEmpty()
		if r.expect("a", "k:1"); !voided.Load().GetStamp().GetLasting() {
			r.Error("the broker may forget the void, and then take the send")
		}
	})
}

func TestRelaysGetOnThoughAReadTakesLongerThanTheLease(t *testing.T) {
	onEach(t, func(r *rig) {
		r.addNumbered("a", 3, 0, 10)
		for range 3 {
			r.relay(outbox.Relay{DB: r.slowDB(shortLease * 3 / 2)})
		}
		r.awaitEmpty()
		r.expectNumbered("a", 10)
	})
}

func TestARowAboveTheLimitOfARequestBlocksOnlyItsKey(t *testing.T) {
	onEach(t, func(r *rig) {
		r.exec("INSERT INTO plait_outbox (topic, message_key, tag) VALUES ('a', 'huge', ?)", strings.Repeat("x", 12<<20))
		r.add("a", "k", "1")
		r.relay(outbox.Relay{})
		r.awaitBacklog(0, 1, 0)
		r.expect("a", "k:1")
	}, "max-message-size", "64KiB")
}

func TestARowThatIsNoTextStopsNoRead(t *testing.T) {
	onEach(t, func(r *rig) {
		topic, key := "x''", "x'e9'"
		switch r.dialect {
		case outbox.MySQL:
			r.Skip("its columns take only text")
		case outbox.Postgres: // this encoding is the default under the C locale, and stores any bytes
			name := r.url[strings.LastIndex(r.url, "/")+1:] + "ascii"
			r.exec("CREATE DATABASE " + name + " ENCODING 'SQL_ASCII' TEMPLATE template0")
			r.db = r.open(servers[r.dialect].URL(name))
			r.ok(outbox.Create(r.Context(), r.db, r.dialect))
			topic, key = `E'\351'`, `E'\351'`
		}
		r.exec("INSERT INTO plait_outbox (topic, message_key, body) VALUES (" + topic + ", " + key + ", ''), ('b', " + key + ", " + key + "), ('a', 'k', '1')")
		r.relay(outbox.Relay{})
		r.awaitBacklog(0, 1, 0)
		if r.expect("a", "k:1"); string(r.stored("b")[0].GetBody()) != "\xe9" {
			r.Errorf("got %v", r.stored("b"))
		}
		failed, err := outbox.ListFailed(r.Context(), r.db, r.dialect, 10)
		r.ok(err)
		r.exec("UPDATE plait_outbox SET error = NULL")
		plaittest.Eventually(r, "the row to fail again", func() bool { return r.number("SELECT COUNT(error) FROM plait_outbox") == int64(len(failed)) })
	})
}
