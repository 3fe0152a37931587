package client

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// These bound a request and a batch within it, unless that has only one message. Any broker takes such a request.
	maxRequestBytes, maxBatchBytes = 2 << 20, 1 << 20
	// returnTime is how long a request waits for the callers of Send that the last one answered.
	returnTime = 200 * time.Microsecond
)

// lane sends the messages of some queues of one shard, one request at a time, which keeps their
// order. What arrives during one request is the next.
type lane struct {
	topic *topic
	shard uint32
	wake  chan struct{}
	added atomic.Int64 // a count of messages, as is ended

	mu      sync.Mutex
	waiting []parcel // oldest first
	spare   []outgoing
	running bool // it has a worker
	ended   int64
	flushes []flush
	// gaveUp is the client's count of giveUps when this lane last did, and failure what is behind that fails with.
	gaveUp  int64
	failure error

	// sending comes before mu, and guards the rest.
	sending    sync.Mutex
	stamp      Stamp
	answeredAt int64 // added, when the last answer came
	shared     bool  // the last request had several messages
}

// parcel is about one request's worth of messages.
type parcel struct {
	messages []outgoing
	bytes    int
	awaited  int // of the messages
	// tried means that it has one message, which the lane's stamp may have stored.
	tried bool
	// failure, unless nil, means that it is not to be sent.
	failure error
}

func (p *parcel) takes(o *outgoing, failure error) bool {
	return p.bytes+o.size <= maxRequestBytes && !p.tried && (p.failure == nil) == (failure == nil)
}

// flush waits until a count of messages has ended.
type flush struct {
	count   int64
	reached chan struct{}
}

// add needs the client's gate. It reports true if the caller has the lane to itself, and must call
// sendDirectly. That spares a lone sender two switches of goroutine.
func (l *lane) add(o *outgoing) (direct bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.added.Add(1)
	if o.awaited && len(l.waiting) == 0 && l.sending.TryLock() {
		if !l.shared {
			return true
		}
		l.sending.Unlock()
	}
	var failure error
	if o.batch != nil && l.gaveUp > o.batch.giveUps {
		failure = l.failure
	}
	if last := len(l.waiting) - 1; last < 0 || !l.waiting[last].takes(o, failure) {
		if last >= 0 {
			l.topic.turn.Add(1)
		}
		l.waiting, l.spare = append(l.waiting, parcel{messages: l.spare, failure: failure}), nil
		l.callWorker()
	}
	last := &l.waiting[len(l.waiting)-1]
	if last.messages, last.bytes = append(last.messages, *o), last.bytes+o.size; o.awaited {
		last.awaited++
	}
	return false
}

// putBack gives the worker a parcel that must go first.
func (l *lane) putBack(p parcel) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting = slices.Insert(l.waiting, 0, p)
	l.callWorker()
}

// callWorker runs before Close has flushed, and so before it waits for the workers.
func (l *lane) callWorker() {
	if !l.running {
		l.running = true
		l.topic.client.workers.Go(l.work)
	}
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// work stays a while after the last parcel, since a new worker would have to grow its stack again.
func (l *lane) work() {
	for c := l.topic.client; ; {
		select {
		case <-l.wake:
			for l.sendNext() {
				l.topic.refresh(c.lifetime)
			}
			continue
		case <-c.nodes.ticked():
		case <-c.lifetime.Done():
		}
		l.mu.Lock()
		l.running = len(l.waiting) > 0
		stay := l.running
		if l.mu.Unlock(); !stay {
			return
		}
	}
}

func (l *lane) sendNext() (found bool) {
	l.sending.Lock()
	defer l.sending.Unlock()
	next, found := l.take()
	if !found {
		return false
	} else if next.failure != nil {
		l.topic.client.giveUp(next.messages, failedAttempt{}, next.failure)
		l.finish(next)
		return true
	}
	l.topic.moveOn()
	l.shared = len(next.messages) > 1
	l.sendWhile(context.Background(), next)
	// Those just answered can then share one request and one sync. Timers are too coarse for this.
	for began := time.Now(); next.awaited > 1 && l.added.Load() < l.answeredAt+int64(next.awaited) && time.Since(began) < returnTime; {
		runtime.Gosched()
	}
	return true
}

func (l *lane) take() (first parcel, found bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if found = len(l.waiting) > 0; found {
		first = l.waiting[0]
		l.waiting = slices.Delete(l.waiting, 0, 1)
	}
	return first, found
}

// failBehind fails what waits and the rest of each batch under way, which would otherwise overtake a send that failed.
func (l *lane) failBehind(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.gaveUp, l.failure = l.topic.client.giveUps.Add(1), fmt.Errorf("%w: an earlier send failed: %s", ErrUnavailable, cause.Error())
	for i := range l.waiting {
		l.waiting[i].failure = l.failure
	}
}

// finish follows the outcomes of a parcel's messages.
func (l *lane) finish(p parcel) {
	l.topic.client.room.Release(int64(min(p.bytes, maxUnsentBytes)))
	count := len(p.messages)
	clear(p.messages)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.spare, l.ended = p.messages[:0], l.ended+int64(count)
	for len(l.flushes) > 0 && l.flushes[0].count <= l.ended {
		close(l.flushes[0].reached)
		l.flushes = l.flushes[1:]
	}
}

// flushed is closed once all messages so far have their outcome.
func (l *lane) flushed() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	f := flush{l.added.Load(), make(chan struct{})}
	if l.ended == f.count {
		close(f.reached)
	} else {
		l.flushes = append(l.flushes, f)
	}
	return f.reached
}
