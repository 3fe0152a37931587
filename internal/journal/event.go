// Package journal owns a node's history: what happened to which ranges of offsets, and the key
// hashes of messages that leave no record behind. It is bounded, is not replicated, and never makes
// its callers wait for the disk. It may import disk and message.
package journal

import "github.com/plaitmq/plaitmq/internal/message"

// Kind is what happened. The values are stored.
type Kind uint8

// The node that serves a consumer records these.
const (
	// Read is a pull. What Filter does not want was left out. A is 1 if that is SQL92, and B for a broadcast.
	Read Kind = iota + 1
	// Fetched is Kafka's, which names no group.
	Fetched
	// Lent is a loan to a connection.
	Lent
)

// Every replica records these as it applies them.
const (
	// Leased and Postponed hide messages for A milliseconds.
	Leased Kind = iota + 16
	Postponed
	// Unsent takes back a lease that no client has seen.
	Unsent
	Returned
	// Abandoned is the return of loans whose node was lost.
	Abandoned
	Acked
	AutoAcked
	Filtered
	Purged
	// Dropped and Doomed have the reason in A. Only the second makes dead letters.
	Dropped
	Doomed
	// Committed has an A of 1 if the group had no cursor before.
	Committed
	// Began is what lies before a group's first cursor.
	Began
	// Sought is what an operator's seek has passed over.
	Sought
	// Rewound is what a cursor has moved back over. A is 1 for an operator's seek.
	Rewound
	// Ended is the end of a transaction of producer A. B is 1 for a commit.
	Ended
	// HalfCommitted has the settler in A.
	HalfCommitted
	Checked
	Rechecked
	Parked
	// Moved gives a timer that was due at A the time B.
	Moved
)

// lost is a time of which events are missing. Its queue is 0.
const lost Kind = 255

// Subject is all that the offsets of a range have in common.
type Subject struct {
	Queue message.QueueID
	Group message.GroupID
	Kind  Kind
	A, B  int64
	// Member is what a client calls itself.
	Member, Address, Filter string
}

// Longer names are cut. A longer filter is replaced by LongFilter.
const (
	maxNameBytes   = 255
	maxFilterBytes = 2048
)

// LongFilter stands for a filter that was too long to record.
const LongFilter = "\x00"

// Period is the times from one to another, both included.
type Period struct{ FirstMs, LastMs int64 }

// Overlaps reports whether the two have a time in common.
func (p Period) Overlaps(other Period) bool {
	return p.FirstMs <= other.LastMs && other.FirstMs <= p.LastMs
}

func (p Period) with(other Period) Period {
	if p == (Period{}) {
		return other
	}
	return Period{min(p.FirstMs, other.FirstMs), max(p.LastMs, other.LastMs)}
}

// Event is what happened to one offset, at some time in a period.
type Event struct {
	Subject
	Period
	Offset int64
	// Witness is its Recorder's. Replicas, and replays of the log, tell of one event under several.
	Witness uint32
}

// Place is where the event's message is.
func (e *Event) Place() message.Place { return message.Place{Queue: e.Queue, Offset: e.Offset} }
