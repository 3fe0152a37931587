package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/budget"
	format "github.com/plaitmq/plaitmq/internal/format/rocketmq"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting"
	"github.com/plaitmq/plaitmq/internal/socket"
)

// conn is one client connection.
type conn struct {
	server    *Server
	lane      lane
	port      port
	socket    *socket.Conn
	session   *broker.Session // replaced at the login, before any other goroutine has a use for it
	login     login
	local     netip.Addr
	remote    netip.AddrPort
	storeHost format.Host

	// Only the reading goroutine touches these.
	in             socket.Input
	frame          remoting.Frame
	round          *sendRound // the sends read but not yet handed to the broker
	acks           *ackRound  // likewise, the changes to leases
	hasSent        bool
	sender, reader broker.Client                 // of the last send, and the last pull
	uncounted      struct{ bytes, messages int } // of sender
	announced      announcedProducers
	requester      string // the address under which replies reach this connection
	// gathered is replies to pulls that wait for the others of the same read.
	gathered *socket.Frames

	// Only the heartbeats queue touches these.
	producers  map[string]struct{}
	stateBytes int // taken for what the last heartbeat said

	out                     socket.Output
	control, commits, pulls serial
	heartbeats              serial // apart, as the others can wait through an election
	unordered               serial
	work                    sync.WaitGroup // the queues' goroutines, and send rounds
	roundsInFlight          atomic.Int32
	changesInFlight         atomic.Int64 // of leases
	lastOpaque              atomic.Int32 // of the server's own requests
	questions               questions
	aborted                 atomic.Bool
	warnedAt                atomic.Int64 // in Unix seconds

	// mu is never held across a call to the broker or to presence, which call back.
	mu           sync.Mutex
	finishing    bool
	client       remoting.Header // of the last heartbeat
	groups       map[string]*membership
	parked       map[*waitingPull]struct{}
	pops         map[*pop]struct{}
	waitingPulls int // and pops
	waitingBytes int
	seeks        map[seekKey]*seekNotice
	starts       map[message.QueueID]startHint
	probe, nudge *time.Timer
}

func newConn(s *Server, client net.Conn, port port, l lane) (*conn, error) {
	tcp, err := socket.NewConn(client)
	if err != nil {
		return nil, err
	}
	local, remote := tcp.LocalAddr().(*net.TCPAddr), tcp.RemoteAddr().(*net.TCPAddr)
	// Older Java clients, 4.x among them, fail their pending calls at a reset, but after an
	// orderly close wait out each timeout: 30 s for a pull. This makes even kill -9 reset.
	_ = tcp.SetLinger(0) // fails only if the client has gone, which the first read shows
	c := &conn{
		server:  s,
		lane:    l,
		port:    port,
		socket:  tcp,
		session: s.options.Broker.Session(auth.Principal{Remote: remote.String()}),
		local:   local.AddrPort().Addr().Unmap(),
		remote:  netip.AddrPortFrom(remote.AddrPort().Addr().Unmap(), remote.AddrPort().Port()),
	}
	c.storeHost = s.site.storeHost(l, c.remote.Addr(), c.local)
	c.in.Init(tcp, s.budgets.reads, readBufferBytes)
	c.out.Init(&s.output, tcp, c.abort)
	c.control.workers, c.commits.workers, c.pulls.workers, c.heartbeats.workers = &c.work, &c.work, &c.work, &c.work
	c.unordered.workers, c.unordered.slots = &c.work, make(chan struct{}, maxSideBySide)
	return c, nil
}

// serve reads requests until it cannot, lets those already read finish, and closes.
func (c *conn) serve() {
	if c.server.requiresLogin {
		c.awaitLogin()
		defer func() { c.login.release() }()
	}
	err := c.readRequests()
	c.flushRounds()
	c.in.Release()
	c.questions.end()
	c.server.requesters.CompareAndDelete(c.requester, c)
	switch {
	case c.server.isClosing(), errors.Is(err, io.EOF):
	case c.login.ended.Load():
		c.logClosing(c.session.LoggedIn())
	case errors.Is(err, remoting.ErrMalformed), errors.Is(err, errBusy), errors.Is(err, errNoLogin):
		c.logClosing(err)
	case errors.Is(err, os.ErrDeadlineExceeded) && !c.login.deadline.IsZero():
		c.abort(errNoLogin)
	case errors.Is(err, os.ErrDeadlineExceeded):
		c.abort(errors.New("the client fell silent"))
	default:
		c.abort(nil)
	}

	c.mu.Lock()
	c.finishing = true
	c.mu.Unlock()
	c.wakePulls(func(*pull) bool { return true })
	c.endPops(func(string) bool { return true })
	c.work.Wait()
	// Only now, so that whoever inherits a queue sees this member's last commit.
	c.leaveAll()

	c.out.WaitBelow(1)
	c.linger()
	c.abort(nil)
	c.out.WaitStopped()
}

