package rocketmq

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting"
)

func TestMalformedFramesCloseOnlyTheirConnection(t *testing.T) {
	s := startServer(t)
	bystander := s.dial()
	for _, bad := range []string{
		"GET / HTTP/1.1\r\n\r\n",
		"\x7f\xff\xff\xff\x00\x00\x00\x02{}",
		"\x00\x00\x00\x00\x00\x00\x00\x00",
		"\x00\x00\x00\x06\x00\x00\x00\x09{}",
		"\x00\x00\x00\x06\x00\x00\x00\x02{]",
		"\x00\x00\x00\x06\x01\x00\x00\x02ab",
	} {
		c := s.dial()
		c.write(append(c.encode(requestSendShort, sendFields("t"), []byte("before")), bad...))
		c.reply(1, codeSuccess)
		c.awaitClosed()
		bystander.send("fine")
	}
}

func TestTruncatedSendStoresNothing(t *testing.T) {
	s := startServer(t)
	for _, size := range []int{100, 1 << 20} {
		c := s.dial()
		frame := c.encode(requestSendShort, sendFields("t"), make([]byte, size))
		c.write(frame[:len(frame)-1])
		equal(t, "close", c.socket.CloseWrite(), nil)
		c.awaitClosed()
	}
	equal(t, "first offset", number(s.dial().send("m"), "queueOffset"), 0)
}

func TestSilentAndTricklingClientsAreDropped(t *testing.T) {
	startServer(t, func(l *limits) { l.silence = 30 * time.Millisecond }).dial().awaitClosed()

	c := startServer(t, func(l *limits) { l.transfer = 50 * time.Millisecond }).dial()
	for _, b := range c.encode(requestSendShort, sendFields("t"), make([]byte, 2000)) {
		if _, err := c.socket.Write([]byte{b}); err != nil {
			return
		}
		time.Sleep(2 * time.Millisecond)
	}
	t.Error("a frame that took seconds was accepted")
}

func TestStalledSendersCannotKeepTheBudget(t *testing.T) {
	t.Parallel()
	s := startServer(t, func(l *limits) {
		l.readBytes, l.sendBytes, l.stall, l.hold = 2*readBufferBytes, 3<<20, 2*time.Second, patience
	})
	large := make([]byte, 1<<20)
	for range 20 {
		c := s.dial()
		c.write(c.encode(requestSendShort, sendFields("t"), large)[:readBufferBytes+1])
	}
	eventually(t, "the budget is taken", func() bool { return s.budgets.sends.Used() > 2<<20 })

	healthy := s.dial()
	healthy.heartbeat("id", codeSuccess, pushConsumer("g", "t", strings.Repeat("tag||", 3000)))
	healthy.send("small")
	healthy.send(string(large))
	equal(t, "within the budget", s.budgets.sends.Used() <= 3<<20, true)
	contains(t, []byte(s.log.String()), "stalled while holding memory")
}

func TestSendWithoutMemoryIsRefusedAndTheConnectionGoesOn(t *testing.T) {
	c := startServer(t, func(l *limits) { l.sendBytes, l.hold = 1<<20, 10*time.Millisecond }).dial()
	c.call(requestSendShort, sendFields("t"), make([]byte, 2<<20), codeBusy)
	c.call(34, nil, make([]byte, maxControlBody+1), codeSystemError)
	equal(t, "first offset", number(c.send("m"), "queueOffset"), 0)
}

// stopReading asks for far more than the sockets' buffers hold.
func (s *testServer) stopReading() {
	c := s.dial()
	equal(s.t, "buffer", c.socket.SetReadBuffer(4<<10), nil)
	c.write(bytes.Repeat(c.encode(11, pullFields("g", "t", 0, pullHasFilter), nil), 100))
}

func TestStalledReadersCannotKeepTheBudget(t *testing.T) {
	const limit = 1 << 20
	s := startServer(t, func(l *limits) { l.replyBytes, l.stall, l.hold = limit, 100*time.Millisecond, patience })
	healthy := s.dial()
	body := strings.Repeat("x", 250<<10)
	healthy.send(body)
	for range 20 {
		s.stopReading()
	}
	eventually(t, "a stalled reader is evicted", func() bool {
		// A reply is briefly counted twice, as it passes from its reservation to the backlog.
		equal(t, "within the budget", s.budgets.replies.Used() <= 2*limit, true)
		return strings.Contains(s.log.String(), "stalled while holding memory")
	})
	for range 5 {
		equal(t, "body", bodies(healthy.call(11, pullFields("g", "t", 0, pullHasFilter), nil, codeSuccess)), body)
	}
}

func TestStalledWriteTimesOut(t *testing.T) {
	t.Parallel()
	s := startServer(t, func(l *limits) { l.transfer = 2 * time.Second })
	s.dial().send(strings.Repeat("x", 250<<10))
	s.stopReading()
	eventually(t, "it is dropped", func() bool { return strings.Contains(s.log.String(), "stopped reading") })
}

