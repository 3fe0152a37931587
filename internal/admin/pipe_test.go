package admin

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/plaitmq/plaitmq/api"
	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/pipe"
)

type testPipe struct {
	net.Conn
	t    *testing.T
	from *bufio.Reader
}

func (f *fixture) pipe() testPipe {
	conn := must(new(net.Dialer).DialContext(f.t.Context(), "tcp", f.Listener.Addr().String()))
	f.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
	must(io.WriteString(conn, "GET "+pipe.Path+" HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: "+pipe.Protocol+"\r\n\r\n"))
	p := testPipe{conn, f.t, bufio.NewReader(conn)}
	response, err := http.ReadResponse(p.from, nil)
	expect(f.t, "the upgrade", err, nil)
	defer func() { _ = response.Body.Close() }()
	expect(f.t, "status", response.StatusCode, http.StatusSwitchingProtocols)
	return p
}

func frameOf(body []byte) []byte {
	return bytes.Join(must(pipe.Request(&pb.SendRequest{Topic: "orders", Messages: []*pb.NewMessage{{Body: body, Queue: new(int32)}}})), nil)
}

func framed(content ...byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(content))), content...)
}

// exchange writes all before it reads, as the SDK does.
func (p testPipe) exchange(wire []byte) error {
	var answer bytes.Buffer
	_, err := p.Write(wire)
	if err == nil {
		err = pipe.ReadFrame(p.from, &answer, 1<<20)
	}
	if err == nil {
		_, err = pipe.ParseAnswer(answer.Bytes())
	}
	return err
}

func (p testPipe) expectEnd(when string) {
	p.t.Helper()
	if _, err := io.ReadAll(p.from); os.IsTimeout(err) {
		p.t.Errorf("still open %s", when)
	}
}

func isTooLarge(err error) bool {
	failure, _ := errors.AsType[*connect.Error](err)
	return failure != nil && failure.Code() == connect.CodeResourceExhausted && failure.Meta().Get(api.TooLargeHeader) != ""
}

func TestAPipeRefusesABadFrameAndGoesOn(t *testing.T) {
	t.Parallel()
	f := newFixture(t, func(_ *Options, l *limits) { l.memoryBytes = 1 << 20 })
	status, _ := f.http(pipe.Path, "")
	expect(t, "status without the upgrade", status, http.StatusUpgradeRequired)

	p := f.pipe()
	for name, wire := range map[string][]byte{
		"empty": framed(), "without a head": framed(0, 0), "a head past its end": framed(0, 0, 0, 9, 1), "no protobuf": framed(0, 0, 0, 1, 0xff),
		"no messages": framed(0, 0, 0, 0), "bytes left over": framed(append(frameOf(nil)[4:], 0)...),
		"no batch":       bytes.Join(must(pipe.Request(&pb.SendRequest{Topic: "orders", Messages: []*pb.NewMessage{{Queue: new(int32), KafkaBatch: []byte("x")}}})), nil),
		"too many items": bytes.Join(must(pipe.Request(&pb.SendRequest{Messages: []*pb.NewMessage{{Keys: make([]string, maxRequestItems)}}})), nil),
	} {
		expect(t, name, connect.CodeOf(p.exchange(wire)), connect.CodeInvalidArgument)
	}
	if err := p.exchange(frameOf(make([]byte, maxRequestBytes(f.Broker)))); !isTooLarge(err) {
		t.Errorf("a frame above the limit: %v", err)
	}
	if err := p.exchange(frameOf(make([]byte, maxRequestBytes(f.Broker)-100))); connect.CodeOf(err) != connect.CodeUnavailable {
		t.Errorf("a frame above the budget: %v", err)
	}
	expect(t, "a good frame after them", p.exchange(frameOf([]byte("good"))), nil)

	cut := f.pipe()
	must(cut.Write(frameOf([]byte("cut"))[:20]))
	expect(t, "closing", cut.Conn.(*net.TCPConn).CloseWrite(), nil)
	cut.expectEnd("after half a frame")
	if err := f.pipe().exchange([]byte{255, 255, 255, 255}); !isTooLarge(err) {
		t.Errorf("the length of a huge frame: %v", err)
	}
	expect(t, "stored", bodies(must(f.messages.Read(t.Context(), readAt(0))).GetMessages()), "good")
}

func TestAPipeLastsOnlyWhileItIsUsed(t *testing.T) {
	t.Parallel()
	const patience = 500 * time.Millisecond
	f := newFixture(t, func(_ *Options, l *limits) { l.answer = patience })
	idle, stalled, refused, busy := f.pipe(), f.pipe(), f.pipe(), f.pipe()
	must(stalled.Write(frameOf(nil)[:6]))
	must(refused.Write([]byte{255, 255, 255, 255}))
	for began := time.Now(); time.Since(began) < patience*3/2; {
		if err := busy.exchange(framed()); connect.CodeOf(err) != connect.CodeInvalidArgument {
			t.Fatalf("a pipe in use, after %s: %v", time.Since(began), err)
		}
	}
	idle.expectEnd("when idle")
	stalled.expectEnd("within a frame")
	refused.expectEnd("within a refused frame")
}

func TestAStalledPipeMakesWayForOthers(t *testing.T) {
	t.Parallel()
	f := newFixture(t, func(_ *Options, l *limits) { l.memoryBytes, l.stall = 2*callBytes+1<<10, 50*time.Millisecond })
	other, ended := f.pipe(), make(chan error, 1)
	// One that comes just as the other holds the budget is refused, and so holds nothing.
	for outcome := error(connectError(errBusy)); connect.CodeOf(outcome) == connect.CodeUnavailable; outcome = <-ended {
		stalled := f.pipe()
		go func() { ended <- stalled.exchange(frameOf(make([]byte, callBytes))[:callBytes/2]) }()
		for len(ended) == 0 {
			if err := other.exchange(framed()); connect.CodeOf(err) == connect.CodeUnknown {
				t.Fatalf("the stalled pipe kept the budget: %v", err)
			}
		}
	}
	expect(t, "a send afterwards", other.exchange(frameOf(nil)), nil)
}

func TestCloseEndsPipesAndAnswersWhatItStored(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	idle, stalled, busy := f.pipe(), f.pipe(), f.pipe()
	must(stalled.Write(frameOf(nil)[:6]))
	closed, answered := make(chan error, 1), int64(0)
	for busy.exchange(frameOf(nil)) == nil {
		if answered++; answered == 5 {
			go func() { closed <- f.server.Close() }()
		}
	}
	if answered < 5 {
		t.Fatalf("only %d sends were answered", answered)
	}
	expect(t, "closing", <-closed, nil)
	idle.expectEnd("when idle")
	stalled.expectEnd("within a frame")

	f = newFixture(t, func(o *Options, _ *limits) { o.Broker = f.Broker })
	request := readAt(0)
	request.MaxMessages = maxMessages
	expect(t, "stored", int64(len(must(f.messages.Read(t.Context(), request)).GetMessages())), answered)
}
