package admin

import (
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"github.com/prometheus/client_golang/prometheus"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/api/plaitmq/v1/plaitmqv1connect"
	"github.com/plaitmq/plaitmq/internal/broker/brokertest"
	"github.com/plaitmq/plaitmq/internal/diagnose"
	"github.com/plaitmq/plaitmq/internal/exchange"
	"github.com/plaitmq/plaitmq/internal/presence"
)

// fixture is a server on a real broker, with gRPC clients.
type fixture struct {
	Options
	t        *testing.T
	server   *Server
	url      string
	groups   plaitmqv1connect.GroupServiceClient
	messages plaitmqv1connect.MessageServiceClient
	leases   plaitmqv1connect.LeaseServiceClient
}

func newFixture(t *testing.T, changes ...func(*Options, *limits)) *fixture {
	t.Helper()
	listener := must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	metrics := prometheus.NewRegistry()
	metrics.MustRegister(prometheus.NewCounter(prometheus.CounterOpts{Name: "example_total"}))
	f := &fixture{t: t, url: "http://" + listener.Addr().String(), Options: Options{
		Broker: brokertest.Open(t), Presence: presence.New(), Logger: slog.New(slog.DiscardHandler),
		Metrics: metrics, Listener: listener, Version: "v1.2.3",
	}}
	f.Routing = exchange.New(f.Broker, f.Logger)
	t.Cleanup(f.Routing.Close)
	bounds := defaultLimits
	for _, change := range changes {
		change(&f.Options, &bounds)
	}
	f.Diagnosis = diagnose.New(diagnose.Options{Broker: f.Broker, Presence: f.Presence, Routing: f.Routing, Logger: f.Logger})
	f.server = must(start(f.Options, bounds))

	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	f.groups = plaitmqv1connect.NewGroupServiceClient(&http.Client{Transport: transport}, f.url, connect.WithGRPC())
	f.messages = plaitmqv1connect.NewMessageServiceClient(&http.Client{Transport: transport}, f.url, connect.WithGRPC())
	f.leases = plaitmqv1connect.NewLeaseServiceClient(&http.Client{Transport: transport}, f.url, connect.WithGRPC())
	t.Cleanup(func() {
		transport.CloseIdleConnections()
		if err := f.server.Close(); err != nil {
			t.Error(err)
		}
	})
	return f
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// http makes a GET, or with a body a JSON POST. headers alternate names and values.
func (f *fixture) http(path, body string, headers ...string) (int, string) {
	request := must(http.NewRequestWithContext(f.t.Context(), http.MethodGet, f.url+path, strings.NewReader(body)))
	if body != "" {
		request.Method = http.MethodPost
		request.Header.Set("Content-Type", "application/json")
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	transport := &http.Transport{}
	defer transport.CloseIdleConnections()
	response, err := transport.RoundTrip(request)
	if err != nil {
		f.t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	return response.StatusCode, string(must(io.ReadAll(response.Body)))
}

// send stores bodies in one queue of the topic "orders".
func (f *fixture) send(queue int32, bodies ...string) {
	request := &pb.SendRequest{Topic: "orders"}
	for _, body := range bodies {
		request.Messages = append(request.Messages, &pb.NewMessage{Body: []byte(body), Queue: new(queue)})
	}
	must(f.messages.Send(f.t.Context(), request))
}

func readAt(offset int64) *pb.ReadRequest {
	return &pb.ReadRequest{Topic: "orders", Positions: []*pb.Position{{Offset: offset}}}
}

func bodies(messages []*pb.Message) string {
	var all []string
	for _, m := range messages {
		all = append(all, string(m.GetBody()))
	}
	return strings.Join(all, " ")
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
