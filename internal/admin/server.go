// Package admin owns the HTTP port: the native API, health checks and metrics.
// It translates between package api and package broker, holds no storage rules,
// and imports no other front end.
package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"sync"
	"time"

	"connectrpc.com/connect"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/plaitmq/plaitmq/api/plaitmq/v1/plaitmqv1connect"
	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/budget"
	"github.com/plaitmq/plaitmq/internal/console"
	"github.com/plaitmq/plaitmq/internal/diagnose"
	"github.com/plaitmq/plaitmq/internal/exchange"
	"github.com/plaitmq/plaitmq/internal/pipe"
	"github.com/plaitmq/plaitmq/internal/presence"
)

// Options is what a Server needs.
type Options struct {
	Broker    *broker.Broker
	Presence  *presence.Registry
	Routing   *exchange.Service
	Diagnosis *diagnose.Service
	Logger    *slog.Logger
	Metrics   prometheus.Gatherer
	Listener  net.Listener // the server closes it
	Hosts     []string     // names besides loopback that a Host header may carry
	Profiling bool
	Version   string
}

// Server serves the HTTP port until it is closed.
type Server struct {
	http    *http.Server
	closing chan struct{}
	served  chan error
	checks  *checkDesk
	members *members
	// Each request holds running for reading, so that Close can wait for them all.
	running sync.RWMutex
	close   func() error
}

// Start serves on options.Listener.
func Start(options Options) (*Server, error) { return start(options, defaultLimits) }

func start(options Options, limits limits) (*Server, error) {
	if options.Broker == nil || options.Presence == nil || options.Routing == nil || options.Diagnosis == nil || options.Metrics == nil || options.Listener == nil {
		return nil, errors.New("admin: Broker, Presence, Routing, Diagnosis, Metrics and Listener are all required")
	}
	options.Logger = cmp.Or(options.Logger, slog.Default())
	s := &Server{closing: make(chan struct{}), served: make(chan error, 1), checks: openCheckDesk(options.Broker)}
	s.close = sync.OnceValue(s.shutDown)
	s.members = newMembers(options.Presence, limits.absence)

	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetUnencryptedHTTP2(true)
	s.http = &http.Server{
		Handler:           s.track(newHostGuard(options.Listener.Addr(), options.Hosts).wrap(s.routes(options, limits))),
		Protocols:         &protocols,
		ReadHeaderTimeout: limits.request,
		ReadTimeout:       limits.request,
		WriteTimeout:      limits.answer,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		HTTP2:             &http.HTTP2Config{WriteByteTimeout: limits.request, MaxReadFrameSize: 64 << 10},
		ErrorLog:          slog.NewLogLogger(options.Logger.Handler(), slog.LevelWarn),
	}
	s.http.Handler, s.http.ConnContext = countStrangers(showTLS(s.http.Handler)), noteConn
	listener := limitListener(options.Listener, maxConnections)
	if options.Broker.RequiresLogin() {
		listener = &strangers{Listener: listener, places: limits.strangers}
	}
	go func() {
		err := s.http.Serve(listener)
		if errors.Is(err, http.ErrServerClosed) {
			err = nil
		} else {
			options.Logger.Error("the HTTP port stopped accepting connections", "error", err)
		}
		s.served <- err
	}()
	return s, nil
}

