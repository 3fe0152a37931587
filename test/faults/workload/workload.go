// Package workload is the clients that run during the faults, and record what they see.
// It may import nodes, history, the native API, and the codecs for raw calls.
//
// A new workload is a function in a list below, and a rule in the checker.
package workload

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/plaitmq/plaitmq/test/faults/history"
	"github.com/plaitmq/plaitmq/test/faults/nodes"
)

type workload struct {
	name string
	// perMinute is the least that it must have acknowledged: far below its pace without faults.
	perMinute int
	// start sets the workload up on a cluster without faults, and starts its clients. It is nil for a part of another.
	start func(context.Context, *client) error
}

var plainWorkloads = []workload{
	{"unordered", 200, startUnordered},
	{"ordered", 100, startOrdered},
	{"orderly", 100, startOrderly},
	{"pipelined", 300, startPipelined},
	{"readers", 100, startReaders},
	{"cursors", 100, startCursors},
	{"locks", 30, startLocks},
	{"idempotent", 1000, startIdempotent},
	{"groups", 1000, startGroups},
	{"topics", 10, startTopics},
}

var businessWorkloads = []workload{
	{"halves", 50, startHalves},
	{"timers", 50, startTimers},
	{recalls, 3, nil},
	{moves, 3, nil},
	{"send-backs", 30, startSendBacks},
	{"dedup", 50, startDedup},
	{"transactions", 5, startPipeline},
	{"fan-out", 500, startFanOut},
	{"dead-letters", 200, startDeadLetters},
	{history.LeasedTopic, 100, startLeases},
	{history.FIFOTopic, 100, startLeases},
}

func workloads(plainOnly bool) []workload {
	if plainOnly {
		return plainWorkloads
	}
	return slices.Concat(plainWorkloads, businessWorkloads)
}

const (
	// callLimit is a little above the time for which a node holds a call through an election.
	callLimit  = 3 * time.Second
	setupLimit = 30 * time.Second
	lanes      = 3
	// Each sync takes a block of 4 KiB on three disks, so the clients keep a common beat
	// and share syncs. It sets how much disk a run needs.
	beat = 100 * time.Millisecond
)

// NodeFlags are the settings that the workloads need. Checks come soon, and never run out.
var NodeFlags = []string{"--txn-check-after=500ms", "--txn-check-interval=500ms", "--txn-rollback-age=1s", "--txn-max-checks=100000"}

// Load is the running workloads.
type Load struct {
	cluster  *nodes.Cluster
	history  *history.Recorder
	duration time.Duration

	running   context.Context
	stop      context.CancelFunc
	clients   sync.WaitGroup
	mu        sync.Mutex
	finishers []func(context.Context) error
	complaint atomic.Pointer[error]
}

// client is one workload's view of the load.
type client struct {
	*Load
	workload string
}

// Start starts the workloads. Whoever calls it must call Stop, even after an error. A run that
// will not call CatchUp must be plainOnly, as the others keep the cluster busy until then.
func Start(ctx context.Context, cluster *nodes.Cluster, recorder *history.Recorder, duration time.Duration, plainOnly bool) (*Load, error) {
	l := &Load{cluster: cluster, history: recorder, duration: duration}
	l.running, l.stop = context.WithCancel(ctx)
	// The plain ones start in turn, as some read the topics of others. The rest start beside them.
	var starts errgroup.Group
	starts.Go(func() error { return l.startInTurn(ctx, plainWorkloads...) })
	for _, w := range workloads(plainOnly)[len(plainWorkloads):] {
		starts.Go(func() error { return l.startInTurn(ctx, w) })
	}
	return l, starts.Wait()
}

func (l *Load) startInTurn(ctx context.Context, workloads ...workload) error {
	for _, w := range workloads {
		if w.start == nil {
			continue
		}
		if err := w.start(ctx, &client{l, w.name}); err != nil {
			return fmt.Errorf("starting the workload %s: %w", w.name, err)
		}
	}
	return nil
}

// Stop ends the clients, all but the consumers.
func (l *Load) Stop() {
	l.stop()
	l.clients.Wait()
}

// CatchUp follows Stop, and waits until the consumers have read everything.
func (l *Load) CatchUp(ctx context.Context) error {
	for _, finish := range l.finishers {
		if err := finish(ctx); err != nil {
			l.complain(err)
			break
		}
	}
	if first := l.complaint.Load(); first != nil {
		return *first
	}
	return nil
}

// finally has CatchUp run finish, after those that were added before.
func (l *Load) finally(finish func(context.Context) error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.finishers = append(l.finishers, finish)
}

// complain has CatchUp fail, for an error that no client should ever see.
func (l *Load) complain(err error) { l.complaint.CompareAndSwap(nil, &err) }

// Floors says how many operations each workload must have acknowledged in a run.
func Floors(duration time.Duration, plainOnly bool) map[string]int {
	floors := map[string]int{}
	for _, w := range workloads(plainOnly) {
		floors[w.name] = max(1, int(float64(w.perMinute)*duration.Minutes()))
	}
	return floors
}

// every starts a client that calls step once in so many beats, until the load stops.
func (c *client) every(beats int, step func(ctx context.Context, round int)) {
	period := time.Duration(beats) * beat
	c.clients.Go(func() {
		for round := 0; nodes.Sleep(c.running, period-c.history.Now()%period); round++ {
			step(c.running, round)
		}
	})
}

// record runs one call, which fills in what it learns, and reports whether it was acknowledged.
func (c *client) record(ctx context.Context, op history.Op, call func(context.Context, *history.Op) error) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callLimit)
	defer cancel()
	op.Workload, op.Start = c.workload, c.history.Now()
	err := call(ctx, &op)
	c.history.Add(op, err)
	return err == nil
}
