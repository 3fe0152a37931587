package amqp

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/plaitmq/plaitmq/internal/amqp/wire"
	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/budget"
	"github.com/plaitmq/plaitmq/internal/exchange"
	"github.com/plaitmq/plaitmq/internal/socket"
)

// errGoodbye ends a connection that its client has asked to close.
var errGoodbye = errors.New("closed by the client")

// conn is one client's connection.
type conn struct {
	server *Server
	socket *socket.Conn
	remote string
	out    socket.Output
	turns  chan struct{} // has an item for each consumer that is reading messages
	// ctx ends when the socket is closed.
	ctx    context.Context
	cancel context.CancelFunc

	// These are settled by the handshake.
	who                        auth.Principal
	name                       string // that rate limits know it by
	hearsCancels, hearsBlocked bool
	frameBytes, channelLimit   int
	vhostName                  string
	vhost                      *exchange.Conn
	session                    *broker.Session
	stopWatching               func() // for the end of the login
	leaveLobby                 func() // nil if no login is required

	// Only the reading goroutine touches these.
	in        socket.Input
	ahead     []byte      // what follows the frame that is being handled
	expected  wire.Method // the handshake's next step, or 0 after it
	deadline  time.Time   // of the handshake
	moved     int         // bytes read since the stall began
	replied   int         // bytes that the client has asked for, and may not have read
	publisher *exchange.Publisher
	round     *round           // the publishes that have not been flushed
	message   exchange.Message // scratch, as is loans
	loans     []broker.Loan
	unflushed []*channel // have settled something since the last awaitSettled
	returned  bool       // not all of that was acks
	blockage  blockage
	// What it has of those budgets.
	contentBytes, transactionBytes int

	stall            budget.Stall
	stalled, waiting atomic.Bool // it holds memory; it waits for the client
	interruption     atomic.Pointer[exception]
	aborted          atomic.Bool

	// mu puts the frames of all channels in one order. It is never held across a call to the
	// broker, which calls back, nor while waiting for the client.
	mu        sync.Mutex
	channels  map[uint16]*channel // changed only by the reading goroutine
	consumers int
	staged    *socket.Frames // nil unless there are frames to push
	rounds    []*round       // flushed and not yet confirmed, oldest first
	confirmed sync.Cond
	pulse     pulse
}

func (s *Server) serve(client net.Conn) {
	defer client.Close()
	tcp, err := socket.NewConn(client)
	if err != nil {
		return
	}
	c := &conn{
		server: s, socket: tcp, remote: client.RemoteAddr().String(),
		frameBytes: firstFrameBytes, deadline: time.Now().Add(s.limits.handshake), channels: map[uint16]*channel{},
		turns: make(chan struct{}, maxTurns),
	}
	c.ctx, c.cancel = context.WithCancel(s.forced)
	c.confirmed.L, c.stall.Evict = &c.mu, c.evict
	c.in.Init(tcp, s.budgets.logins, loginBufferBytes)
	c.out.Init(&s.output, tcp, c.abort)
	if s.options.Broker.RequiresLogin() {
		c.leaveLobby = s.lobby.Enter(s.limits.strangers, func() { c.abort(errCrowdedOut) })
		defer c.leaveLobby()
	}
	defer context.AfterFunc(s.forced, func() { c.abort(nil) })()
	defer context.AfterFunc(s.ctx, func() { c.interrupt(errShutdown) })()
	c.finish(c.readFrames())
	c.abort(nil)
	c.out.WaitStopped()
	c.noteStall(false)
	c.in.Release()
}

