package admin

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/grpc/test/bufconn"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker/brokertest"
)

func TestStrangersGiveWayToEachOtherAndNotToUsers(t *testing.T) {
	t.Parallel()
	const places = 4
	b := brokertest.Open(t, brokertest.RequireLogin)
	who := brokertest.NewAdmin(t, b, "ann")
	_, token, err := brokertest.Itself(b).CreateToken(t.Context(), who.User, "", 0)
	expect(t, "the token", err, nil)
	f := newFixture(t, func(options *Options, limits *limits) { options.Broker, limits.strangers = b, places })
	get := func(conn net.Conn, path, token string) error {
		_, _ = fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\n\r\n", path, token)
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err == nil {
			_, err = io.ReadAll(response.Body)
			_ = response.Body.Close()
		}
		return err
	}
	var conns []net.Conn
	for i := range places + 2 {
		conn, path := must(new(net.Dialer).DialContext(t.Context(), "tcp", f.Listener.Addr().String())), "/healthz"
		defer conn.Close()
		if conns = append(conns, conn); i == 0 {
			path = "/metrics"
		}
		expect(t, "a first request", get(conn, path, token), nil)
	}
	for i, conn := range conns {
		expect(t, fmt.Sprint("the end of connection ", i), get(conn, "/healthz", "") != nil, i == 1)
	}

	_, err = f.groups.ListGroups(t.Context(), &pb.ListGroupsRequest{})
	expect(t, "a stranger's gRPC call", connect.CodeOf(err), connect.CodeUnauthenticated)

	transport := &http.Transport{Protocols: new(http.Protocols), MaxConnsPerHost: 1}
	transport.Protocols.SetUnencryptedHTTP2(true)
	defer transport.CloseIdleConnections()
	ended := make(chan error, places)
	for range places {
		body, stalled := io.Pipe()
		defer stalled.Close()
		request := must(http.NewRequestWithContext(t.Context(), http.MethodPost, f.url+"/login", body))
		request.Header.Set("Content-Type", "application/json")
		go func() {
			response, err := transport.RoundTrip(request)
			if err == nil {
				_ = response.Body.Close()
			}
			ended <- err
		}()
	}
	if err := <-ended; err == nil {
		t.Error("one connection kept more logins waiting than there are places")
	}
}

func TestLittleIsReadAheadOfAStrangersRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sockets := bufconn.Listen(1 << 20)
		go func() { _, _ = must(sockets.Dial()).Write(make([]byte, 1<<20)) }()
		v, read := must((&strangers{Listener: sockets, places: 1}).Accept()).(*visitor), make(chan int, 1<<10)
		defer v.Close()
		v.countRequests(1)
		go func() {
			for n, err := 0, error(nil); err == nil; read <- n {
				n, err = v.Read(make([]byte, 16<<10))
			}
		}()
		time.Sleep(time.Second)
		expect(t, "before the login", len(read)*16<<10, maxStrangerBytes)
		welcome(context.WithValue(t.Context(), visitorKey{}, v))
		time.Sleep(time.Second)
		expect(t, "after it", len(read)*16<<10, 1<<20)
	})
}
