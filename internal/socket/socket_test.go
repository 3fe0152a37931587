package socket

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"testing"
	"time"

	"github.com/plaitmq/plaitmq/internal/budget"
	"github.com/plaitmq/plaitmq/internal/secure"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// connect returns both ends of a connection on which the client has sent one byte.
func connect(t testing.TB, secured bool) (client net.Conn, server *Conn) {
	gate := must(secure.Open(secure.Options{Logger: slog.New(slog.DiscardHandler), Plain: secure.PlainForAll}))
	defer gate.Close()
	listener := gate.Listen(must(net.Listen("tcp", "127.0.0.1:0")), secure.Port{})
	defer listener.Close()
	socket := must(net.Dial("tcp", listener.Addr().String()))
	if client = socket; secured {
		client = tls.Client(socket, &tls.Config{InsecureSkipVerify: true})
	}
	go func() { _, _ = client.Write([]byte{1}) }()
	server = must(NewConn(must(listener.Accept())))
	t.Cleanup(func() { _, _ = socket.Close(), server.Close() })
	return client, server
}

func eachWay(t *testing.T, test func(t *testing.T, client net.Conn, server *Conn)) {
	for name, secured := range map[string]bool{"plain": false, "TLS": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client, server := connect(t, secured)
			test(t, client, server)
		})
	}
}

func TestAnIdleInputHoldsNoBuffer(t *testing.T) {
	eachWay(t, func(t *testing.T, client net.Conn, server *Conn) {
		var in Input
		pool := budget.New(1<<20, time.Second)
		in.Init(server, pool, 64<<10)
		if err := in.Fill(); err != nil || len(in.Data) != 1 || pool.Used() != 64<<10 {
			t.Fatalf("read %v, %v, with %d bytes of the budget", in.Data, err, pool.Used())
		}
		for in.Data = in.Data[:0]; pool.Used() > 0; {
			_ = server.SetReadDeadline(time.Now().Add(5 * time.Millisecond))
			if err := in.Fill(); !errors.Is(err, os.ErrDeadlineExceeded) {
				t.Fatal(err)
			}
		}
		_, _ = server.SetReadDeadline(time.Time{}), client.Close()
		if err := in.Fill(); !errors.Is(err, io.EOF) {
			t.Errorf("at the end: %v", err)
		}
	})
}

func TestWhatASlowClientHasNotReadIsChargedAndKeptInOrder(t *testing.T) {
	eachWay(t, func(t *testing.T, client net.Conn, server *Conn) {
		var out Output
		pool := budget.New(1<<20, time.Minute)
		out.Init(&OutputRules{Budgets: []*budget.Pool{pool}, Frames: new(FramePool), Patience: time.Minute}, server, func(err error) { t.Error(err) })
		sent := make([]byte, 16<<20)
		must(rand.Read(sent))
		for at := 0; at < len(sent); at += 100_000 {
			out.Write(sent[at:min(at+100_000, len(sent))])
		}
		if pool.Used() == 0 {
			t.Error("nothing is charged")
		}
		got := make([]byte, len(sent))
		must(io.ReadFull(client, got))
		if out.WaitStopped(); !bytes.Equal(got, sent) || pool.Used() != 0 {
			t.Errorf("the same bytes: %t; %d are still charged", bytes.Equal(got, sent), pool.Used())
		}
	})
}

// BenchmarkEcho has both ends in one process, so it counts encrypting and decrypting twice each.
func BenchmarkEcho(b *testing.B) {
	for name, secured := range map[string]bool{"plain": false, "TLS": true} {
		for size, bytes := range map[string]int{"1KiB": 1 << 10, "64KiB": 64 << 10} {
			b.Run(name+"/"+size, func(b *testing.B) {
				client, server := connect(b, secured)
				var in Input
				var out Output
				pool := budget.New(1<<20, time.Minute)
				in.Init(server, pool, 128<<10)
				out.Init(&OutputRules{Budgets: []*budget.Pool{pool}, Frames: new(FramePool), Patience: time.Minute}, server, func(error) {})
				go func() {
					for ; in.Fill() == nil; in.Data = in.Data[:0] {
						out.Write(in.Data)
					}
				}()
				frame := make([]byte, bytes)
				must(client.Read(frame))
				b.SetBytes(int64(bytes))
				b.ReportAllocs()
				for b.Loop() {
					must(client.Write(frame))
					must(io.ReadFull(client, frame))
				}
			})
		}
	}
}