func TestWaitingPullsAreCapped(t *testing.T) {
	s := startServer(t, func(l *limits) { l.stateBytes = 1 << 20 })
	s.createTopic("t")
	greedy, modest := s.dial(), s.dial()
	waiting := pullFields("g", "t", 0, pullLongPolls)
	greedy.write(bytes.Repeat(greedy.encode(11, waiting, nil), 1500))
	greedy.reply(1, codeBusy)

	modest.heartbeat("id", codeSuccess, pushConsumer("g", "t", "*"))
	parked := modest.post(11, waiting, nil)
	modest.send("m")
	modest.reply(parked, codeSuccess)
}

func TestHeartbeatsAreCapped(t *testing.T) {
	s := startServer(t)
	c := s.dial()
	c.heartbeat("id", codeSystemError, make([]consumerData, maxGroupsPerConn+1)...)
	c.heartbeat("id", codeSystemError, consumerData{Group: "g", Subscriptions: make([]subscriptionData, maxSubscriptions+1)})
	c.heartbeat("id", codeSystemError, pushConsumer(strings.Repeat("g", 5000), "t", "*"))
	c.heartbeat("", codeSystemError, pushConsumer("g", "t", "*"))
	equal(t, "groups", len(s.session.Groups()), 0)
}

func TestQueuedRequestsAreBoundedAndHoldUpNoMessage(t *testing.T) {
	s := startServer(t)
	c := s.dial()
	c.send("m")
	release := make(chan struct{})
	s.connections()[0].control.add(func() { <-release })
	defer close(release)

	for range maxQueuedRequests {
		c.post(30, queueFields("", "t"), nil)
	}
	c.call(30, queueFields("", "t"), nil, codeBusy)
	c.send("m")
	c.call(11, pullFields("g", "t", 0, pullHasFilter), nil, codeSuccess)
	c.commit(1)
}

func TestIdleConnectionsAreCheap(t *testing.T) {
	s := startServer(t)
	s.dial().send("m")
	heldBytes := func() int64 {
		var stats runtime.MemStats
		for range 3 { // each cycle halves an idle stack and empties a generation of the pools
			runtime.GC()
		}
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc + stats.StackInuse)
	}
	const count = 400
	before := heldBytes()
	for range count {
		c := s.dial()
		c.call(11, pullFields("g", "t", 0, pullHasFilter), nil, codeSuccess)
		c.post(11, pullFields("g", "t", 1, pullLongPolls), nil)
	}
	s.awaitParked(count)
	eventually(t, "no buffer is held", func() bool { return s.budgets.reads.Used() == 0 })
	each := (heldBytes() - before) / count
	t.Logf("%d bytes for both ends of a connection with a parked pull", each)
	equal(t, "under 16 KiB", each < 16<<10, true)
}

// FuzzRequest gives every handler hostile fields and bodies. Each request must be
// answered, and leave the connection usable.
func FuzzRequest(f *testing.F) {
	s := startServer(f)
	s.dial().send("m")
	base := with(with(pullFields("g", "t", 0, pullHasFilter), sendFields("t")),
		fields{"group": "g", "timestamp": 0, "offset": 0, "key": "k", "readQueueNums": 1, "writeQueueNums": 1,
			"invisibleTime": 1, "extraInfo": "0 0 0 1000 0 plaitmq-0 0 0"})
	heartbeat := must(json.Marshal(heartbeatBody{ClientID: "id", Consumers: []consumerData{pushConsumer("g", "t", "*")}}))
	for i := range requestKinds {
		for _, name := range []string{"queueId", "queueOffset", "commitOffset", "offset", "timestamp", "e", "invisibleTime", "maxMsgNums"} {
			f.Add(uint8(i), name, "9223372036854775807", heartbeat)
			f.Add(uint8(i), name, "-9223372036854775808", []byte(lockBody))
		}
	}
	clients := [...]*client{nameServerPort: s.dialNameServer(), brokerPort: s.dial()}
	f.Fuzz(func(t *testing.T, position uint8, name, value string, body []byte) {
		kind := requestKinds[int(position)%len(requestKinds)]
		c := clients[kind.port]
		c.t, c.received, c.header.Format = t, nil, remoting.Binary
		if kind.code > math.MaxInt16 {
			c.header.Format = remoting.JSON
		}
		changed := with(with(fields{}, base), fields{fmt.Sprintf("%.100s", name): fmt.Sprintf("%.1000s", value), "suspendTimeoutMillis": 1, "pollTime": 1})
		opaque := c.post(kind.code, changed, body)
		c.await(func(f *remoting.Frame) bool { return f.Flag&remoting.FlagResponse != 0 && f.Opaque == opaque })
	})
}
