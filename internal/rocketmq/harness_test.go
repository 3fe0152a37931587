package rocketmq

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/broker/brokertest"
	"github.com/plaitmq/plaitmq/internal/budget"
	"github.com/plaitmq/plaitmq/internal/presence"
	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting"
	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting/remotingtest"
)

const patience = 20 * time.Second

type fields = map[string]any

type testServer struct {
	*Server
	t       testing.TB
	session *broker.Session
	log     *logBuffer
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func startServer(t testing.TB, adjust ...func(*limits)) *testServer {
	t.Helper()
	return serve(t, Options{Broker: brokertest.Open(t), Presence: presence.New(), Lanes: listenForLanes()}, adjust...)
}

func listen() net.Listener { return must(net.Listen("tcp", "127.0.0.1:0")) }

func listenForLanes() []net.Listener { return []net.Listener{listen(), listen(), listen()} }

// serve also checks, when the test ends, that every budget was given back.
func serve(t testing.TB, options Options, adjust ...func(*limits)) *testServer {
	t.Helper()
	l := defaultLimits
	for _, change := range adjust {
		change(&l)
	}
	b, log := options.Broker, new(logBuffer)
	options.Logger, options.Metrics = slog.New(slog.NewTextHandler(log, nil)), prometheus.NewRegistry()
	options.NameServer, options.Version = listen(), "test"
	s := must(start(options, l))
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
		for i, pool := range []*budget.Pool{s.budgets.reads, s.budgets.sends, s.budgets.control, s.budgets.replies, s.budgets.state, s.budgets.strangers} {
			if pool.Used() != 0 {
				t.Errorf("budget %d still holds %d bytes", i, pool.Used())
			}
		}
	})
	return &testServer{s, t, brokertest.Itself(b), log}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %.300v, want %.300v", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

// eventually is for the server's inner state, which has no event to wait on.
func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never: %s", what)
		}
	}
}

func (s *testServer) createTopic(name string) broker.Queue {
	return broker.Queue{Topic: must(s.session.CreateTopic(s.t.Context(), broker.NewTopicSpec(name, 1)))}
}

func (s *testServer) cursor(q broker.Queue) broker.Cursor {
	return must(s.session.Cursor(s.t.Context(), must(s.session.Group("g")), q))
}

func (s *testServer) awaitParked(pulls int) {
	s.t.Helper()
	eventually(s.t, "the pulls are parked", func() bool {
		parked := 0
		for _, c := range s.connections() {
			c.mu.Lock()
			parked += len(c.parked)
			c.mu.Unlock()
		}
		return parked == pulls
	})
}

// client speaks raw frames, as Java 5 unless its header is changed. Its shorthands
// use topic "t" and group "g".
type client struct {
	t        testing.TB
	socket   *net.TCPConn
	reader   *bufio.Reader
	header   remoting.Header
	received []*remoting.Frame // read while waiting for another
	// With a user, its requests are signed.
	user, password string
}

func (s *testServer) dial() *client           { return s.dialAt(s.options.Lanes[0]) }
func (s *testServer) dialNameServer() *client { return s.dialAt(s.options.NameServer) }

func (s *testServer) dialAt(listener net.Listener) *client {
	socket := must(net.Dial("tcp", listener.Addr().String())).(*net.TCPConn)
	s.t.Cleanup(func() { socket.Close() })
	return &client{t: s.t, socket: socket, reader: bufio.NewReader(socket), header: remoting.Header{Version: serverVersion}}
}

func (c *client) encode(code int32, f fields, body []byte) []byte {
	c.header.Code = code
	c.header.Opaque++
	return remotingtest.Encode(c.header, remotingtest.Sign(f, body, c.user, c.password), body)
}

func (c *client) write(data []byte) {
	c.t.Helper()
	if _, err := c.socket.Write(data); err != nil {
		c.t.Fatal(err)
	}
}

func (c *client) post(code int32, f fields, body []byte) (opaque int32) {
	c.t.Helper()
	c.write(c.encode(code, f, body))
	return c.header.Opaque
}

func (c *client) readFrame() (*remoting.Frame, error) {
	if err := c.socket.SetReadDeadline(time.Now().Add(patience)); err != nil {
		return nil, err
	}
	prefix, err := c.reader.Peek(remoting.PrefixBytes)
	if err != nil {
		return nil, err
	}
	_, size, err := remoting.Sizes(prefix)
	if err != nil {
		return nil, err
	}
	data, frame := make([]byte, size), new(remoting.Frame)
	if _, err := io.ReadFull(c.reader, data); err != nil {
		return nil, err
	}
	return frame, frame.Decode(data)
}