func (s *Server) routes(options Options, limits limits) http.Handler {
	api := &service{
		broker:   options.Broker,
		presence: options.Presence,
		members:  s.members,
		routing:  options.Routing,
		logger:   options.Logger,
		version:  options.Version,
		started:  time.Now(),
		closing:  s.closing,
		checks:   s.checks,

		diagnosis: options.Diagnosis,
	}
	settings := connect.WithHandlerOptions(
		connect.WithReadMaxBytes(maxRequestBytes(options.Broker)),
		connect.WithCodec(binaryCodec{}),
		connect.WithCodec(jsonCodec{"json"}),
		connect.WithCodec(jsonCodec{"json; charset=utf-8"}),
		// The memory budget counts bytes on the wire, which must not inflate.
		connect.WithCompression("gzip", nil, nil),
		connect.WithInterceptors(supervisor{options.Logger, limits}),
	)
	mux := http.NewServeMux()
	memory := budget.New(limits.memoryBytes, limits.stall)
	mount := func(path string, handler http.Handler) { mux.Handle(path, admit(options.Broker, memory, handler)) }
	mount(plaitmqv1connect.NewTopicServiceHandler(api, settings))
	mount(plaitmqv1connect.NewGroupServiceHandler(api, settings))
	mount(plaitmqv1connect.NewMessageServiceHandler(api, settings))
	mount(plaitmqv1connect.NewLeaseServiceHandler(api, settings))
	mount("GET "+pipe.Path, sendPipe{api, supervisor{options.Logger, limits}})
	mount(plaitmqv1connect.NewTimerServiceHandler(api, settings))
	mount(plaitmqv1connect.NewTraceServiceHandler(api, settings))
	mount(plaitmqv1connect.NewTransactionServiceHandler(api, settings))
	mount(plaitmqv1connect.NewDeadLetterServiceHandler(api, settings))
	mount(plaitmqv1connect.NewLimitServiceHandler(api, settings))
	mount(plaitmqv1connect.NewAmqpServiceHandler(api, settings))
	mount(plaitmqv1connect.NewNodeServiceHandler(api, settings))
	mount(plaitmqv1connect.NewDiskServiceHandler(api, settings))
	mount(plaitmqv1connect.NewDiagnosisServiceHandler(api, settings))
	mount(plaitmqv1connect.NewClusterServiceHandler(api, settings))
	mount(plaitmqv1connect.NewBackupServiceHandler(api, settings))
	mount(plaitmqv1connect.NewUserServiceHandler(api, settings))
	d := newDoor(options.Broker)
	d.mount(mux)

	console.Mount(mux)
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := options.Broker.Ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ready\n")
	})
	mux.Handle("GET /metrics", d.guard(auth.Read, promhttp.HandlerFor(options.Metrics, promhttp.HandlerOpts{
		MaxRequestsInFlight: maxScrapes,
		ErrorHandling:       promhttp.ContinueOnError,
		ErrorLog:            slog.NewLogLogger(options.Logger.Handler(), slog.LevelWarn),
	})))
	if options.Profiling {
		mux.Handle("/debug/pprof/", d.guard(auth.Administer, http.HandlerFunc(pprof.Index)))
		mux.Handle("/debug/pprof/profile", d.guard(auth.Administer, http.HandlerFunc(pprof.Profile)))
		mux.Handle("/debug/pprof/symbol", d.guard(auth.Administer, http.HandlerFunc(pprof.Symbol)))
		mux.Handle("/debug/pprof/trace", d.guard(auth.Administer, http.HandlerFunc(pprof.Trace)))
	}
	return mux
}

func (s *Server) track(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !s.running.TryRLock() {
			http.Error(w, "the broker is shutting down", http.StatusServiceUnavailable)
			return
		}
		defer s.running.RUnlock()
		next.ServeHTTP(w, r)
	})
}

// Close ends long polls and streams, gives other calls a moment to finish, and returns once
// no request is running. It is safe to repeat.
func (s *Server) Close() error { return s.close() }

func (s *Server) shutDown() error {
	s.checks.close()
	close(s.closing)
	s.members.endWaits()
	ctx, cancel := context.WithTimeout(context.Background(), shutdownGrace)
	defer cancel()
	err := s.http.Shutdown(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		err = s.http.Close()
	}
	s.running.Lock() // never released: a late request must not reach the broker
	s.members.close()
	if err = errors.Join(err, <-s.served); err != nil {
		return fmt.Errorf("HTTP port: %w", err)
	}
	return nil
}