// finish releases what the client had, and only then tells it, so that it finds its messages
// requeued and its exclusive queues gone when it comes back.
func (c *conn) finish(cause error) {
	e, isException := errors.AsType[*exception](cause)
	if !isException && !errors.Is(cause, errGoodbye) {
		c.out.Close()
	}
	_, _ = c.flushPublishes(), c.awaitRounds(0) // an error would only say that the connection must end
	c.abandonHeld()
	ctx, cancel := context.WithTimeout(c.server.forced, c.server.limits.request)
	defer cancel()
	var closing errgroup.Group
	closing.SetLimit(64)
	for _, ch := range c.channels {
		ch.dropMessages()
		closing.Go(func() error { return ch.stop(ctx) })
	}
	err := closing.Wait()
	for _, ch := range c.channels {
		c.forget(ch)
	}
	if c.vhost != nil {
		c.stopWatching()
		c.vhost.Close(ctx)
	}
	c.stopPulse()
	switch {
	case isException:
	case !errors.Is(cause, errGoodbye):
		return
	case err != nil:
		e = exceptionOf(err, wire.ConnectionClose)
	default:
		c.reply(0, wire.ConnectionCloseOK)
	}
	if e != nil {
		c.sendClose(0, wire.ConnectionClose, e)
	}
	c.linger()
}

// linger reads until the client agrees to close. Closing a socket with unread bytes would
// reset it, and could discard the last frames.
func (c *conn) linger() {
	ctx, cancel := context.WithTimeout(c.ctx, c.server.limits.request)
	defer cancel()
	c.out.WaitBelowUntil(ctx, 1)
	defer time.AfterFunc(c.server.limits.farewell, func() { c.abort(nil) }).Stop()
	for {
		for c.ahead = c.in.Data; ; {
			f, found, err := c.nextFrame()
			switch {
			case err != nil:
				c.ahead = nil
			case f.Channel == 0 && f.Method() == wire.ConnectionCloseOK:
				return
			case f.Channel == 0 && f.Method() == wire.ConnectionClose:
				c.reply(0, wire.ConnectionCloseOK)
			}
			if !found {
				break
			}
		}
		c.keepAhead()
		if len(c.in.Data) == cap(c.in.Data) {
			c.in.Release()
		}
		_ = c.socket.SetReadDeadline(time.Time{}) // the read reports a closed socket
		if err := c.in.Fill(); err != nil && !isWaking(err) {
			return
		}
	}
}

// interrupt has the reading goroutine close the connection. Any goroutine may call it.
func (c *conn) interrupt(e *exception) {
	c.interruption.CompareAndSwap(nil, e)
	c.wake()
}

// abort closes the socket and drops what is unwritten. A cause is logged.
func (c *conn) abort(cause error) {
	if c.aborted.Swap(true) {
		return
	}
	if cause != nil {
		c.server.metrics.dropped.Inc()
		c.complain("closed an AMQP connection", "reason", cause)
	}
	c.out.Close()
	c.cancel()
	_ = c.socket.Close() // the descriptor is released whatever it reports
}

// request is for one method's calls to the broker.
func (c *conn) request() (context.Context, context.CancelFunc) {
	return context.WithTimeout(c.ctx, c.server.limits.request)
}

// stage returns where to append frames. The caller holds mu, and must push soon.
func (c *conn) stage() *socket.Frames {
	if c.staged == nil {
		c.staged = framePool.Get()
	}
	return c.staged
}

// push writes what is staged, without blocking. The caller holds mu.
func (c *conn) push() { c.pushWith((*socket.Output).Write) }

func (c *conn) pushWith(write func(*socket.Output, []byte)) {
	if c.staged != nil {
		write(&c.out, c.staged.Bytes)
		framePool.Put(c.staged)
		c.staged = nil
	}
}

// send writes a method, and returns its size. The caller holds mu.
func (c *conn) send(channel uint16, method wire.Method, fields ...any) int {
	frames := c.stage()
	before := len(frames.Bytes)
	frames.Bytes = wire.AppendMethod(frames.Bytes, channel, method, fields...)
	defer c.push()
	return len(frames.Bytes) - before
}

// reply is send for the reading goroutine.
func (c *conn) reply(channel uint16, method wire.Method, fields ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.replied += c.send(channel, method, fields...)
}