func (c *client) await(matches func(*remoting.Frame) bool) *remoting.Frame {
	c.t.Helper()
	for i := 0; ; i++ {
		if i == len(c.received) {
			frame, err := c.readFrame()
			if err != nil {
				c.t.Fatalf("waiting for a frame: %v", err)
			}
			c.received = append(c.received, frame)
		}
		if frame := c.received[i]; matches(frame) {
			c.received = append(c.received[:i], c.received[i+1:]...)
			return frame
		}
	}
}

func (c *client) reply(opaque, wantCode int32) *remoting.Frame {
	c.t.Helper()
	frame := c.await(func(f *remoting.Frame) bool { return f.Flag&remoting.FlagResponse != 0 && f.Opaque == opaque })
	equal(c.t, "code with remark "+string(frame.Remark), frame.Code, wantCode)
	equal(c.t, "header format", frame.Format, c.header.Format)
	return frame
}

func (c *client) notice(code int32) *remoting.Frame {
	c.t.Helper()
	return c.await(func(f *remoting.Frame) bool { return f.Flag&remoting.FlagResponse == 0 && f.Code == code })
}

func (c *client) call(code int32, f fields, body []byte, wantCode int32) *remoting.Frame {
	c.t.Helper()
	return c.reply(c.post(code, f, body), wantCode)
}

func (c *client) awaitClosed() {
	c.t.Helper()
	for {
		if _, err := c.readFrame(); err != nil {
			if strings.Contains(err.Error(), "timeout") {
				c.t.Fatal("the connection stayed open")
			}
			return
		}
	}
}

func number(f *remoting.Frame, name string) int64 {
	return must(strconv.ParseInt(string(f.Get(name)), 10, 64))
}

func properties(pairs ...string) (text string) {
	for i := 0; i < len(pairs); i += 2 {
		text += pairs[i] + "\x01" + pairs[i+1] + "\x02"
	}
	return text
}

func sendFields(topic string, pairs ...string) fields {
	return fields{"a": "producers", "b": topic, "c": templateTopic, "d": 4, "e": 0, "f": 0, "g": 1700000000000,
		"h": 0, "i": properties(pairs...), "j": 0, "k": false, "m": false, "n": "plaitmq-0"}
}

func (c *client) send(body string, pairs ...string) *remoting.Frame {
	c.t.Helper()
	return c.call(requestSendShort, sendFields("t", pairs...), []byte(body), codeSuccess)
}

func with(base, changes fields) fields {
	maps.Copy(base, changes)
	return base
}

func queueFields(group, topic string) fields {
	return fields{"consumerGroup": group, "topic": topic, "queueId": 0}
}

func pullFields(group, topic string, offset, sysFlag int) fields {
	return with(queueFields(group, topic), fields{"queueOffset": offset, "maxMsgNums": 32, "sysFlag": sysFlag,
		"commitOffset": 0, "suspendTimeoutMillis": 15000, "subscription": "*", "expressionType": "TAG"})
}

func (c *client) commit(offset int) {
	c.t.Helper()
	c.call(15, with(queueFields("g", "t"), fields{"commitOffset": offset}), nil, codeSuccess)
}

// bodies decodes records with the Go client's decoder.
func bodies(f *remoting.Frame) string {
	var all []string
	for _, m := range primitive.DecodeMessage(f.Body) {
		all = append(all, string(m.Body))
	}
	return strings.Join(all, " ")
}

func pushConsumer(group, topic, expression string) consumerData {
	return consumerData{Group: group, ConsumeType: "CONSUME_PASSIVELY", MessageModel: "CLUSTERING", From: string(fromLast),
		Subscriptions: []subscriptionData{{Topic: topic, Expression: expression, Kind: "TAG"}}}
}

func liteConsumer(group, topic string) consumerData {
	data := pushConsumer(group, topic, "*")
	data.ConsumeType = "CONSUME_ACTIVELY"
	return data
}

func (c *client) heartbeat(id string, wantCode int32, consumers ...consumerData) {
	c.t.Helper()
	c.call(34, nil, must(json.Marshal(heartbeatBody{ClientID: id, Consumers: consumers})), wantCode)
}

func contains(t testing.TB, text []byte, want string) {
	t.Helper()
	if !bytes.Contains(text, []byte(want)) {
		t.Fatalf("%s\nlacks %s", text, want)
	}
}
