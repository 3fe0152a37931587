package rocketmq

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting"
)

// skipReplies reads without allocating, so that allocations are the server's.
func (c *client) skipReplies(count int) {
	for range count {
		prefix := must(c.reader.Peek(remoting.PrefixBytes + len(`{"code":0`)))
		if string(prefix[remoting.PrefixBytes:]) != `{"code":0` {
			c.t.Fatalf("a reply starts with %q", prefix)
		}
		_, size, _ := remoting.Sizes(prefix)
		must(c.reader.Discard(size))
	}
}

func typicalSend(c *client) []byte {
	f := sendFields("t", "UNIQ_KEY", "7F000001000018B4AAC2000000000001", "WAIT", "true", "TAGS", "paid", "KEYS", "order-1")
	return c.encode(requestSendShort, f, make([]byte, 1<<10))
}

// BenchmarkSend measures sends of 1 KiB through a socket into a store in memory.
func BenchmarkSend(b *testing.B) {
	for _, shape := range []struct {
		depth  int
		signed bool
	}{{1, false}, {1, true}, {32, false}, {32, true}} {
		depth := shape.depth
		b.Run(fmt.Sprintf("pipelined=%d/signed=%t", depth, shape.signed), func(b *testing.B) {
			_, c, _ := startSender(b, shape.signed)
			frames := bytes.Repeat(typicalSend(c), depth)
			b.SetBytes(int64(depth) << 10)
			b.ReportAllocs()
			for b.Loop() {
				c.write(frames)
				c.skipReplies(depth)
			}
		})
	}
}

// BenchmarkAddSend measures all that the reading goroutine does for one send, short of the store.
func BenchmarkAddSend(b *testing.B) {
	for _, signed := range []bool{false, true} {
		b.Run(fmt.Sprintf("signed=%t", signed), func(b *testing.B) {
			b.ReportAllocs()
			add := newSendAdder(b, signed)
			for b.Loop() {
				add()
			}
		})
	}
}

// startSender returns a server with the topic "t", and a client that may send to it.
func startSender(t testing.TB, signed bool) (*testServer, *client, auth.Principal) {
	if signed {
		s := startSecured(t)
		return s, s.dialAs("app"), s.newUser("app", writeT)
	}
	s := startServer(t)
	s.createTopic("t")
	return s, s.dial(), auth.Principal{}
}

func newSendAdder(t testing.TB, signed bool) func() {
	s, sender, principal := startSender(t, signed)
	frame := typicalSend(sender)
	c := &conn{server: s.Server, port: brokerPort, session: s.options.Broker.Session(principal)}
	c.round = newSendRound(c)
	empty, data, reply, offsets := c.round.scratch.batch.Mark(), bytes.Clone(frame), []byte(nil), []int64{1}
	return func() {
		copy(data, frame)
		if err := c.handleFrame(data); err != nil {
			t.Fatal(err)
		}
		reply = c.round.appendReply(reply[:0], &c.round.sends[0], 0, offsets)
		c.round.sends = c.round.sends[:0]
		c.round.scratch.batch.Rewind(empty)
	}
}

func TestSendAllocatesNothing(t *testing.T) {
	for _, signed := range []bool{false, true} {
		equal(t, "allocations", testing.AllocsPerRun(10_000, newSendAdder(t, signed)), 0) // enough to outweigh those of other goroutines
	}
}

// BenchmarkPull measures pulls of 32 messages of 1 KiB through a socket.
func BenchmarkPull(b *testing.B) {
	s := startServer(b)
	producer, c := s.dial(), s.dial()
	producer.write(bytes.Repeat(typicalSend(producer), 32))
	producer.skipReplies(32)
	request := c.encode(11, pullFields("g", "t", 0, pullLongPolls), nil)
	c.heartbeat("id", codeSuccess, pushConsumer("g", "t", "*"))
	b.SetBytes(32 << 10)
	b.ReportAllocs()
	for b.Loop() {
		c.write(request)
		c.skipReplies(1)
	}
}
