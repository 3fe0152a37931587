package rocketmq5

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/budget"
)

// conn is a connection as gRPC reads and writes it, with what its calls share.
type conn struct {
	net.Conn
	server        *Server
	session       *broker.Session // where no login is required
	gate          gate
	remote, local netip.AddrPort
	closed        atomic.Bool
	stall         budget.Stall

	mu   sync.Mutex
	open prometheus.Gauge // nil before the handshake
	// unwritten is charged to the replies' budget. gRPC does not give buffers back
	// when a connection fails, so Close does.
	unwritten int
}

type connSet struct {
	mu   sync.Mutex
	open map[*conn]struct{}
}

func (s *Server) admit(socket net.Conn) (*conn, error) {
	c := &conn{Conn: socket, server: s, remote: addressOf(socket.RemoteAddr()), local: addressOf(socket.LocalAddr())}
	c.session, c.stall.Evict = s.options.Broker.Session(auth.Principal{Remote: c.remote.String()}), c.evict
	if s.options.Broker.RequiresLogin() {
		c.awaitLogin()
	}
	if err := s.enrol(c); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (s *Server) enrol(c *conn) error {
	s.conns.mu.Lock()
	defer s.conns.mu.Unlock()
	switch {
	case len(s.conns.open) >= s.limits.connections:
		err := fmt.Errorf("%d connections are open, which is the limit", len(s.conns.open))
		s.noteDropped(c.remote, err)
		return err
	case s.closing.Err() != nil:
		return errShuttingDown
	case c.closed.Load():
		return net.ErrClosed
	}
	s.conns.open[c] = struct{}{}
	return nil
}

func addressOf(address net.Addr) netip.AddrPort {
	parsed, _ := netip.ParseAddrPort(address.String()) // it is a TCP address
	return netip.AddrPortFrom(parsed.Addr().Unmap(), parsed.Port())
}

func (set *connSet) closeAll() {
	set.mu.Lock()
	open := slices.Collect(maps.Keys(set.open))
	set.mu.Unlock()
	for _, c := range open {
		_ = c.Close() // nothing more can be done for it
	}
}

func (s *Server) noteDropped(remote netip.AddrPort, why error) {
	s.metrics.dropped.Inc()
	s.complaints.Do(func() {
		s.options.Logger.Warn("a RocketMQ gRPC client was dropped", "remote", remote.String(), "error", why)
	})
}

// AuthType makes a conn gRPC's AuthInfo.
func (*conn) AuthType() string { return Endpoint }

func (c *conn) count(security string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closed.Load() {
		c.open = c.server.metrics.connections.WithLabelValues(security)
		c.open.Inc()
	}
}

func (c *conn) evict() {
	c.drop(errors.New("it was too slow to send or read, while others waited for the memory"))
}

func (c *conn) drop(why error) {
	c.server.noteDropped(c.remote, why)
	_ = c.Close() // nothing more can be done for it
}

func (c *conn) Close() error {
	if c.closed.Swap(true) {
		return nil
	}
	if c.gate.open != nil {
		c.gate.open()
	}
	s := c.server
	s.conns.mu.Lock()
	delete(s.conns.open, c)
	s.conns.mu.Unlock()

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open != nil {
		c.open.Dec()
	}
	s.budgets.replies.Resumed(&c.stall)
	s.budgets.replies.Give(c.unwritten)
	c.unwritten = 0
	return c.Conn.Close()
}

// changeUnwritten adds bytes that are about to be written, or takes off those that have been.
func (c *conn) changeUnwritten(bytes int) {
	pool := c.server.budgets.replies
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed.Load() {
		return
	}
	before := c.unwritten
	if c.unwritten += bytes; bytes > 0 {
		pool.Charge(bytes)
	} else {
		pool.Give(-bytes)
	}
	if c.unwritten == 0 {
		pool.Resumed(&c.stall)
	} else if before == 0 || bytes < 0 {
		pool.Stalled(&c.stall)
	}
}
