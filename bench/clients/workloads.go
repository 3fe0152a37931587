package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/pprof"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/plaitmq/plaitmq/bench/peers"
	"github.com/plaitmq/plaitmq/bench/process"
)

const (
	topic, group = "bench", "bench"
	// maxRunBytes keeps a backlog in the page cache.
	maxRunBytes = 1 << 30
)

// sender is one client's producer. done must not block.
type sender struct {
	wait  func(ctx context.Context, body []byte) error
	async func(ctx context.Context, body []byte, done func(error))
	close func()
}

// library is one way to send to the broker and to consume what was sent.
type library struct {
	name string
	// open is told whether its sends will each be waited for.
	open func(ctx context.Context, server *peers.Server, waiting bool) (sender, error)
	// consume calls got with each body, from any goroutine, until ctx ends.
	consume func(ctx context.Context, server *peers.Server, got func(body []byte)) error
}

type workload struct {
	name, title string
	bodyBytes   int
	waiting     int  // senders that wait; 0 for one that does not
	consuming   bool // the backlog's drain is what is timed
	clients     []library
}

var (
	asyncClients    = []library{sdk, franz, amqp}
	waitingClients  = []library{sdk, franz, amqp, rocketmq}
	consumerClients = []library{sdk, franzShare, amqp, franz}

	workloads = []workload{
		{"async-100", "Sending without waiting, 100 B", 100, 0, false, asyncClients},
		{"async-1k", "Sending without waiting, 1 KiB", 1024, 0, false, asyncClients},
		{"wait-64", "64 waiting senders, 1 KiB", 1024, 64, false, waitingClients},
		{"wait-1", "One waiting sender, 1 KiB", 1024, 1, false, waitingClients},
		{"consume-100", "Consuming, 100 B", 100, 0, true, consumerClients},
		{"consume-1k", "Consuming, 1 KiB", 1024, 0, true, consumerClients},
	}
)

// run returns messages a second. It fails unless all that was sent comes back unchanged.
func (w workload) run(ctx context.Context, server *peers.Server, client library) (rate float64, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute+*duration)
	defer cancel()
	s, err := client.open(ctx, server, w.waiting > 0)
	if err != nil {
		return 0, err
	}
	defer s.close()
	all := newBodies(w.bodyBytes)
	if err := s.wait(ctx, all.next()); err != nil { // which creates the topic, and connects
		return 0, err
	}
	send := func() (float64, error) { return w.send(ctx, s, all) }
	if !w.consuming {
		if rate, err = w.observe(server, client, all, send); err == nil {
			reader := client.consume
			if client.name != amqp.name { // the fastest will do
				reader = franz.consume
			}
			_, err = all.readBack(ctx, server, reader)
		}
		return rate, err
	} else if _, err := send(); err != nil {
		return 0, err
	}
	return w.observe(server, client, all, func() (float64, error) { return all.readBack(ctx, server, client.consume) })
}

// observe prints a run's costs, and profiles it if asked to.
func (w workload) observe(server *peers.Server, client library, all *bodies, work func() (float64, error)) (float64, error) {
	if *profiles != "" && client.name == sdk.name {
		file, err := os.Create(filepath.Join(*profiles, w.name+".pprof"))
		if err != nil {
			return 0, err
		} else if err := pprof.StartCPUProfile(file); err != nil {
			return 0, errors.Join(err, file.Close())
		}
		defer func() {
			pprof.StopCPUProfile()
			_ = file.Close()
		}()
	}
	cpu := func() (broker, own time.Duration) {
		theirs, _ := server.Usage() // it is only printed
		ours, _ := process.UsageOf(os.Getpid())
		return theirs.CPU, ours.CPU
	}
	brokerBefore, ownBefore := cpu()
	rate, err := work()
	broker, own := cpu()
	each := func(d time.Duration) float64 { return d.Seconds() * 1e6 / float64(all.count.Load()) }
	fmt.Fprintf(os.Stderr, "%-12s %-36s %9.0f msg/s, %6.2f µs broker, %6.2f µs client\n", w.name, client.name, rate, each(broker-brokerBefore), each(own-ownBefore))
	return rate, err
}

func (w workload) send(ctx context.Context, s sender, all *bodies) (float64, error) {
	began := time.Now()
	var over atomic.Bool
	defer time.AfterFunc(*duration, func() { over.Store(true) }).Stop()
	more := func() bool { return !over.Load() && all.count.Load()*int64(w.bodyBytes) < maxRunBytes }
	var senders errgroup.Group
	for range w.waiting {
		senders.Go(func() (err error) {
			for more() && err == nil {
				err = s.wait(ctx, all.next())
			}
			return err
		})
	}
	if w.waiting == 0 {
		senders.Go(func() error { return sendWithoutWaiting(ctx, s, all, more) })
	}
	err := senders.Wait()
	return float64(all.count.Load()-1) / time.Since(began).Seconds(), err
}

func sendWithoutWaiting(ctx context.Context, s sender, all *bodies, more func() bool) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	errFinished := errors.New("finished")
	var unanswered atomic.Int64
	done := func(err error) {
		if err != nil {
			end(err)
		} else if unanswered.Add(-1) < 0 {
			end(errFinished)
		}
	}
	for more() {
		unanswered.Add(1)
		s.async(ctx, all.next(), done)
	}
	done(nil)
	if <-ctx.Done(); !errors.Is(context.Cause(ctx), errFinished) {
		return context.Cause(ctx)
	}
	return nil
}
