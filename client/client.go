// Package client is plaitmq's Go SDK, on the native API. It links neither the broker nor a
// database driver.
//
// A [Client] finds a cluster's nodes and steers around those that fail. It repeats a send until
// the broker answers, and the broker stores it once. One Client serves a whole program.
package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	defaultSendTimeout = 30 * time.Second
	// maxUnsentBytes bounds the messages that wait for an answer. Past it, sends block.
	maxUnsentBytes = 32 << 20
)

// Options configures a Client. The zero value reaches a broker on this machine.
type Options struct {
	// Nodes are some of the cluster's nodes, as HOST, HOST:PORT or a URL, which may be a proxy's.
	Nodes []string
	// CAFile names a PEM file with the only CAs to trust, such as `plaitmq key ca` prints. It defaults
	// to $PLAITMQ_CA unless TLS is set. With either, nodes without http:// are reached by TLS.
	// So are those beyond loopback, if there is a login to protect.
	CAFile string
	// TLS, unless nil, has other settings for TLS. An empty one trusts what the system does.
	TLS *tls.Config
	// User and Password, or else Token, log in to a broker that requires it.
	User, Password, Token string
	// Name is what the broker's rate limits know the client by. Without one, that is its IP address.
	Name string
	// Logger hears of nodes that fail and return. It defaults to slog.Default().
	Logger *slog.Logger
	// SendTimeout is how long a send is repeated. It defaults to 30 seconds.
	SendTimeout time.Duration
	// Fallback, unless nil, keeps the messages that could not be sent in that time.
	Fallback Fallback
}

// Client is safe for concurrent use.
type Client struct {
	options Options
	logger  *slog.Logger
	nodes   *nodes
	topics  sync.Map // of *topic, by name
	room    *semaphore.Weighted
	giveUps atomic.Int64 // how often a lane has run out of time

	// lifetime ends in Close, which then waits for workers.
	lifetime context.Context
	end      context.CancelFunc
	workers  sync.WaitGroup
	// Whoever adds a message or a worker holds gate for reading.
	gate   sync.RWMutex
	closed bool
}

// New returns a Client without waiting for any node.
func New(options Options) (*Client, error) {
	if options.SendTimeout < 0 {
		return nil, fmt.Errorf("%w: SendTimeout is negative", ErrInvalid)
	}
	options.SendTimeout = cmp.Or(options.SendTimeout, defaultSendTimeout)
	c := &Client{options: options, logger: cmp.Or(options.Logger, slog.Default()), room: semaphore.NewWeighted(maxUnsentBytes)}
	trusted, err := options.trust()
	if err != nil {
		return nil, err
	}
	via := newTransport(options.Name, trusted)
	if via.authorization, err = options.authorization(); err != nil {
		return nil, err
	} else if c.nodes, err = newNodes(options.Nodes, via, c.logger); err != nil {
		return nil, err
	}
	c.lifetime, c.end = context.WithCancel(context.Background())
	c.workers.Go(func() { c.nodes.watch(c.lifetime) })
	return c, nil
}

// Connect is New, but fails unless one of the nodes answers.
func Connect(ctx context.Context, options Options) (*Client, error) {
	c, err := New(options)
	if err != nil {
		return nil, err
	}
	if err := c.nodes.call(ctx, c.nodes.probe); err != nil {
		_ = c.Close() // it has sent nothing
		return nil, err
	}
	return c, nil
}

// Close waits for the outcome of every send, which takes up to about SendTimeout if the broker
// is away. Stop consumers first. It is safe to repeat.
func (c *Client) Close() error {
	c.gate.Lock()
	c.closed = true
	c.gate.Unlock()
	err := c.Flush(context.Background())
	c.end()
	c.workers.Wait()
	c.nodes.transport.CloseIdleConnections()
	for _, n := range *c.nodes.list.Load() {
		n.pipes.closeIdle(0)
	}
	return err
}

// spawn does nothing once the client is closed.
func (c *Client) spawn(work func()) {
	c.gate.RLock()
	defer c.gate.RUnlock()
	if !c.closed {
		c.workers.Go(work)
	}
}
