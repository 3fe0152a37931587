// Package rocketmq serves RocketMQ's remoting protocol: the NameServer port and
// a broker port for each lane. It owns connections and wire formats and has no storage rules.
// It may import broker and what lies below it, and no other front end.
//
// One goroutine reads each connection. It handles sends, and whatever cannot
// block, itself. The rest goes to the connection's bounded queues, which have a
// goroutine only while they have work.
package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/plaitmq/plaitmq/internal/advertise"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/budget"
	"github.com/plaitmq/plaitmq/internal/presence"
	"github.com/plaitmq/plaitmq/internal/socket"
)

// Options is what a server needs. Only Advertise and AsyncFlush may be left empty.
type Options struct {
	Broker   *broker.Broker
	Presence *presence.Registry
	Logger   *slog.Logger
	Metrics  prometheus.Registerer
	// NameServer and Lanes, one for each lane, are TCP listeners, which the server closes.
	NameServer net.Listener
	Lanes      []net.Listener
	// Advertise is where routes send clients. The node must also publish it to the others.
	Advertise advertise.List
	Version   string
	// AsyncFlush is shown to tools.
	AsyncFlush bool
}

// Server serves RocketMQ clients until it is closed.
type Server struct {
	options Options
	limits  limits
	budgets budgets
	output  socket.OutputRules
	metrics *metrics
	site    *site
	strays  advertise.Strays
	rates   rates

	requiresLogin bool
	lobby         socket.Lobby
	guesses       guesses
	// These bound what clients can put in the log.
	closings, refusals rate.Sometimes

	// ctx ends when the grace period of Close does. noWait has ended: a call to the
	// broker with it gives up where it would wait for another node.
	ctx, noWait context.Context
	cancel      context.CancelFunc
	closing     chan struct{}
	close       func() error
	running     sync.WaitGroup
	// resets counts offset resets, so that a pull cannot park just after one woke the others.
	resets atomic.Uint64
	// syncFailedAt is when the catalog last could not be brought up to date.
	syncFailedAt atomic.Pointer[time.Time]

	requesters sync.Map // a return address to the *conn of its last request

	mu    sync.Mutex
	conns map[*conn]struct{}
}

// Start serves both listeners.
func Start(options Options) (*Server, error) { return start(options, defaultLimits) }

func start(options Options, limits limits) (*Server, error) {
	s := &Server{
		options: options,
		limits:  limits,
		budgets: newBudgets(limits),
		rates:   rates{since: time.Now()},
		closing: make(chan struct{}),
		conns:   map[*conn]struct{}{},

		requiresLogin: options.Broker.RequiresLogin(),
		closings:      rate.Sometimes{First: 20, Interval: time.Second},
		refusals:      rate.Sometimes{First: 20, Interval: time.Second},
	}
	// A client that does not read holds up both its replies and its queued requests.
	s.output = socket.OutputRules{Budgets: []*budget.Pool{s.budgets.replies, s.budgets.control}, Frames: &smallBuffers, Patience: limits.transfer}
	var err error
	if s.site, err = ownSite(options); err == nil {
		s.metrics, err = newMetrics(options.Metrics, s.budgets)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start the RocketMQ front end: %w", err), s.closeListeners())
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	context.AfterFunc(s.ctx, options.Broker.OnSeek(s.announceSeek))
	context.AfterFunc(s.ctx, options.Presence.OnNotice(s.hear))
	context.AfterFunc(s.ctx, options.Broker.OnParcel(s.handOver))
	noWait, giveUp := context.WithCancel(s.ctx)
	giveUp()
	s.noWait = noWait
	s.close = sync.OnceValue(s.shutDown)
	s.running.Go(func() { s.accept(options.NameServer, nameServerPort, 0) })
	for number, listener := range options.Lanes {
		s.running.Go(func() { s.accept(listener, brokerPort, lane(number)) })
	}
	return s, nil
}

// Close stops accepting, answers the sends in flight and waits for the server's
// goroutines. It is safe to repeat.
func (s *Server) Close() error { return s.close() }

func (s *Server) shutDown() error {
	close(s.closing)
	err := s.closeListeners()
	for _, c := range s.connections() {
		c.stopReading()
	}
	force := time.AfterFunc(s.limits.shutdown, func() {
		s.cancel()
		for _, c := range s.connections() {
			c.abort(nil)
		}
	})
	s.running.Wait()
	force.Stop()
	s.cancel()
	return err
}

func (s *Server) closeListeners() error {
	err := s.options.NameServer.Close()
	for _, listener := range s.options.Lanes {
		err = errors.Join(err, listener.Close())
	}
	return err
}

func (s *Server) isClosing() bool {
	select {
	case <-s.closing:
		return true
	default:
		return false
	}
}

func (s *Server) accept(listener net.Listener, port port, l lane) {
	for {
		socket, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err == nil {
			err = s.admit(socket, port, l)
		}
		if err == nil || s.isClosing() {
			continue
		}
		// The cause is a lack of room, which trying again at once would not cure.
		s.options.Logger.Warn("cannot accept a RocketMQ client", "port", port.String(), "error", err)
		select {
		case <-s.closing:
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func (s *Server) admit(socket net.Conn, port port, l lane) error {
	c, err := newConn(s, socket, port, l)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.isClosing():
		err = errShuttingDown
	case len(s.conns) >= s.limits.connections:
		err = fmt.Errorf("%d connections are open, which is the limit", len(s.conns))
	}
	if err != nil {
		return errors.Join(err, socket.Close())
	}
	s.conns[c] = struct{}{}
	if port == brokerPort {
		s.strays.Arrived(c.remote.Addr())
	}
	s.metrics.connections[port].Inc()
	s.running.Go(func() {
		c.serve()
		if port == brokerPort {
			s.strays.Left(c.remote.Addr())
		}
		s.metrics.connections[port].Dec()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.conns, c)
	})
	return nil
}

func (s *Server) connections() []*conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.conns))
}
