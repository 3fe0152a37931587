// Package shard is the state machine of queues, holds, leases, transactions, cursors and queue locks,
// behind two calls: Submit and Query. It may import replica, commitlog, journal, format and message, and
// knows queues and groups only by id.
package shard

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/plaitmq/plaitmq/internal/journal"
	"github.com/plaitmq/plaitmq/internal/replica"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

// A command's first byte says how the rest is encoded. One that this release does
// not know stops the shard, since skipping it would make replicas differ.
const (
	commandAppend      = 1
	commandControl     = 2
	commandOrdered     = 3
	commandTransaction = 4
	commandStamped     = 5
)

// Command is an encoded change, from Append.Command or Control.
type Command []byte

// Control encodes any command but an append.
func Control(command *shardpb.Command) Command {
	encoded, err := proto.MarshalOptions{}.MarshalAppend([]byte{commandControl}, command)
	if err != nil {
		panic(fmt.Sprintf("encode a shard command: %v", err)) // only invalid text can fail, and the broker checks it
	}
	return encoded
}

// Result has one item for each record or item of a command: an offset, or a
// negative reason such as Refused.
type Result = []int64

// Refused is the result for a queue or group that was dropped, or a lock that
// another holds.
const Refused = -1

// Shard is this node's replica of one shard.
type Shard struct {
	replica *replica.Replica[Result]
	state   *state
	now     func() time.Time
}

// Open starts the replica that replica.Create made in opts.Dir.
func Open(opts replica.Options) (*Shard, error) { return OpenRecorded(opts, journal.Recorder{}) }

// OpenRecorded is Open for a replica that tells a journal what it applies.
func OpenRecorded(opts replica.Options, history journal.Recorder) (*Shard, error) {
	if opts.Now == nil {
		opts.Now = time.Now
	}
	s := &Shard{state: newState(), now: opts.Now}
	s.state.history = history
	s.state.office.clock, s.state.office.clockedAt = opts.Now(), time.Now()
	s.state.office.status = func() *replica.Status { return s.replica.Status() } // only desks ask, and Open makes none
	asked := opts.Crowded
	opts.Crowded = func() bool { return s.state.isCrowded() || asked != nil && asked() }
	var err error
	if s.replica, err = replica.Open(opts, s.state); err != nil {
		return nil, err
	}
	return s, nil
}

// Replica is the Raft member beneath the shard.
func (s *Shard) Replica() *replica.Replica[Result] { return s.replica }

// Submit copies a command into the log; see replica.Replica.Submit. An append
// waits while the shard is too far behind.
func (s *Shard) Submit(command Command, done func(Result, error)) {
	if command.IsBulk() {
		s.replica.WaitForRoom()
	}
	s.replica.Submit(command, done)
}

// Close stops the shard and wakes its watchers. It is safe to repeat.
func (s *Shard) Close() error {
	err := s.replica.Close()
	s.WakeAll()
	s.state.mu.Lock()
	defer s.state.mu.Unlock()
	s.state.closeDesks()
	return err
}
