package socket

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/plaitmq/plaitmq/internal/budget"
)

// ProgressBytes is how much a client must move to count as not stalled.
const ProgressBytes = 64 << 10

// The reasons to drop a client.
var (
	ErrNotReading = errors.New("the client stopped reading its replies")
	ErrEvicted    = errors.New("the client stalled while holding memory that others need")
)

// OutputRules are the same for all connections of a front end.
type OutputRules struct {
	// Budgets may each evict a connection that waits for its client. The first counts the backlog.
	Budgets []*budget.Pool
	Frames  *FramePool
	// Patience is the client's time to read ProgressBytes.
	Patience time.Duration
}

// Output writes whole frames to a socket without ever blocking its caller. What
// the socket does not take at once becomes a backlog, which is charged to the
// node's budget and written by a goroutine that lives only as long as it does.
// Those who make replies bound the backlog by calling WaitBelow first.
type Output struct {
	rules *OutputRules
	conn  *Conn
	abort func(cause error)
	try   func(fd uintptr) bool // writeNow, bound once

	mu       sync.Mutex
	changed  sync.Cond
	queued   *Frames // not yet taken by the goroutine
	backlog  int     // queued, and being written
	flushed  int64   // of all backlogs so far
	flushing bool
	closed   bool

	// trying belongs to the goroutine while it runs, and otherwise to the holder of mu.
	trying []byte
}

// Init takes an abort that closes both the output and the socket, and does not block.
func (o *Output) Init(rules *OutputRules, conn *Conn, abort func(cause error)) {
	o.rules, o.conn, o.abort, o.try, o.changed.L = rules, conn, abort, o.writeNow, &o.mu
}

// Write sends frames, which it borrows, from the caller's goroutine if it can.
func (o *Output) Write(frames []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.flushing && !o.closed && len(frames) > 0 {
		frames = o.tryWrite(frames)
	}
	o.enqueue(frames)
}

// WriteSoon is Write for when more frames are likely to follow and can share a system call.
func (o *Output) WriteSoon(frames []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.enqueue(frames)
}

func (o *Output) enqueue(frames []byte) {
	if len(frames) == 0 || o.closed {
		return
	}
	if o.queued == nil {
		o.queued = o.rules.Frames.Get()
	}
	o.queued.Bytes = append(o.queued.Bytes, frames...)
	o.backlog += len(frames)
	o.rules.Budgets[0].Charge(len(frames))
	if !o.flushing {
		o.flushing = true
		go o.flush()
	}
}

// tryWrite returns what the socket did not take. An error shows again in writeSlowly.
func (o *Output) tryWrite(data []byte) (rest []byte) {
	o.trying = data
	_ = o.conn.raw.Write(o.try)
	rest, o.trying = o.trying, nil
	return rest
}

func (o *Output) writeNow(fd uintptr) (done bool) {
	if n, _ := o.conn.write(int(fd), o.trying); n > 0 {
		o.trying = o.trying[n:]
	}
	return true
}

func (o *Output) flush() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.queued != nil {
		next := o.queued
		o.queued = nil
		o.mu.Unlock()

		if rest := o.tryWrite(next.Bytes); len(rest) > 0 {
			if err := o.writeSlowly(rest); errors.Is(err, os.ErrDeadlineExceeded) {
				o.abort(ErrNotReading)
			} else if err != nil {
				// The reader may still find requests that the client sent before it left.
				o.Close()
			}
		}
		written := len(next.Bytes)
		o.rules.Frames.Put(next)
		o.rules.Budgets[0].Give(written)

		o.mu.Lock()
		o.backlog, o.flushed = o.backlog-written, o.flushed+int64(written)
		o.changed.Broadcast()
	}
	o.flushing = false
}

// writeSlowly waits for the client.
func (o *Output) writeSlowly(data []byte) error {
	stall := &budget.Stall{Evict: func() { o.abort(ErrEvicted) }}
	for _, pool := range o.rules.Budgets {
		defer pool.Resumed(stall)
	}
	for len(data) > 0 {
		for _, pool := range o.rules.Budgets {
			pool.Stalled(stall)
		}
		if err := o.conn.SetWriteDeadline(time.Now().Add(o.rules.Patience)); err != nil {
			return err
		}
		n, err := o.conn.Write(data[:min(len(data), ProgressBytes)])
		if err != nil {
			return err
		}
		data = data[n:]
	}
	return o.conn.SetWriteDeadline(time.Time{})
}

// IsBelow reports whether fewer than this many bytes are unwritten.
func (o *Output) IsBelow(bytes int) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.backlog < bytes
}

// WaitBelow returns when fewer than this many bytes are unwritten, or none ever will be.
func (o *Output) WaitBelow(bytes int) { o.WaitBelowUntil(context.Background(), bytes) }

// WaitBelowUntil is WaitBelow that also ends with ctx.
func (o *Output) WaitBelowUntil(ctx context.Context, bytes int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.wait(ctx, func() bool { return o.backlog < bytes })
}

// Drain returns when all that is unwritten now has been written, whatever is added meanwhile.
func (o *Output) Drain(ctx context.Context) {
	o.mu.Lock()
	defer o.mu.Unlock()
	end := o.flushed + int64(o.backlog)
	o.wait(ctx, func() bool { return o.flushed >= end })
}

func (o *Output) wait(ctx context.Context, done func() bool) {
	if done() {
		return
	}
	defer context.AfterFunc(ctx, func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.changed.Broadcast()
	})()
	for !done() && !o.closed && ctx.Err() == nil {
		o.changed.Wait()
	}
}

// Close drops all later frames.
func (o *Output) Close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
	o.changed.Broadcast()
}

// Closed reports whether frames are dropped, after Close or a failed write.
func (o *Output) Closed() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.closed
}

// WaitStopped returns when the goroutine has ended.
func (o *Output) WaitStopped() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.flushing {
		o.changed.Wait()
	}
}