// linger lets the client read its last replies, which a reset can discard. Closing a
// socket with unread requests resets it too. A Java client that has no acknowledgement
// to lose still gets a reset from a server that stops, as a pull may be on its way.
func (c *conn) linger() {
	stopping := c.server.isClosing()
	if !stopping || c.hasSent || c.frame.Language != remoting.Java {
		if errors.Join(c.socket.SetLinger(-1), c.socket.CloseWrite()) != nil {
			return
		}
	}
	if stopping && c.socket.SetReadDeadline(time.Now().Add(100*time.Millisecond)) == nil {
		_, _ = io.Copy(io.Discard, c.socket) // any outcome ends the wait
	}
}

// stopReading ends the read that is under way. The next one sees the server closing.
func (c *conn) stopReading() {
	_ = c.socket.SetReadDeadline(time.Unix(1, 0)) // fails only once closed
}

// abort closes the socket and drops what is unwritten. A cause is logged.
func (c *conn) abort(cause error) {
	if c.aborted.Swap(true) {
		return
	}
	if cause != nil {
		c.logClosing(cause)
	}
	c.out.Close()
	_ = c.socket.Close() // the descriptor is released whatever it reports
}

func (c *conn) logClosing(cause error) {
	c.server.metrics.dropped.Inc()
	c.server.closings.Do(func() {
		c.server.options.Logger.Warn("closing a RocketMQ connection", "remote", c.remote.String(), "cause", cause)
	})
}

func (c *conn) evict() { c.abort(socket.ErrEvicted) }

// reserve waits a short while for bytes of a budget.
func (c *conn) reserve(pool *budget.Pool, bytes int) error {
	if pool.TryTake(bytes) {
		return nil
	}
	ctx, cancel := context.WithTimeout(c.server.ctx, c.server.limits.hold)
	defer cancel()
	if pool.Take(ctx, bytes) != nil {
		return fmt.Errorf("%w: no memory is free for %d bytes; try again", errBusy, bytes)
	}
	return nil
}

// takeState takes bytes of the state budget for a connection that holds held. Half
// of the budget is kept for modest holders, so that a few greedy ones cannot use it up.
func (c *conn) takeState(held, bytes int) bool {
	const modestBytes = 128 << 10
	pool := c.server.budgets.state
	if held+bytes > modestBytes && pool.Used()+bytes > c.server.limits.stateBytes/2 {
		return false
	}
	return pool.TryTake(bytes)
}

// queue finds a queue by the names that clients use on this lane.
func (c *conn) queue(topicName string, id int64) (broker.Queue, error) {
	topic, err := c.session.Topic(topicName)
	if err != nil {
		return broker.Queue{}, err
	}
	return c.lane.queue(topic, id)
}

// knownQueue is queue for the reading goroutine. It does not wait to learn whether
// a topic exists, and returns errTopicUnknown.
func (c *conn) knownQueue(topicName string, id int64) (broker.Queue, error) {
	topic := c.session.KnownTopic(topicName)
	if topic == nil {
		return broker.Queue{}, errTopicUnknown
	}
	return c.lane.queue(topic, id)
}

// sync brings this node's topics and groups up to date if it soon can. Otherwise an
// answer from what the node has is better than none.
func (c *conn) sync(ctx context.Context) error {
	const wait, pause = 500 * time.Millisecond, time.Second
	// A client asks for its topics one after another, and would wait for each.
	if at := c.server.syncFailedAt.Load(); at != nil && time.Since(*at) < pause {
		return errBehind
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	if c.session.Vouched().Sync(ctx) != nil {
		now := time.Now()
		c.server.syncFailedAt.Store(&now)
		return errBehind
	}
	return nil
}

// borrow views bytes of a frame as a string, for a lookup that does not keep it.
func borrow(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
