// Package socket is what the front ends share below their wire formats: accepting clients,
// and reading and writing within a budget. Of plaitmq it imports only budget and secure.
package socket

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// Acceptor gives each client of a listener a goroutine.
type Acceptor struct {
	Protocol string // for the log
	Logger   *slog.Logger
	// Limit is the most connections. Further ones are closed.
	Limit int
	Open  prometheus.Gauge
	// Serve must close the connection.
	Serve func(net.Conn)
}

// Run returns once the listener is closed and every Serve has returned.
func (a Acceptor) Run(ctx context.Context, listener net.Listener) {
	var open atomic.Int64
	var serving sync.WaitGroup
	defer serving.Wait()
	for ctx.Err() == nil {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err == nil && open.Load() >= int64(a.Limit) {
			err = errors.Join(fmt.Errorf("%d connections are open, which is the limit", a.Limit), conn.Close())
		}
		if err != nil {
			// The cause is a lack of room, which trying again at once would not cure.
			a.Logger.Warn("cannot accept a client", "protocol", a.Protocol, "error", err)
			Sleep(ctx, 100*time.Millisecond)
			continue
		}
		open.Add(1)
		a.Open.Inc()
		serving.Go(func() {
			defer open.Add(-1)
			defer a.Open.Dec()
			a.Serve(conn)
		})
	}
}

// Sleep returns after d, or when ctx ends.
func Sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
