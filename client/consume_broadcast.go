package client

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
)

const (
	broadcastTries, broadcastBackOff = 4, time.Second
	broadcastReadCount               = 4096
	// Reading waits while unfinished messages take this much.
	maxBroadcastBytes = 16 << 20
)

// broadcast reads by position, and keeps its place and its retries in memory.
type broadcast struct {
	consumption
	positions []*pb.Position // nil until it has begun

	mu               sync.Mutex
	offered, drained sync.Cond
	heldBytes        int
	ready            []task
	// behind has a list, which may be empty, for each key that has a message ready, running or to be retried.
	behind map[orderKey][]task
}

type task struct {
	*Delivery
	key   orderKey
	bytes int
}

type orderKey struct {
	queue int
	key   string
}

func newBroadcast(base consumption) *broadcast {
	b := &broadcast{consumption: base, behind: map[orderKey][]task{}}
	b.offered.L, b.drained.L, b.From = &b.mu, &b.mu, cmp.Or(b.From, FromLast())
	return b
}

func (b *broadcast) run(stop context.CancelFunc) error {
	var workers sync.WaitGroup
	for range b.Concurrency {
		workers.Go(b.work)
	}
	context.AfterFunc(b.running, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.offered.Broadcast()
		b.drained.Broadcast()
	})
	var refusal error
	for refusal == nil && b.awaitRoom() {
		err := b.nodes.call(b.running, b.read)
		if errors.Is(err, ErrNotFound) { // all that the topic will have is new
			b.positions, b.From = nil, FromFirst()
		}
		if refusal = b.judge(err); err != nil && refusal == nil {
			sleep(b.running, longestPause/2)
		}
	}
	stop()
	workers.Wait()
	return refusal
}

// awaitRoom reports false at a stop.
func (b *broadcast) awaitRoom() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.heldBytes >= maxBroadcastBytes && b.running.Err() == nil {
		b.drained.Wait()
	}
	return b.running.Err() == nil
}

func (b *broadcast) read(ctx context.Context, n *node) error {
	if b.positions == nil {
		begun, err := n.messages.Begin(ctx, &pb.BeginRequest{Topic: b.Topic, From: b.From.point})
		b.positions = begun.GetPositions()
		return err
	}
	answer, err := n.messages.Read(ctx, &pb.ReadRequest{
		Topic: b.Topic, Positions: b.positions, Tags: b.Tags, Where: b.Where, MaxMessages: broadcastReadCount, Wait: durationpb.New(pollWait), Packed: true,
	})
	if err != nil {
		return err
	}
	deliveries, err := unpack(answer.GetPacked(), &b.Subscription, nil)
	if err != nil {
		return err
	}
	next := answer.GetNext()
	for queue := int32(len(next)); queue < answer.GetReadQueues(); queue++ {
		next = append(next, &pb.Position{Queue: queue})
	}
	// They take turns at being first, so that a backlog in one does not starve the others.
	b.positions = slices.Concat(next[min(1, len(next)):], next[:min(1, len(next))])
	b.offer(deliveries)
	return nil
}

func (b *broadcast) offer(deliveries []Delivery) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ready = slices.Grow(b.ready, len(deliveries))
	for i := range deliveries {
		d := &deliveries[i]
		t := task{Delivery: d, key: orderKey{d.Queue, d.Key}, bytes: d.heldBytes()}
		b.heldBytes += t.bytes
		if b.Ordered {
			if line, busy := b.behind[t.key]; busy {
				b.behind[t.key] = append(line, t)
				continue
			}
			b.behind[t.key] = nil
		}
		b.makeReady(t)
	}
}

// makeReady needs the lock.
func (b *broadcast) makeReady(t task) {
	b.ready = append(b.ready, t)
	b.offered.Signal()
}

// next lets the key of a finished task, unless that is zero, go on. It reports false at a stop.
func (b *broadcast) next(finished task) (t task, _ bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.heldBytes -= finished.bytes; b.heldBytes < maxBroadcastBytes {
		b.drained.Signal()
	}
	if b.Ordered && finished.Delivery != nil {
		if line := b.behind[finished.key]; len(line) > 0 {
			b.makeReady(line[0])
			line[0], b.behind[finished.key] = task{}, line[1:]
		} else {
			delete(b.behind, finished.key)
		}
	}
	for b.running.Err() == nil {
		if len(b.ready) > 0 {
			t, b.ready[0], b.ready = b.ready[0], task{}, b.ready[1:]
			return t, true
		}
		b.offered.Wait()
	}
	return t, false
}

func (b *broadcast) work() {
	for t, more := b.next(task{}); more; t, more = b.next(t) {
		given := *t.Delivery // which the handler may keep
		if err := b.handler.handle(b.handling, t.Delivery); err != nil {
			if t.Delivery = new(given); b.retryLater(t, err) {
				t = task{}
			}
		}
	}
}

func (b *broadcast) retryLater(t task, err error) bool {
	chosen, _ := errors.AsType[*handlerError](err)
	if chosen = cmp.Or(chosen, &handlerError{wait: broadcastBackOff}); chosen.rejected || t.Attempt == broadcastTries {
		b.logFailure("a broadcast message is skipped, as its handler failed", t.Delivery, err)
		return false
	}
	b.logFailure("a handler failed", t.Delivery, err)
	t.Attempt++
	time.AfterFunc(chosen.wait, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.makeReady(t)
	})
	return true
}
