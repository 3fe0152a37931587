package admin

import (
	"time"

	"github.com/plaitmq/plaitmq/internal/broker"
)

const (
	maxConnections = 10_000 // further ones wait in the listen backlog
	maxScrapes     = 8      // further ones get 503
	maxHeaderBytes = 32 << 10
	idleTimeout    = time.Minute
	shutdownGrace  = 2 * time.Second

	maxWait      = 30 * time.Second
	pauseRecheck = 250 * time.Millisecond
	// A stream says that it is alive this often.
	streamPulse = 250 * time.Millisecond

	defaultMessages  = 100
	maxMessages      = 10_000 // in one send or read
	maxQueryMessages = 1000   // also in a list of timers, transactions or dead letters
	maxNames         = 1000   // of timers or transactions in one change
	maxNameBytes     = 1024
	// An answer takes no further message once it holds this much.
	answerBytes = 2 << 20
	// A short request can decode to a great many empty items, so they are counted first.
	maxRequestItems = 200_000
	// What a call costs the budget before it has read anything; this bounds their number.
	callBytes = 64 << 10
	// What a pass over dead letters costs it: a page of them, and the outcomes on their way.
	deadLetterBytes = 8 << 20
)

// limits holds the bounds that tests shrink.
type limits struct {
	request, answer time.Duration // time allowed from a request's first byte
	call            time.Duration // for the work of a call that is no stream
	// All calls together hold at most memoryBytes of requests and messages. A call that
	// finds none left is refused, and those that waited stall for their client are cut off.
	memoryBytes int
	stall       time.Duration
	absence     time.Duration // after which a consumer is no member any more
	strangers   int           // connections without a login, together with their HTTP/2 requests
}

var defaultLimits = limits{
	request:     30 * time.Second,
	answer:      90 * time.Second,
	call:        time.Minute,
	memoryBytes: 128 << 20,
	stall:       5 * time.Second,
	absence:     30 * time.Second,
	strangers:   1024,
}

// maxRequestBytes leaves room for the largest message, in base64, after a batch of small ones.
func maxRequestBytes(b *broker.Broker) int { return 2*b.MaxMessageBytes() + 2<<20 }
