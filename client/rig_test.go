package client

import (
	"bytes"
	"encoding/binary"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/api/plaitmq/v1/plaitmqv1connect"
	"github.com/plaitmq/plaitmq/embedded"
	"github.com/plaitmq/plaitmq/internal/pipe"
)

// sendRig is a client that reaches a real broker through a proxy which can lose sends and their answers.
type sendRig struct {
	*Client
	t                             *testing.T
	broker                        *embedded.Broker
	direct                        plaitmqv1connect.MessageServiceClient
	admin                         plaitmqv1connect.TopicServiceClient
	loseSends, loseAnswers, piped atomic.Int64
	refuseUpgrades                atomic.Bool
	instead                       atomic.Pointer[func(http.ResponseWriter)] // answers every request, unless it is nil
}

func newSendRig(t *testing.T, options Options, settings map[string]string) *sendRig {
	r := &sendRig{t: t, broker: embedded.StartTestWith(t, embedded.Options{Settings: settings})}
	base, web := "http://"+r.broker.Address(), &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	r.direct, r.admin = plaitmqv1connect.NewMessageServiceClient(web, base), plaitmqv1connect.NewTopicServiceClient(web, base)
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: r.broker.Address()})
	forward.Transport, forward.ErrorHandler = web.Transport, func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if instead := r.instead.Load(); instead != nil {
			(*instead)(w)
			return
		} else if request.URL.Path == pipe.Path && r.refuseUpgrades.Load() {
			request.Header.Del("Upgrade")
		} else if request.URL.Path == pipe.Path {
			r.forwardPipe(w, request)
			return
		}
		body, _ := io.ReadAll(request.Body)
		request.Body = io.NopCloser(bytes.NewReader(body))
		if strings.HasSuffix(request.URL.Path, "/Send") {
			if r.loseSends.Add(-1) >= 0 {
				panic(http.ErrAbortHandler)
			} else if r.loseAnswers.Add(-1) >= 0 {
				forward.ServeHTTP(httptest.NewRecorder(), request)
				panic(http.ErrAbortHandler)
			}
		}
		forward.ServeHTTP(w, request)
	}))
	t.Cleanup(proxy.Close)
	options.Nodes, options.Logger = []string{proxy.URL}, slog.New(slog.DiscardHandler)
	var err error
	r.Client, err = Connect(t.Context(), options)
	r.ok(err)
	t.Cleanup(func() { r.ok(r.Close()) })
	return r
}

func (r *sendRig) forwardPipe(w http.ResponseWriter, request *http.Request) {
	near, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer func() { _ = near.Close() }()
	far, err := new(net.Dialer).DialContext(r.t.Context(), "tcp", r.broker.Address())
	if err != nil {
		return
	}
	defer func() { _ = far.Close() }()
	var frame bytes.Buffer
	pass := func(from, to net.Conn, lose *atomic.Int64) bool {
		if pipe.ReadFrame(from, &frame, 1<<30) != nil || lose.Add(-1) >= 0 {
			return false
		}
		_, err := to.Write(append(binary.BigEndian.AppendUint32(nil, uint32(frame.Len())), frame.Bytes()...))
		return err == nil
	}
	_ = request.Write(far)
	upgrade := make([]byte, 1024)
	n, _ := far.Read(upgrade)
	for _, err = near.Write(upgrade[:n]); n > 0 && err == nil && pass(near, far, &r.loseSends) && pass(far, near, &r.loseAnswers); {
		r.piped.Add(1)
	}
}

func (r *sendRig) ok(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *sendRig) send(m Message) Receipt {
	r.t.Helper()
	receipt, err := r.Send(r.t.Context(), m)
	r.ok(err)
	return receipt
}

// stored returns a topic's messages, queue by queue.
func (r *sendRig) stored(topic string) (all []*pb.Message) {
	r.t.Helper()
	begun, err := r.direct.Begin(r.t.Context(), &pb.BeginRequest{Topic: topic, From: &pb.Point{Kind: &pb.Point_First{First: true}}})
	r.ok(err)
	for positions := begun.GetPositions(); ; {
		read, err := r.direct.Read(r.t.Context(), &pb.ReadRequest{Topic: topic, Positions: positions, MaxMessages: 10_000})
		if r.ok(err); len(read.GetMessages()) == 0 {
			return all
		}
		all, positions = append(all, read.GetMessages()...), read.GetNext()
	}
}

func (r *sendRig) orders() string {
	r.t.Helper()
	var bodies []string
	for _, m := range r.stored("orders") {
		bodies = append(bodies, string(m.GetBody()))
	}
	return strings.Join(bodies, " ")
}

func (r *sendRig) expectOrders(want string) {
	r.t.Helper()
	if got := r.orders(); got != want {
		r.t.Fatalf("orders holds %q, want %q", got, want)
	}
}
