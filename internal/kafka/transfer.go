package kafka

import (
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/plaitmq/plaitmq/internal/budget"
	"github.com/plaitmq/plaitmq/internal/socket"
)

var errStalled = errors.New("stalled")

const (
	// progressBytes is what a client must move to count as being at work.
	progressBytes = 64 << 10
	looksPerStall = 4
)

// transfer watches one slow read or write that holds a pool's memory. A fast one, which
// meets its first deadline, never makes one.
type transfer struct {
	conn  *conn
	pool  *budget.Pool
	stall budget.Stall
	since time.Time
	moved int
}

// lagged is called at each missed deadline, with the bytes moved since the last.
func (t *transfer) lagged(moved int) error {
	if t.moved += moved; t.since.IsZero() || t.moved >= progressBytes {
		t.since, t.moved, t.stall.Evict = time.Now(), 0, t.conn.abort
		t.pool.Stalled(&t.stall)
	} else if limit := t.conn.server.limits.transfer; time.Since(t.since) >= limit {
		return fmt.Errorf("%w: the client moved under %d bytes in %v", errStalled, progressBytes, limit)
	}
	return nil
}

func (t *transfer) end() {
	if t != nil {
		t.pool.Resumed(&t.stall)
	}
}

// write sends all of pieces, whose memory is pool's. One goroutine at a time may call it.
func (c *conn) write(pool *budget.Pool, pieces net.Buffers) error {
	var slow *transfer
	defer func() { slow.end() }()
	for {
		_ = c.socket.SetWriteDeadline(time.Now().Add(c.server.limits.stall / looksPerStall)) // the write reports a closed socket
		n, err := socket.WriteBuffers(c.socket, &pieces)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		} else if slow == nil {
			slow = &transfer{conn: c, pool: pool}
		}
		if err := slow.lagged(int(n)); err != nil {
			return err
		}
	}
}
