package admin

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"sync"

	"github.com/plaitmq/plaitmq/internal/secure"
)

const tlsRequired = "this broker requires TLS: use https://, or give the command line --ca; \"plaitmq key ca\" on a node prints the cluster's own CA\n"

// SecurePort is how this port is put behind TLS. HTTP/2 is then served as it is in plain text, by its preface.
var SecurePort = secure.Port{
	Name: Endpoint, Protocols: []string{"h2", "http/1.1"},
	Refusal: fmt.Sprintf("HTTP/1.1 403 Forbidden\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s",
		len(tlsRequired), tlsRequired),
}

// limitedListener waits while so many connections are open.
type limitedListener struct {
	net.Listener
	slots  chan struct{}
	closed chan struct{}
	close  func() error
}

func limitListener(inner net.Listener, connections int) net.Listener {
	l := &limitedListener{Listener: inner, slots: make(chan struct{}, connections), closed: make(chan struct{})}
	l.close = sync.OnceValue(func() error {
		close(l.closed)
		return inner.Close()
	})
	return l
}

func (l *limitedListener) Accept() (net.Conn, error) {
	select {
	case l.slots <- struct{}{}:
	case <-l.closed:
		return nil, net.ErrClosed
	}
	release := sync.OnceFunc(func() { <-l.slots })
	conn, err := l.Listener.Accept()
	if err != nil {
		release()
		return nil, err
	}
	return &countedConn{conn, release}, nil
}

func (l *limitedListener) Close() error { return l.close() }

type countedConn struct {
	net.Conn
	release func()
}

func (c *countedConn) Close() error {
	defer c.release()
	return c.Conn.Close()
}

type tlsKey struct{}

// noteConn is the server's ConnContext.
func noteConn(ctx context.Context, conn net.Conn) context.Context {
	if v, is := conn.(*visitor); is {
		ctx, conn = context.WithValue(ctx, visitorKey{}, v), v.Conn
	}
	if secured, ok := conn.(*countedConn).Conn.(*secure.Conn); ok {
		return context.WithValue(ctx, tlsKey{}, new(secured.State()))
	}
	return ctx
}

// tlsOf returns nil for a request that came in plain text.
func tlsOf(ctx context.Context) *tls.ConnectionState {
	state, _ := ctx.Value(tlsKey{}).(*tls.ConnectionState)
	return state
}

// showTLS sets Request.TLS, which net/http does only for a connection that it has secured itself.
func showTLS(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.TLS = tlsOf(r.Context())
		next.ServeHTTP(w, r)
	})
}
