// Package amqp serves AMQP 0-9-1 as RabbitMQ speaks it. It owns connections, channels and reply
// codes. It may import exchange, broker and what lies below them, and no other front end.
//
// One goroutine reads each connection and runs its methods in order. It submits publishes
// without waiting. Confirms and deliveries are written by the broker's goroutines.
package amqp

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/budget"
	"github.com/plaitmq/plaitmq/internal/exchange"
	"github.com/plaitmq/plaitmq/internal/socket"
)

// Options is what a server needs.
type Options struct {
	Broker    *broker.Broker
	Exchanges *exchange.Service
	Logger    *slog.Logger
	Metrics   prometheus.Registerer
	// Listener is a TCP listener, which the server closes.
	Listener net.Listener
	// AckTimeout is how long a delivery may stay unacknowledged. 0 is for ever.
	AckTimeout time.Duration
	// AnyLogin takes a client's word for who it is, on a broker that requires no login.
	AnyLogin bool
	Version  string
}

// Server serves AMQP clients until it is closed.
type Server struct {
	options    Options
	limits     limits
	lobby      socket.Lobby
	budgets    budgets
	output     socket.OutputRules
	metrics    *metrics
	complaints rate.Sometimes // keeps a misbehaving client from flooding the log

	// ctx ends when Close begins, and forced when its grace period is over.
	ctx, forced context.Context
	close       func() error
}

// Start serves the listener.
func Start(options Options) (*Server, error) { return start(options, defaultLimits) }

func start(options Options, limits limits) (*Server, error) {
	s := &Server{options: options, limits: limits, budgets: newBudgets(limits), complaints: rate.Sometimes{First: 20, Interval: time.Second}}
	s.output = socket.OutputRules{Budgets: []*budget.Pool{s.budgets.writes}, Frames: &framePool, Patience: limits.transfer}
	var err error
	if s.metrics, err = newMetrics(options.Metrics, s.budgets); err != nil {
		return nil, errors.Join(fmt.Errorf("start the AMQP front end: %w", err), options.Listener.Close())
	}
	var stop, force context.CancelFunc
	var running sync.WaitGroup
	s.ctx, stop = context.WithCancel(context.Background())
	s.forced, force = context.WithCancel(context.Background())
	s.close = sync.OnceValue(func() error {
		stop()
		defer force()
		defer time.AfterFunc(limits.shutdown, force).Stop()
		defer running.Wait()
		return options.Listener.Close()
	})
	acceptor := socket.Acceptor{Protocol: "AMQP", Logger: options.Logger, Limit: limits.connections, Open: s.metrics.connections, Serve: s.serve}
	running.Go(func() { acceptor.Run(s.ctx, options.Listener) })
	return s, nil
}

// Close stops accepting, confirms the publishes in flight, tells each client, and waits for
// the server's goroutines. It is safe to repeat.
func (s *Server) Close() error { return s.close() }
