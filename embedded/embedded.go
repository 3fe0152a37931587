// Package embedded runs a real plaitmq broker inside a Go test or program. It is the code of
// `plaitmq serve`, with every protocol on a free loopback port.
//
// It may import node, and shows none of its types.
package embedded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	"github.com/plaitmq/plaitmq/internal/config"
	"github.com/plaitmq/plaitmq/internal/disk"
	"github.com/plaitmq/plaitmq/internal/node"
)

// ErrClosed is what Restart returns after Close.
var ErrClosed = errors.New("the embedded broker is closed")

// A child process that is being started holds a copy of every socket for a moment.
const rebindPatience = time.Second

// Broker is one node. Its methods are safe for concurrent use.
type Broker struct {
	settings  config.Settings
	addresses map[string]string // by protocol

	mu       sync.Mutex
	options  node.Options
	running  *node.Node // nil while stopped
	failed   <-chan error
	reserved reservation
	closed   bool
}

// Start returns once every protocol is served. ctx bounds only the start; the broker runs until Close.
func Start(ctx context.Context, options Options) (*Broker, error) {
	settings, err := options.settings()
	if err != nil {
		return nil, err
	}
	b := &Broker{settings: settings, addresses: map[string]string{}}
	var listeners []node.Listener
	b.options = node.Options{
		Logger: cmp.Or(options.Logger, slog.Default()), Version: version(),
		Listening: func(bound []node.Listener) { listeners = bound },
	}
	if options.Dir == "" {
		b.options.Memory = disk.NewMemory(options.memoryBytes())
	} else if b.settings.Data, err = realPath(settings.Data); err != nil {
		return nil, fmt.Errorf("open data directory %s: %w", options.Dir, err)
	}
	if err := b.start(ctx); err != nil {
		return nil, err
	}
	b.options.Rebind = listeners
	for _, listener := range listeners {
		b.addresses[listener.Protocol] = listener.Address
	}
	return b, nil
}

func (b *Broker) start(ctx context.Context) (err error) {
	if b.running, err = node.Start(ctx, b.settings, b.options); err == nil {
		b.failed = b.running.Failed()
	}
	return err
}

// Address is the HOST:PORT of the native API, for the Go SDK, curl and `plaitmq --server`.
func (b *Broker) Address() string { return b.addresses["http"] }

// KafkaAddress is the HOST:PORT to give a Kafka client as its bootstrap server.
func (b *Broker) KafkaAddress() string { return b.addresses["kafka"] }

// AMQPAddress is the HOST:PORT for an AMQP client, which logs in as guest with the password guest
// unless the broker requires a login.
func (b *Broker) AMQPAddress() string { return b.addresses["amqp"] }

// NameServerAddress is the HOST:PORT to give a RocketMQ remoting client.
func (b *Broker) NameServerAddress() string { return b.addresses["rocketmq-nameserver"] }

// GRPCAddress is the HOST:PORT to give a RocketMQ 5 client as its endpoint.
func (b *Broker) GRPCAddress() string { return b.addresses["rocketmq-grpc"] }

// Failed yields the reason if the store stops by itself, as after a failed sync. The broker must
// then be closed or restarted. Each Restart makes a new channel.
func (b *Broker) Failed() <-chan error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.failed
}

// Stop takes the broker away until Restart: connections end, and new ones are refused. It keeps
// the data, even in memory, and the system gives the ports to nobody who asks for a free one.
func (b *Broker) Stop() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.running == nil {
		return nil
	}
	err := b.stop()
	b.reserved = reserve(b.addresses)
	return err
}

func (b *Broker) stop() (err error) {
	b.reserved.release()
	if b.running != nil {
		err = b.running.Close()
	}
	b.running, b.reserved = nil, nil
	return err
}

// Restart stops the broker if it is running, and starts it with the same data on the same ports.
func (b *Broker) Restart(ctx context.Context) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return ErrClosed
	}
	if err := b.stop(); err != nil {
		b.options.Logger.Warn("the broker did not stop cleanly, and recovers as after a crash", "error", err)
	}
	for began := time.Now(); ; time.Sleep(5 * time.Millisecond) {
		if err := b.start(ctx); !errors.Is(err, syscall.EADDRINUSE) || ctx.Err() != nil || time.Since(began) > rebindPatience {
			return err
		}
	}
}

// Close answers what is in flight, syncs, and gives up the ports and the directory or memory.
// It leaves no goroutine running, and is safe to repeat.
func (b *Broker) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed, b.options.Memory = true, nil
	return b.stop()
}

// version is that of this module, not of the program that links it.
func version() string {
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if module.Path == "github.com/plaitmq/plaitmq" {
				return module.Version
			}
		}
	}
	return "devel"
}
