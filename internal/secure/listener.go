package secure

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/plaitmq/plaitmq/internal/advertise"
	"github.com/plaitmq/plaitmq/internal/budget"
)

const (
	// handshakeRecord is the first byte of TLS. In RocketMQ and Kafka it would begin a length of
	// over 350 MiB, and AMQP and HTTP begin with a letter.
	handshakeRecord = 0x16
	// A refused client is heard out for so long and so much, as a reset could discard the refusal.
	farewellTime, farewellBytes = time.Second, 256 << 10
)

// listener gives each new connection a goroutine until it is known to be plain or has shaken hands.
type listener struct {
	net.Listener
	gate                 *Gate
	port                 Port
	config               *tls.Config
	plain                Plain
	advice               string // for the log, on a client without TLS
	arrivals, handshakes *budget.Pool

	secured, unsecured, refused, failed prometheus.Counter
	complaints                          rate.Sometimes

	accepted chan accepted
	start    sync.Once
	ctx      context.Context
	cancel   context.CancelFunc
	running  sync.WaitGroup
}

type accepted struct {
	conn net.Conn
	err  error
}

func (g *Gate) newListener(sockets net.Listener, port Port, config *tls.Config) *listener {
	count := func(outcome string) prometheus.Counter { return g.outcomes.WithLabelValues(port.Name, outcome) }
	l := &listener{
		Listener: sockets, gate: g, port: port, config: config, arrivals: budget.New(g.limits.arrivals, g.limits.grace),
		secured: count("tls"), unsecured: count("plain"), refused: count("refused"), failed: count("failed"),
		complaints: rate.Sometimes{First: 5, Interval: 10 * time.Second}, accepted: make(chan accepted),
	}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	return l
}

// Accept leaves clients in the system's queue until it is first called.
func (l *listener) Accept() (net.Conn, error) {
	l.start.Do(func() { l.running.Go(l.run) })
	select {
	case next := <-l.accepted:
		return next.conn, next.err
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.start.Do(func() {})
	l.cancel()
	defer l.running.Wait()
	return l.Listener.Close()
}

func (l *listener) run() {
	for l.ctx.Err() == nil {
		switch socket, err := l.Listener.Accept(); {
		case err != nil:
			l.offer(accepted{err: err}) // the server knows how long to pause
		case l.arrivals.Take(l.ctx, 1) != nil:
			_ = socket.Close()
		default:
			l.running.Go(func() {
				defer l.arrivals.Give(1)
				if conn := l.admit(socket); conn == nil || !l.offer(accepted{conn: conn}) {
					_ = socket.Close()
				}
			})
		}
	}
}

func (l *listener) offer(next accepted) bool {
	select {
	case l.accepted <- next:
		return true
	case <-l.ctx.Done():
		return false
	}
}

// admit returns nil for a connection that is to be closed.
func (l *listener) admit(socket net.Conn) net.Conn {
	ctx, cancel := context.WithTimeout(l.ctx, l.gate.limits.handshake)
	defer cancel()
	var first byte
	err := hurried(ctx, l.arrivals, socket, func() (err error) {
		first, err = peek(socket)
		return err
	})
	// A client that connects ahead of need is left to its protocol's own patience.
	switch silent := errors.Is(err, os.ErrDeadlineExceeded); {
	case err != nil && !silent:
	case first == advertise.ProbeMark && l.port.Identity != nil:
		_ = hurried(ctx, l.arrivals, socket, func() error { return advertise.AnswerProbe(socket, l.port.Identity()) }) // the prober sees any failure
	case first == handshakeRecord && l.config != nil:
		return l.secure(ctx, socket)
	case l.plain.allows(socket.RemoteAddr()):
		l.unsecured.Inc()
		return socket
	case !silent:
		l.refuse(ctx, socket)
	}
	return nil
}

func (l *listener) secure(ctx context.Context, socket net.Conn) net.Conn {
	var conn *Conn
	err := l.handshakes.Take(ctx, 1)
	if err == nil {
		err = hurried(ctx, l.handshakes, socket, func() (err error) {
			conn, err = handshake(context.Background(), socket, tls.Server, l.config)
			return err
		})
		l.handshakes.Give(1)
	}
	if err == nil {
		l.secured.Inc()
		return conn
	} else if l.ctx.Err() == nil {
		l.failed.Inc()
		l.complain("a TLS handshake failed", socket, "error", err)
	}
	return nil
}

func (l *listener) refuse(ctx context.Context, socket net.Conn) {
	l.refused.Inc()
	l.complain("refused a connection without TLS", socket, "advice", l.advice)
	if l.port.Refusal == "" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, farewellTime)
	defer cancel()
	_ = hurried(ctx, l.arrivals, socket, func() error { // any outcome ends the wait
		if _, err := io.WriteString(socket, l.port.Refusal); err != nil {
			return err
		}
		_, err := io.CopyN(io.Discard, socket, farewellBytes)
		return err
	})
}

func (l *listener) complain(message string, socket net.Conn, key string, value any) {
	l.complaints.Do(func() {
		l.gate.options.Logger.Warn(message, "port", l.port.Name, "remote", socket.RemoteAddr().String(), key, value)
	})
}

// hurried runs wait, whose reads and writes time out when ctx ends or pool needs the room. It leaves no deadline behind.
func hurried(ctx context.Context, pool *budget.Pool, socket net.Conn, wait func() error) error {
	ctx, evict := context.WithCancel(ctx)
	defer evict()
	expired := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = socket.SetDeadline(time.Unix(1, 0)) // it fails only once closed
		close(expired)
	})
	stall := &budget.Stall{Evict: evict}
	pool.Stalled(stall)
	err := wait()
	pool.Resumed(stall)
	if !stop() {
		<-expired
		_ = socket.SetDeadline(time.Time{})
	}
	return err
}

// peek waits for the first byte, and leaves it in the socket.
func peek(socket net.Conn) (byte, error) {
	tcp, isTCP := socket.(*net.TCPConn)
	if !isTCP {
		return 0, errors.ErrUnsupported
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return 0, err
	}
	var first [1]byte
	var n int
	if waitErr := raw.Read(func(fd uintptr) bool {
		for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
			n, _, err = syscall.Recvfrom(int(fd), first[:], syscall.MSG_PEEK)
		}
		return !errors.Is(err, syscall.EAGAIN)
	}); waitErr != nil {
		return 0, waitErr
	} else if err == nil && n == 0 {
		return 0, io.EOF
	}
	return first[0], err
}
