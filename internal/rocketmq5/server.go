// Package rocketmq5 serves the gRPC protocol of RocketMQ 5's SDKs. It owns connections and wire
// formats and has no storage rules. It may import broker and what lies below it, and no other front end.
//
// Each call has a goroutine, on which it may block. One more looks after the clients: it
// renews the leases of those that live, and lets the others go.
package rocketmq5

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"

	"github.com/plaitmq/plaitmq/internal/advertise"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/presence"
	pb "github.com/plaitmq/plaitmq/internal/rocketmq5/messagingpb"
	"github.com/plaitmq/plaitmq/internal/socket"
)

// Endpoint is the name of the listener.
const Endpoint = "rocketmq-grpc"

// Options is what a server needs. Only Advertise may be left empty.
type Options struct {
	Broker   *broker.Broker
	Presence *presence.Registry
	Logger   *slog.Logger
	Metrics  prometheus.Registerer
	// Listener has seen to TLS. The server closes it.
	Listener net.Listener
	// Advertise has the hosts for a client that does not say what it dialled.
	Advertise advertise.List
}

// Server serves RocketMQ 5 clients until it is closed.
type Server struct {
	options Options
	limits  limits
	budgets budgets
	metrics *metrics
	grpc    *grpc.Server
	clients clientTable
	conns   connSet
	lobby   socket.Lobby
	calls   atomic.Int64

	complaints rate.Sometimes

	// closing ends the calls that only wait. ctx ends when the grace period of Close does.
	closing, ctx context.Context
	close        func()
	running      sync.WaitGroup
}

// A method that takes one request has serve, which borrows it.
type method struct {
	path   string
	serve  func(c *call, request []byte) error
	stream func(c *call) error
}

var methods = []method{
	{path: pb.QueryRoute, serve: unary((*call).queryRoute)},
	{path: pb.QueryAssignment, serve: unary((*call).queryAssignment)},
	{path: pb.Telemetry, stream: (*call).telemetry},
	{path: pb.Heartbeat, serve: unary((*call).heartbeat)},
	{path: pb.NotifyClientTermination, serve: unary((*call).terminate)},
	{path: pb.SendMessage, serve: (*call).send},
	{path: pb.EndTransaction, serve: unary((*call).endTransaction)},
	{path: pb.RecallMessage, serve: unary((*call).recall)},
	{path: pb.ReceiveMessage, serve: unary((*call).receive)},
	{path: pb.AckMessage, serve: unary((*call).ack)},
	{path: pb.ChangeInvisibleDuration, serve: unary((*call).changeInvisible)},
	{path: pb.ForwardMessageToDeadLetterQueue, serve: unary((*call).deadLetter)},
}

// Start serves the listener.
func Start(options Options) (*Server, error) { return start(options, defaultLimits) }

func start(options Options, limits limits) (*Server, error) {
	s := &Server{options: options, limits: limits, budgets: newBudgets(limits), complaints: rate.Sometimes{First: 10, Interval: time.Second}}
	s.clients.byID, s.conns.open = map[clientKey]*client{}, map[*conn]struct{}{}
	var err error
	if s.metrics, err = newMetrics(s); err != nil {
		return nil, errors.Join(fmt.Errorf("start the RocketMQ gRPC front end: %w", err), options.Listener.Close())
	}
	s.grpc = grpc.NewServer(
		grpc.Creds(admitter{insecure.NewCredentials(), s}), grpc.ConnectionTimeout(limits.transfer), grpc.ForceServerCodecV2(rawCodec{}),
		grpc.NumStreamWorkers(callWorkers), grpc.MaxConcurrentStreams(maxCallsPerConn), grpc.MaxHeaderListSize(maxMetadataBytes),
		grpc.StaticStreamWindowSize(streamWindow), grpc.StaticConnWindowSize(connectionWindow), grpc.WaitForHandlers(true),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: limits.ping, Timeout: limits.ping}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
	)
	// Every method is declared as a stream, so that its request is not read before there is room for it.
	service := grpc.ServiceDesc{ServiceName: pb.Service}
	for _, m := range methods {
		service.Streams = append(service.Streams, grpc.StreamDesc{
			StreamName: path.Base(m.path), Handler: s.handler(m), ServerStreams: true, ClientStreams: true,
		})
	}
	s.grpc.RegisterService(&service, nil)

	var beginClosing, cancel context.CancelFunc
	s.ctx, cancel = context.WithCancel(context.Background())
	s.closing, beginClosing = context.WithCancel(s.ctx)
	context.AfterFunc(s.closing, options.Broker.OnParcel(s.sendChecks))
	s.close = sync.OnceFunc(func() {
		beginClosing()
		s.shutDown(cancel)
	})
	s.running.Go(s.tendClients)
	s.running.Go(func() {
		if err := s.grpc.Serve(options.Listener); err != nil && s.closing.Err() == nil {
			options.Logger.Error("RocketMQ gRPC clients are no longer accepted", "error", err)
		}
	})
	return s, nil
}

// Close stops accepting, answers the calls in flight and waits for the server's goroutines. It
// leaves leases as they are, for their holders to settle through another node. It is safe to repeat.
func (s *Server) Close() error {
	s.close()
	return nil
}

func (s *Server) shutDown(cancel context.CancelFunc) {
	force := time.AfterFunc(s.limits.shutdown, func() {
		cancel()
		s.conns.closeAll()
	})
	s.grpc.GracefulStop()
	force.Stop()
	cancel()
	s.running.Wait()
	for _, c := range s.clients.all() {
		c.leave()
	}
}
