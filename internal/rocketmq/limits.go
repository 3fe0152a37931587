package rocketmq

import (
	"time"

	"github.com/plaitmq/plaitmq/internal/budget"
	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting"
	"github.com/plaitmq/plaitmq/internal/socket"
)

// Limits on one request or connection. Past each, the request is refused unless
// the comment says otherwise.
const (
	maxBatchMessages = 10000
	maxControlBody   = 4 << 20 // of any request but a send
	maxBodyObjects   = 32768
	maxClientIDBytes = 255
	maxListed        = 1000 // topics or groups that one request changes

	maxGroupsPerConn      = 1024
	maxSubscriptions      = 1024  // of one member
	maxWaitingPulls       = 16384 // parked or queued, with the pops
	maxWaitingAcks        = 32768 // with the changes of invisible time
	maxQueuedRequests     = 1024  // in each of a connection's queues
	maxOpenQuestions      = 16    // that tools have put to one consumer
	maxQueuedRequestBytes = 2 * maxControlBody

	// A connection that has not logged in is closed after so many refusals.
	maxStrangerRefusals = 32

	// A connection's further send-backs, recalls and replies wait.
	maxSideBySide = 16

	// A pull, pop or lookup that asks for more gets this much.
	maxPullMessages   = 1024
	maxPullBytes      = 256 << 10
	maxLongPoll       = time.Minute
	maxLookupMessages = 64

	// With this much unwritten, a connection's requests are not read.
	maxBacklogBytes = 1 << 20
	// With this much unwritten, its pulls and queued requests wait.
	busyBacklogBytes = 32 << 10
)

// limits holds what tests need to be smaller.
type limits struct {
	connections int
	strangers   int // connections that have not logged in; past it, the oldest is closed

	readBytes, sendBytes, controlBytes, replyBytes, stateBytes, strangerBytes int // see budgets

	login    time.Duration // for the first good signature on a broker port
	silence  time.Duration // between frames, before the connection is closed
	transfer time.Duration // to finish a frame, or to read 64 KiB of replies
	stall    time.Duration // as transfer, while others wait for the memory
	hold     time.Duration // waiting for memory, before a request is refused
	request  time.Duration // for a queued request's calls to the broker
	probe    time.Duration // for the holder of a contested client id to show life
	question time.Duration // for a consumer to answer a tool; shorter than request
	stray    time.Duration // for a client that was given a route to connect
	shutdown time.Duration
}

var defaultLimits = limits{
	connections: 50000,
	strangers:   4096,

	readBytes:     16 << 20,
	sendBytes:     64 << 20,
	controlBytes:  32 << 20,
	replyBytes:    96 << 20,
	stateBytes:    128 << 20,
	strangerBytes: remoting.MaxFrameBytes,

	login:    10 * time.Second,
	silence:  120 * time.Second,
	transfer: 30 * time.Second,
	stall:    time.Second,
	hold:     2500 * time.Millisecond,
	request:  10 * time.Second,
	probe:    3 * time.Second,
	question: 9 * time.Second,
	stray:    10 * time.Second,
	shutdown: 3 * time.Second,
}

// budgets are node-wide, and apart so that one kind of pressure never blocks another.
type budgets struct {
	reads   *budget.Pool // full-size read buffers; without one, a connection uses a small one
	sends   *budget.Pool // send frames larger than a read buffer
	control *budget.Pool // other large frames, queued requests and acks
	replies *budget.Pool // messages being read for a client, and unwritten replies
	state   *budget.Pool // memberships and waiting pulls and pops
	// strangers has the large frames of all who have not logged in: a signature covers the whole body.
	strangers *budget.Pool
}

func newBudgets(l limits) budgets {
	return budgets{
		reads:     budget.New(l.readBytes, l.stall),
		sends:     budget.New(l.sendBytes, l.stall),
		control:   budget.New(l.controlBytes, l.stall),
		replies:   budget.New(l.replyBytes, l.stall),
		state:     budget.New(l.stateBytes, l.stall),
		strangers: budget.New(l.strangerBytes, l.stall),
	}
}

var (
	smallBuffers = socket.FramePool{KeepBytes: 16 << 10}
	pullBuffers  = socket.FramePool{KeepBytes: 2 * maxPullBytes}
)
