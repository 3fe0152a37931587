package amqp

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"github.com/plaitmq/plaitmq/internal/amqp/wire"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/broker/brokertest"
	"github.com/plaitmq/plaitmq/internal/exchange"
	format "github.com/plaitmq/plaitmq/internal/format/amqp"
)

const patience = time.Minute

var (
	noTable      = format.RawTable{}
	noProperties = []byte{0, 0}
	method       = func(channel uint16, m wire.Method, fields ...any) []byte {
		return wire.AppendMethod(nil, channel, m, fields...)
	}
)

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %.300s, want %.300s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s for %s", patience, what)
		}
	}
}

func valueOf(metric prometheus.Metric) int {
	var m dto.Metric
	_ = metric.Write(&m)
	return int(m.GetGauge().GetValue() + m.GetCounter().GetValue())
}

// serve starts a server on a real broker. When the test ends it must hold nothing.
func serve(t testing.TB, adjust ...func(*Options, *limits)) *Server {
	t.Helper()
	return serveBroker(t, brokertest.Open(t), adjust...)
}

func serveBroker(t testing.TB, b *broker.Broker, adjust ...func(*Options, *limits)) *Server {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	equal(t, "listen", err, nil)
	logger := slog.New(slog.DiscardHandler)
	options, l := Options{Broker: b, Exchanges: exchange.New(b, logger), Logger: logger, Metrics: prometheus.NewRegistry(), Listener: listener}, defaultLimits
	l.handshake, l.shutdown, l.farewell = patience, patience, patience
	for _, change := range adjust {
		change(&options, &l)
	}
	s, err := start(options, l)
	equal(t, "start", err, nil)
	t.Cleanup(func() {
		equal(t, "close", s.Close(), nil)
		options.Exchanges.Close()
		p, m := s.budgets, s.metrics
		equal(t, "memory held", [...]int{p.logins.Used() + p.reads.Used(), p.contents.Used(), p.transactions.Used(), p.held.Used(), p.writes.Used(), p.state.Used()}, [6]int{})
		equal(t, "gauges", [...]int{valueOf(m.connections), valueOf(m.channels), valueOf(m.consumers), valueOf(m.blocked)}, [4]int{})
	})
	return s
}

// client speaks frame by frame.
type client struct {
	t          testing.TB
	socket     *net.TCPConn
	unread     []byte
	frameBytes int
}

func dial(t testing.TB, s *Server) *client {
	t.Helper()
	socket, err := net.Dial("tcp", s.options.Listener.Addr().String())
	equal(t, "dial", err, nil)
	t.Cleanup(func() { socket.Close() })
	return &client{t: t, socket: socket.(*net.TCPConn), frameBytes: maxFrameBytes}
}

func logIn(mechanism, response string) []byte {
	properties := format.Table{{Name: "capabilities", Value: format.Table{
		{Name: "consumer_cancel_notify", Value: true}, {Name: "authentication_failure_close", Value: true},
	}}}
	return method(0, wire.ConnectionStartOK, properties.Encode(), mechanism, []byte(response), "en_US")
}

var (
	asGuest  = logIn("PLAIN", "\x00guest\x00guest")
	openHost = method(0, wire.ConnectionOpen, "/", "", false)
)

func tuned(channels, frameBytes, heartbeat int) []byte {
	return method(0, wire.ConnectionTuneOK, uint16(channels), uint32(frameBytes), uint16(heartbeat))
}

// connect returns a client with channel 1 open.
func connect(t testing.TB, s *Server) *client {
	t.Helper()
	return dial(t, s).open(maxFrameBytes, 0)
}

func (c *client) open(frameBytes, heartbeat int) *client {
	c.t.Helper()
	c.frameBytes = frameBytes
	c.call(wire.ConnectionStart, []byte(wire.Protocol))
	c.call(wire.ConnectionTune, asGuest)
	c.call(wire.ConnectionOpenOK, tuned(8, frameBytes, heartbeat), openHost)
	c.call(wire.ChannelOpenOK, method(1, wire.ChannelOpen, ""))
	return c
}

func (c *client) write(frames ...[]byte) {
	c.t.Helper()
	_, err := c.socket.Write(slices.Concat(frames...))
	equal(c.t, "write", err, nil)
}

func (c *client) next() (wire.Frame, error) {
	for {
		f, size, err := wire.Next(c.unread, c.frameBytes-wire.Overhead)
		if c.unread = c.unread[size:]; size > 0 || err != nil {
			return f, err
		}
		_ = c.socket.SetReadDeadline(time.Now().Add(patience))
		more := make([]byte, 16<<10)
		n, err := c.socket.Read(more)
		if c.unread = append(c.unread, more[:n]...); err != nil {
			return f, err
		}
	}
}

func (c *client) frame() wire.Frame {
	c.t.Helper()
	f, err := c.next()
	equal(c.t, "read", err, nil)
	return f
}

// call writes frames, and expects a method next.
func (c *client) call(want wire.Method, frames ...[]byte) *wire.Fields {
	c.t.Helper()
	c.write(frames...)
	f := c.frame()
	if f.Method() != want {
		c.t.Fatalf("got %s in %.300q, want %s", f.Method(), f.Payload, want)
	}
	return new(f.Fields())
}

// closing skips to the next close.
func (c *client) closing() (channel uint16, code replyCode, text string) {
	c.t.Helper()
	for {
		if f := c.frame(); f.Method() == wire.ChannelClose || f.Method() == wire.ConnectionClose {
			fields := f.Fields()
			return f.Channel, replyCode(fields.Short()), fields.Text()
		}
	}
}

func (c *client) expectEnd() {
	c.t.Helper()
	_ = c.socket.SetReadDeadline(time.Now().Add(patience))
	if _, err := io.Copy(io.Discard, c.socket); errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatal("the connection stayed open")
	}
}

func (c *client) body() string {
	c.t.Helper()
	size, _, valid := c.frame().Header()
	equal(c.t, "a header", valid, true)
	var body []byte
	for len(body) < int(size) {
		body = append(body, c.frame().Payload...)
	}
	return string(body)
}

// declare returns how many messages are ready.
func (c *client) declare(queue string, arguments ...format.Field) int {
	c.t.Helper()
	f := c.call(wire.QueueDeclareOK, method(1, wire.QueueDeclare, uint16(0), queue, wire.Bits(2), format.Table(arguments).Encode()))
	f.Text()
	return int(f.Long())
}

func publishMethod(channel uint16, queue string) []byte {
	return method(channel, wire.BasicPublish, uint16(0), "", queue, false)
}

func publish(queue, body string) []byte {
	return wire.AppendContent(publishMethod(1, queue), 1, noProperties, []byte(body), maxFrameBytes)
}

func frame(kind uint8, channel uint16, payload string) []byte {
	return wire.Frame{Type: kind, Channel: channel, Payload: []byte(payload)}.Append(nil)
}

func header(channel uint16, bodyBytes uint64) []byte {
	sizeOnly := method(0, 0, bodyBytes)[11:19]
	return frame(wire.TypeHeader, channel, "\x00\x3c\x00\x00"+string(sizeOnly)+string(noProperties))
}

func consume(queue, tag string, noAck bool) []byte {
	bits := wire.Bits(0)
	if noAck {
		bits = 2
	}
	return method(1, wire.BasicConsume, uint16(0), queue, tag, bits, noTable)
}

func get(queue string) []byte { return method(1, wire.BasicGet, uint16(0), queue, false) }
