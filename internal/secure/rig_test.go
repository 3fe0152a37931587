package secure

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/plaitmq/plaitmq/internal/secret"
)

const patience = 30 * time.Second

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *transcript) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *transcript) count(part string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), part)
}

// rig is a gate with one listener on loopback.
type rig struct {
	*Gate
	t        testing.TB
	log      transcript
	address  string
	accepted chan net.Conn
	trusting *tls.Config
}

func newRig(t testing.TB, options Options, adjust ...func(*limits)) *rig {
	r := &rig{t: t, accepted: make(chan net.Conn, 64)}
	if options.Key.IsZero() {
		options.Key = secret.New()
	}
	options.Logger, options.Hosts = slog.New(slog.NewTextHandler(&r.log, nil)), []string{"127.0.0.1", "mq.example", "0.0.0.0"}
	l := defaultLimits
	for _, change := range adjust {
		change(&l)
	}
	r.Gate = must(open(options, l))
	t.Cleanup(func() { ok(t, r.Close()) })
	r.trusting = &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "127.0.0.1"}
	r.trusting.RootCAs.AppendCertsFromPEM(must(NewAuthority(options.Key)).PEM())
	return r
}

func loopback() net.Listener { return must(net.Listen("tcp", "127.0.0.1:0")) }

func (r *rig) serve(l net.Listener) *rig {
	r.address = l.Addr().String()
	var serving sync.WaitGroup
	serving.Go(func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			r.t.Cleanup(func() { _ = conn.Close() })
			r.accepted <- conn
		}
	})
	r.t.Cleanup(func() {
		ok(r.t, l.Close())
		serving.Wait()
	})
	return r
}

func (r *rig) listen() *rig {
	return r.serve(r.Listen(loopback(), Port{Name: "test", Refusal: "use TLS"}))
}

func (r *rig) dial() *net.TCPConn {
	socket := must(net.Dial("tcp", r.address))
	ok(r.t, socket.SetDeadline(time.Now().Add(patience)))
	r.t.Cleanup(func() { _ = socket.Close() })
	return socket.(*net.TCPConn)
}

func (r *rig) next() net.Conn {
	select {
	case conn := <-r.accepted:
		return conn
	case <-time.After(patience):
		r.t.Fatal("no connection was accepted")
		return nil
	}
}

func (r *rig) pair() (client *tls.Conn, server *Conn) {
	client = tls.Client(r.dial(), r.trusting)
	ok(r.t, client.Handshake())
	return client, r.next().(*Conn)
}
