package shard

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/plaitmq/plaitmq/internal/commitlog"
	"github.com/plaitmq/plaitmq/internal/disk"
	"github.com/plaitmq/plaitmq/internal/journal"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/replica"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

// state is the state machine. A queue exists from the first command that names
// it until one drops it; the catalog never gives its id out again.
type state struct {
	saved pebble.Reader // the last checkpoint; the only home of spans and of older layers
	log   *commitlog.Log

	history journal.Recorder

	mu            sync.RWMutex
	clockMs       int64
	queues        map[message.QueueID]*queue
	readers       map[message.GroupID]map[message.QueueID]*reader
	memberships   memberships
	producers     producers
	stamps        stamps
	transactions  transactions
	droppedQueues idSet
	droppedGroups idSet
	// indexes are those not yet in a checkpoint, oldest first; the last is open.
	indexes     []*commitlog.OpenIndex
	layers      []*layer  // one for each of indexes
	segments    []segment // checkpointed and needed, ascending; replaced, never changed
	watchers    map[message.QueueID]map[*watcher]struct{}
	agendas     agendas
	freed       freed
	tickets     map[route]*shardpb.TicketsState
	office      office
	loadedPages []*termsPage // oldest first

	summarizing sync.Mutex    // taken before mu
	repacks     atomic.Uint64 // that have ended, since they change the sizes of rows
	gauge       gauge         // the one in use
	// checkpoints goes up whenever spans may have changed.
	checkpoints uint64

	largeSpans largeSpans
	traffic    atomic.Int64

	// Used by Apply and Seal alone.
	changedQueues   map[message.QueueID]struct{} // other than by an append
	changedReaders  map[readerID]struct{}
	changedLendings map[message.QueueID]struct{}
	changedTickets  map[route]struct{}
	touched         []*queue
	origins         []*shardpb.Origin // the one used longest ago first
	result          Result
	woken           []*watcher
}

func newState() *state { return &state{agendas: newAgendas(), office: newOffice()} }

type queue struct {
	start, end     int64
	lastStoredAtMs int64
	lastSpan       atomic.Pointer[foundSpan] // spares a backlog reader the lookup
	holds          HoldCounts
	ids            idGeneration
	txns           *queueTransactions // nil until one writes to it
	summary        *summary           // nil until it is measured
	thinning       uint32             // changes when summary has to be counted afresh
	lending        *lending           // nil until it has terms or a ledger
	cleaning       *shardpb.Cleaning  // replaced, never changed
}

type readerID struct {
	group message.GroupID
	queue message.QueueID
}

// reader is one group's state on one queue.
type reader struct {
	Cursor
	committed      *shardpb.Committed // nil unless a coordinator last moved the cursor; never modified
	lost           int64              // messages that were deleted before the group had read them
	lockOwner      string
	lockGeneration uint64
	lockRenewedAt  time.Time // by this node's monotonic clock; not replicated
	pace           cursorPace
}

// Cursor is the next offset that a group will read.
type Cursor struct {
	Offset int64
	Exists bool
	// Seeking means that an operator moved the cursor and no member has taken the
	// position up, so that commits come from before the move.
	Seeking bool
}

type segment struct {
	id commitlog.SegmentID
	*shardpb.SegmentState
}

// maxClockHoldMs is the largest step back of the clock that store times hide, so
// that they can be searched. A larger one is a wrong clock being put right.
const maxClockHoldMs = 60_000

var errMalformedCommand = errors.New("malformed command")

// Apply implements replica.Machine.
func (s *state) Apply(at replica.Stamp, command []byte) (Result, error) {
	if len(command) == 0 {
		return nil, errMalformedCommand
	}
	s.result = s.result[:0]
	s.traffic.Add(int64(max(len(command), commandTraffic)))
	s.mu.Lock()
	if at.TimeMs > s.clockMs || at.TimeMs < s.clockMs-maxClockHoldMs {
		s.clockMs = at.TimeMs
	}
	var err error
	if command[0] == commandOrdered {
		err = s.applyOrdered(command, at.Position)
	} else {
		err = s.applyPlain(command, at.Position)
	}
	s.catchUpLedgers()
	s.mu.Unlock()
	s.wakeWatchers()
	return s.result, err
}

func (s *state) applyPlain(command []byte, position uint32) error {
	switch command[0] {
	case commandAppend:
		return s.applyAppend(command[1:], position+1)
	case commandStamped:
		return s.applyStamped(command[1:], position+1)
	case commandControl:
		return s.applyControl(command[1:])
	case commandTransaction:
		return s.applyTransaction(command[1:], position+1)
	}
	return fmt.Errorf("a command of kind %d: %w", command[0], disk.ErrNewerFormat)
}

// ensureQueue returns nil for a dropped queue.
func (s *state) ensureQueue(id message.QueueID) *queue {
	q := s.queues[id]
	if q == nil && !s.droppedQueues.has(uint64(id.Visible())) {
		q = &queue{}
		// It is saved even if it stays empty, or a replica that restarts would differ.
		s.queues[id], s.changedQueues[id] = q, struct{}{}
	}
	return q
}

// Bounds are the offsets that a queue holds. End is one past the last.
type Bounds struct{ Start, End int64 }

func (s *state) boundsLocked(id message.QueueID) Bounds {
	if q := s.queues[id]; q != nil {
		return Bounds{q.start, q.end}
	}
	return Bounds{}
}

func (s *state) bounds(id message.QueueID) Bounds {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.boundsLocked(id)
}
