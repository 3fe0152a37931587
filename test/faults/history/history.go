// Package history records what clients asked of the cluster and what they were told.
// It imports nothing of plaitmq.
package history

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"sync"
	"time"
)

// Kind is what an operation did.
type Kind string

// The kinds.
const (
	Send       Kind = "send"
	Read       Kind = "read"    // a client was shown Message at Queue and Offset
	Deliver    Kind = "deliver" // a Read by a member of a group that reads in order
	Commit     Kind = "commit"  // of the cursor of Queue, to Offset
	ReadCursor Kind = "cursor"
	Lock       Kind = "lock" // granted or renewed, to Client
	Unlock     Kind = "unlock"
	Fault      Kind = "fault" // described by Message

	Prepare   Kind = "prepare"   // a half message for Queue
	Confirm   Kind = "confirm"   // its producer chose to commit it; any other is rolled back
	Undecided Kind = "undecided" // a half message that had no verdict at the end
	Schedule  Kind = "schedule"  // a timer for Queue
	Move      Kind = "move"      // left out if the broker said that it changed nothing, as is a Cancel
	Cancel    Kind = "cancel"
	SendBack  Kind = "send-back" // of Message, which should come back in the topic that Queue names
	SendOnce  Kind = "send-once" // one of several sends of a message to a topic that deduplicates

	Emit     Kind = "emit"     // in Transaction, one of the two entries that the message Source must lead to
	Complete Kind = "complete" // the commit of Transaction
	Abort    Kind = "abort"    // its producer aborted or left Transaction, and never asked to commit it

	Publish Kind = "publish" // number Offset of its Stream, for the AMQP queue Queue; as a dead letter of Source, if that is set
	Receive Kind = "receive" // a delivery from an AMQP queue to Client, which has been consuming since Start
	Tally   Kind = "tally"   // the AMQP queue had stored Offset messages, when its consumers had finished

	Lease    Kind = "lease"     // one message of the answer that Transaction names, which lasts for Hidden
	Ack      Kind = "ack"       // left out if the broker said that it changed nothing
	StaleAck Kind = "stale-ack" // with a receipt whose time was up; it is acknowledged only if the broker took it
)

// Op is one call of a client. Its times count from the start of the history.
type Op struct {
	Kind     Kind          `json:"kind"`
	Workload string        `json:"workload,omitempty"`
	Client   string        `json:"client,omitempty"`
	Node     string        `json:"node,omitempty"`
	Start    time.Duration `json:"start"`
	End      time.Duration `json:"end"`
	// Error means that the outcome is unknown: the call may take effect at any later time.
	Error string `json:"error,omitempty"`

	Queue   string `json:"queue,omitempty"`
	Offset  int64  `json:"offset"`
	Message string `json:"message,omitempty"`
	// WallMs is a time on the clock that the nodes have too: when a Read was answered, or from when
	// on another call allows its message to be read.
	WallMs int64 `json:"wall_ms,omitempty"`
	// These are explained with their kinds.
	Transaction string        `json:"transaction,omitempty"`
	Source      string        `json:"source,omitempty"`
	Redelivered bool          `json:"redelivered,omitempty"`
	Hidden      time.Duration `json:"hidden,omitempty"`
	// Alone means that the queue serves one consumer at a time.
	Alone bool `json:"alone,omitempty"`
	// Sends with one Key must share a queue.
	Key string `json:"key,omitempty"`
	// Sends of one Stream went through one connection to one queue, in the order of their Start.
	Stream string `json:"stream,omitempty"`
	// Retries means that the client may have sent the message more than once.
	Retries bool `json:"retries,omitempty"`
}

// OK reports whether the call was acknowledged.
func (op *Op) OK() bool { return op.Error == "" }

// Recorder appends operations to a file, one JSON object a line. Any goroutine may use it.
type Recorder struct {
	began time.Time

	mu   sync.Mutex
	file *os.File
	out  *bufio.Writer
	err  error
}

// Create starts a history.
func Create(path string) (*Recorder, error) {
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	return &Recorder{began: time.Now(), file: file, out: bufio.NewWriter(file)}, nil
}

// Now is the time for an operation's Start.
func (r *Recorder) Now() time.Duration { return time.Since(r.began) }

// Add records an operation that has just ended with err.
func (r *Recorder) Add(op Op, err error) {
	if op.End = r.Now(); err != nil {
		op.Error = cmp.Or(err.Error(), "failed")
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.err = cmp.Or(r.err, json.NewEncoder(r.out).Encode(op))
}

// Close reports whether everything was written. Later operations are dropped.
func (r *Recorder) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return errors.Join(r.err, r.out.Flush(), r.file.Close())
}

// Load reads a history back.
func Load(path string) ([]*Op, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var ops []*Op
	for lines := json.NewDecoder(bufio.NewReader(file)); lines.More(); {
		op := new(Op)
		if err := lines.Decode(op); err != nil {
			return nil, err
		}
		ops = append(ops, op)
	}
	return ops, nil
}
