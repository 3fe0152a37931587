package kafka

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/budget"
)

// Limits on one request. Past each, the connection is closed, as Kafka does.
const (
	// maxProduceBytes is Kafka's own limit. Only one batch at a time is in memory.
	maxProduceBytes = 100 << 20
	// maxProduceParts bounds the topics and partitions of one Produce.
	maxProduceParts = 1 << 17
	// maxNamedRecords bounds the single records that the reply to one Produce blames.
	maxNamedRecords = 1 << 14
	// maxCommitBytes has room for 100,000 partitions from a client that puts its member id in each.
	maxCommitBytes = 8 << 20
	// maxRequestBytes is for every other request.
	maxRequestBytes = 4 << 20
	// maxLoginBytes holds before a login. It fits a connection's own buffer, so nobody takes from a budget.
	maxLoginBytes = smallReadBytes

	// An array's length is believed before its items are read, so a request can take
	// this many times its size while it is decoded.
	decodeFactor = 128
)

func requestLimit(key kmsg.Key) int {
	switch key {
	case kmsg.Produce:
		return maxProduceBytes
	case kmsg.OffsetCommit, kmsg.TxnOffsetCommit:
		return maxCommitBytes
	}
	return maxRequestBytes
}

// A Fetch that asks for more gets this much.
const (
	maxFetchBytes = 8 << 20
	maxFetchWait  = time.Minute
)

// A connection is not read while its unanswered Produce requests have this many parts.
const maxUnansweredParts = 1 << 14

// limits holds what tests need to be smaller.
type limits struct {
	connections int
	strangers   int // connections that have not logged in; past it, the oldest is closed

	readBytes, requestBytes, decodeBytes, fetchBytes, replyBytes, shareBytes int // see budgets

	login    time.Duration // from the start of a connection
	silence  time.Duration // between requests, before the connection is closed
	transfer time.Duration // to send or to read 64 KiB, in the middle of a request or reply
	stall    time.Duration // as transfer, while others wait for the memory
	request  time.Duration // for memory, and for the calls to the broker; clients wait 30 s
	stray    time.Duration // for a client that was given this node's address to use it
	shutdown time.Duration
}

var defaultLimits = limits{
	connections: 50000,
	strangers:   4096,

	readBytes:    32 << 20,
	requestBytes: 64 << 20,
	decodeBytes:  256 << 20,
	fetchBytes:   192 << 20,
	replyBytes:   192 << 20,
	shareBytes:   64 << 20,

	login:    10 * time.Second,
	silence:  10 * time.Minute,
	transfer: 30 * time.Second,
	stall:    time.Second,
	request:  25 * time.Second,
	stray:    10 * time.Second,
	shutdown: 3 * time.Second,
}

// budgets are node-wide, and apart so that one kind of pressure never blocks another.
type budgets struct {
	reads    *budget.Pool // full-size read buffers; without one, a connection uses a small one
	requests *budget.Pool // what outgrows a read buffer, and unanswered Produce requests
	decodes  *budget.Pool
	fetches  *budget.Pool // the partitions of fetches that may wait; without it, a fetch does not
	replies  *budget.Pool
	shares   *budget.Pool // share sessions; without it, one is refused
}

func newBudgets(l limits) budgets {
	return budgets{
		reads: budget.New(l.readBytes, l.stall), requests: budget.New(l.requestBytes, l.stall),
		decodes: budget.New(l.decodeBytes, l.stall), fetches: budget.New(l.fetchBytes, l.stall), replies: budget.New(l.replyBytes, l.stall),
		shares: budget.New(l.shareBytes, l.stall),
	}
}
