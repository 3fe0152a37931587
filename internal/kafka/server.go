// Package kafka serves Kafka's protocol. It owns connections and wire formats and has no
// storage rules. It may import broker and what lies below it, and no other front end.
//
// One goroutine reads each connection. It submits a Produce without waiting, and a second
// goroutine writes those replies in order. Any other request waits for them, and is then
// answered before the next is read, as on Kafka.
package kafka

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

	"github.com/plaitmq/plaitmq/internal/advertise"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/presence"
	"github.com/plaitmq/plaitmq/internal/socket"
)

// Options is what a server needs. Only Advertise may be left empty.
type Options struct {
	Broker   *broker.Broker
	Presence *presence.Registry
	Logger   *slog.Logger
	Metrics  prometheus.Registerer
	// Listener is a TCP listener, which the server closes. The node must publish its
	// address as Endpoint, and Advertise as AdvertiseEndpoint.
	Listener  net.Listener
	Advertise advertise.List
	// DefaultPartitions is how many a topic gets when its creator does not say.
	DefaultPartitions int
}

// Server serves Kafka clients until it is closed.
type Server struct {
	options Options
	broker  *broker.Broker
	limits  limits
	lobby   socket.Lobby
	budgets budgets
	metrics *metrics
	shares  shareSessions

	strays advertise.Strays
	// These keep a misbehaving client from flooding the log.
	complaints, denials rate.Sometimes

	// ctx ends when Close begins, and forced when its grace period is over.
	ctx, forced context.Context
	close       func() error
	running     sync.WaitGroup
}

// Start serves the listener.
func Start(options Options) (*Server, error) { return start(options, defaultLimits) }

func start(options Options, limits limits) (*Server, error) {
	s := &Server{
		options: options, broker: options.Broker, limits: limits, budgets: newBudgets(limits),
		shares:     shareSessions{byKey: map[sessionKey]*shareSession{}},
		complaints: rate.Sometimes{First: 20, Interval: time.Second},
		denials:    rate.Sometimes{First: 20, Interval: time.Second},
	}
	var err error
	if s.metrics, err = newMetrics(options.Metrics, s.budgets); err != nil {
		return nil, errors.Join(fmt.Errorf("start the Kafka front end: %w", err), options.Listener.Close())
	}
	var stop, force context.CancelFunc
	s.ctx, stop = context.WithCancel(context.Background())
	s.forced, force = context.WithCancel(context.Background())
	s.close = sync.OnceValue(func() error {
		stop()
		defer force()
		defer time.AfterFunc(limits.shutdown, force).Stop()
		defer s.running.Wait()
		return options.Listener.Close()
	})
	acceptor := socket.Acceptor{
		Protocol: "Kafka", Logger: options.Logger, Limit: limits.connections, Open: s.metrics.connections,
		Serve: func(client net.Conn) { newConn(s, client).serve() },
	}
	s.running.Go(func() { acceptor.Run(s.ctx, options.Listener) })
	return s, nil
}

// Close stops accepting, answers the requests in flight and waits for the server's
// goroutines. It is safe to repeat.
func (s *Server) Close() error { return s.close() }
