package rocketmq5

import (
	"time"

	"github.com/plaitmq/plaitmq/internal/budget"
)

// Limits on one call or client. Past each, the call is refused.
const (
	maxCallsPerConn  = 4096 // further ones wait in the client
	maxMetadataBytes = 16 << 10
	maxControlBytes  = 256 << 10 // of any request but a send
	maxSendBytes     = 16 << 20
	maxBatchMessages = 10_000
	maxAckEntries    = 1024
	maxEndpointBytes = 2 << 10

	// These are RocketMQ's own.
	maxUserProperties    = 128
	maxPropertyBytes     = 16 << 10 // of properties, keys and tag together
	maxMessageGroupBytes = 64
	maxInvisible         = 12 * time.Hour

	maxIDBytes            = 255 // of a client, a message or an attempt
	maxMembershipsPerPeer = 1024
)

// Past these a connection is closed, or not read, unless a call has a good signature.
const (
	maxRefusedLogins = 64
	maxStrangerBytes = 96 << 10
)

// A receive that asks for more gets this much.
const (
	maxReceiveMessages = 32
	maxReceiveBytes    = 512 << 10
	maxLongPoll        = time.Minute
)

// How gRPC runs.
const (
	// callWorkers keep their stacks. A call that finds none idle gets a new goroutine.
	callWorkers = 256
	// streamWindow is all that a client can send of a request before there is room for the whole.
	streamWindow     = 64 << 10
	connectionWindow = 8 << 20
)

// limits holds what tests need to be smaller.
type limits struct {
	connections, calls int
	strangers          int // connections that have not logged in; past it, the oldest is closed

	requestBytes, replyBytes, stateBytes int // see budgets

	login    time.Duration // for the first good signature
	transfer time.Duration // to finish a handshake
	ping     time.Duration // of silence before a ping, and then for its answer
	stall    time.Duration // to finish a request or read a reply, while others wait for the memory
	hold     time.Duration // waiting for memory, before a call is refused
	tick     time.Duration // between looks at the clients
	absence  time.Duration // for a client to come back after its connection has ended
	silence  time.Duration // between the calls of a client that has no Telemetry stream
	shutdown time.Duration

	leastInvisible time.Duration
	// A push consumer's messages are hidden for one step at a time, up to the longest.
	renewalStep, longestRenewal time.Duration
}

var defaultLimits = limits{
	connections: 20_000,
	calls:       50_000,
	strangers:   1024,

	requestBytes: 96 << 20,
	replyBytes:   96 << 20,
	stateBytes:   128 << 20,

	login:    10 * time.Second,
	transfer: 30 * time.Second,
	ping:     15 * time.Second,
	stall:    time.Second,
	hold:     2500 * time.Millisecond,
	tick:     500 * time.Millisecond,
	absence:  2 * time.Second,
	silence:  120 * time.Second,
	shutdown: 3 * time.Second,

	leastInvisible: 10 * time.Second,
	renewalStep:    30 * time.Second,
	longestRenewal: 3 * time.Hour,
}

// budgets are node-wide, and apart so that one kind of pressure never blocks another.
type budgets struct {
	requests *budget.Pool // large ones, until they are answered
	replies  *budget.Pool // messages being read for a client, and unwritten replies
	state    *budget.Pool // clients, their subscriptions and the leases that are renewed for them
}

func newBudgets(l limits) budgets {
	return budgets{budget.New(l.requestBytes, l.stall), budget.New(l.replyBytes, l.stall), budget.New(l.stateBytes, l.stall)}
}
