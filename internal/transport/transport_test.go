package transport

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"testing"
	"time"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func listen(t testing.TB) net.Listener {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	return listener
}

func start(t testing.TB, cluster uint64) (*Transport, string) {
	listener := listen(t)
	transport := New(listener, nil)
	transport.SetCluster(cluster)
	t.Cleanup(transport.Close)
	return transport, listener.Addr().String()
}

func TestOnlyOpenMethodsServeStrangers(t *testing.T) {
	for _, c := range []struct {
		server, caller uint64
		want           error
	}{{7, 7, nil}, {7, 8, ErrStranger}, {7, 0, ErrStranger}, {0, 0, ErrStranger}} {
		server, address := start(t, c.server)
		caller, _ := start(t, c.caller)
		double := func(_ context.Context, n *int) *int { return new(2 * *n) }
		Handle(server, "Closed", double)
		HandleOpen(server, "Open", double)
		var reply int
		if must(t, caller.Call(t.Context(), address, "Open", 21, &reply)); reply != 42 {
			t.Errorf("the reply is %d", reply)
		}
		if err := caller.Call(t.Context(), address, "Closed", 1, &reply); !errors.Is(err, c.want) {
			t.Errorf("cluster %d called by %d: %v", c.server, c.caller, err)
		}
	}
}

func TestAPipeDeliversItemsInOrderAndRefusesWhenFull(t *testing.T) {
	item := func(i int) []byte { return bytes.Repeat(fmt.Appendf(nil, "%d,", i), i*i%50_000) }
	pipe, added := NewPipe(8<<20), 0
	for pipe.Add(func(dst []byte) []byte { return append(dst, item(added)...) }) {
		added++
	}
	transport, address := start(t, 1)
	outcome := make(chan error, 1)
	transport.HandleStream("Items", func(s *Stream) error {
		received := 0
		outcome <- s.Drain(func(got []byte) error {
			if !bytes.Equal(got, item(received)) {
				return fmt.Errorf("item %d differs", received)
			} else if received++; received == added {
				return io.EOF
			}
			return nil
		})
		return nil
	})
	ctx, cancel := context.WithCancel(t.Context())
	stream, err := transport.Open(ctx, address, "Items")
	must(t, err)
	go func() { _ = pipe.Pump(stream) }()
	err = <-outcome
	if cancel(); !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
}

// BenchmarkRoundTrip sends a message and waits for a short answer, as a leader does
// with a follower, on a stream and on a bare socket. CPU time is of both ends.
func BenchmarkRoundTrip(b *testing.B) {
	for _, size := range []int{64, 32 << 10} {
		message, answer := make([]byte, size), make([]byte, 32)
		b.Run(fmt.Sprint("stream/", size), func(b *testing.B) {
			transport, address := start(b, 1)
			transport.HandleStream("Echo", func(s *Stream) (err error) {
				for err == nil {
					if _, err = s.Receive(); err == nil {
						err = s.Send(answer)
					}
				}
				return err
			})
			stream, err := transport.Open(b.Context(), address, "Echo")
			must(b, err)
			timeCPU(b, func() {
				must(b, stream.Send(message))
				_, err := stream.Receive()
				must(b, err)
			})
		})
		b.Run(fmt.Sprint("socket/", size), func(b *testing.B) {
			listener := listen(b)
			defer listener.Close()
			go func() {
				conn, err := listener.Accept()
				for buf := make([]byte, size); err == nil; {
					if _, err = io.ReadFull(conn, buf); err == nil {
						_, err = conn.Write(buf[:len(answer)])
					}
				}
			}()
			conn, err := new(net.Dialer).DialContext(b.Context(), "tcp", listener.Addr().String())
			must(b, err)
			defer conn.Close()
			timeCPU(b, func() {
				_, err := conn.Write(message)
				must(b, err)
				_, err = io.ReadFull(conn, answer)
				must(b, err)
			})
		})
	}
}

func timeCPU(b *testing.B, operation func()) {
	used := func() time.Duration {
		var usage syscall.Rusage
		must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	b.ReportAllocs()
	before := used()
	for b.Loop() {
		operation()
	}
	b.ReportMetric(float64((used()-before).Microseconds())/float64(b.N), "cpu-µs/op")
}
