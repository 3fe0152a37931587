package amqp

import (
	"time"

	"github.com/plaitmq/plaitmq/internal/budget"
	"github.com/plaitmq/plaitmq/internal/socket"
)

// What the server offers in the handshake, as RabbitMQ does.
const (
	maxChannels      = 2047
	maxFrameBytes    = 128 << 10
	heartbeatSeconds = 60
	// minFrameBytes is the specification's.
	minFrameBytes = 4096
	// firstFrameBytes holds until the client has chosen.
	firstFrameBytes = 8192
)

// Limits on one connection.
const (
	// readBufferBytes has room for any frame.
	readBufferBytes = 2 * maxFrameBytes
	// Before a login it has a smaller one, out of a budget that takes nothing from those who have logged in.
	loginBufferBytes, loginBytes = 2 * firstFrameBytes, 16 << 20
	// roundBytes of publishes are sent without waiting for the end of the read.
	roundBytes = 1 << 20
	// With this many rounds unconfirmed, it is not read.
	maxRounds = 1024
	// A further consumer is refused.
	maxConsumers = 1 << 16

	// With this much unwritten, its consumers wait.
	busyBacklogBytes = 256 << 10
	// So many of its consumers read messages at once. That bounds what they add to it.
	maxTurns = 16
	// After asking for this much, it is not read until it has read that.
	maxRepliedBytes = 1 << 20
	// With this much unwritten, its direct replies are dropped.
	maxBacklogBytes = 32 << 20

	// stateBytes is about what a channel or a consumer takes, here and in the broker.
	stateBytes = 1 << 10
)

// recheck is how soon a client that waits benefits from freed space or a changed rate limit.
const recheck = 250 * time.Millisecond

var framePool = socket.FramePool{KeepBytes: 4 * busyBacklogBytes}

// limits holds what tests need to be smaller.
type limits struct {
	connections int
	strangers   int // connections that have not logged in; past it, the oldest is closed

	// See budgets. One connection may have a quarter of contents, transactions and held.
	readBytes, contentBytes, transactionBytes, heldBytes, writeBytes, stateBytes int

	handshake time.Duration
	transfer  time.Duration // to read 64 KiB; a busy consumer may not read for minutes
	stall     time.Duration // to send or to read 64 KiB, while others wait for the memory
	request   time.Duration // for a method's calls to the broker
	pulse     time.Duration // the most between two looks at a connection's clocks
	farewell  time.Duration // for the client's part in closing
	shutdown  time.Duration
}

var defaultLimits = limits{
	connections: 50000,
	strangers:   4096,

	readBytes:        64 << 20,
	contentBytes:     256 << 20,
	transactionBytes: 256 << 20,
	heldBytes:        64 << 20,
	writeBytes:       128 << 20,
	stateBytes:       256 << 20,

	handshake: 10 * time.Second,
	transfer:  30 * time.Minute,
	stall:     5 * time.Second,
	request:   30 * time.Second,
	pulse:     5 * time.Second,
	farewell:  time.Second,
	shutdown:  3 * time.Second,
}

// budgets are node-wide, and apart so that one kind of pressure never blocks another.
type budgets struct {
	logins       *budget.Pool // as reads, before a login
	reads        *budget.Pool // full-size read buffers; without one, a connection uses a small one
	contents     *budget.Pool // messages that have arrived in part; a publisher waits for it
	transactions *budget.Pool // uncommitted messages; a further one is refused
	held         *budget.Pool // what blocked connections have sent; they are not read without it
	writes       *budget.Pool // unwritten frames; consumers wait for it
	state        *budget.Pool // channels and consumers; a further one is refused
}

// writesAreShort also evicts the clients that have stalled, which only a failed take does.
func (b *budgets) writesAreShort() bool {
	if !b.writes.Exhausted() {
		return false
	} else if b.writes.TryTake(1) {
		b.writes.Give(1)
	}
	return true
}

func newBudgets(l limits) budgets {
	return budgets{
		logins: budget.New(loginBytes, l.stall), reads: budget.New(l.readBytes, l.stall), contents: budget.New(l.contentBytes, l.stall),
		transactions: budget.New(l.transactionBytes, l.stall), held: budget.New(l.heldBytes, l.stall),
		writes: budget.New(l.writeBytes, l.stall), state: budget.New(l.stateBytes, l.stall),
	}
}
