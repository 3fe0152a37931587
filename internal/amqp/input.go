package amqp

import (
	"errors"
	"os"
	"time"

	"github.com/plaitmq/plaitmq/internal/amqp/wire"
	"github.com/plaitmq/plaitmq/internal/socket"
)

// readFrames returns why the connection ends: an exception to send, errGoodbye, or the socket's error.
func (c *conn) readFrames() error {
	err := c.attend()
	if err == nil {
		err = c.greet()
	}
	for err == nil {
		c.ahead = c.in.Data
		stranger := c.expected == wire.ConnectionStartOK
		err = c.handleFrames()
		if c.keepAhead(); stranger && c.expected != wire.ConnectionStartOK {
			c.in.UseBudget(c.server.budgets.reads, readBufferBytes)
		}
		if err == nil {
			err = c.flushPublishes()
		}
		if err == nil {
			err = c.read()
		}
	}
	return err
}

func (c *conn) keepAhead() {
	if len(c.ahead) < len(c.in.Data) {
		c.in.Data = c.in.Data[:copy(c.in.Data, c.ahead)]
	}
	c.ahead = nil
}

// read waits for more bytes, and meanwhile does what other goroutines ask for.
func (c *conn) read() error {
	if had := len(c.in.Data); had > 0 && had == cap(c.in.Data) {
		if err := c.in.Grow(c.ctx); err != nil {
			return err
		}
	}
	if c.replied > 0 && c.server.budgets.writesAreShort() {
		c.awaitClient()
	}
	for {
		if c.mayRead() {
			had := len(c.in.Data)
			c.noteStall(had > 0 || c.contentBytes > 0)
			c.waiting.Store(true)
			err := c.in.Fill()
			c.waiting.Store(false)
			if c.moved += len(c.in.Data) - had; !isWaking(err) {
				return err
			}
		} else if socket.Sleep(c.ctx, recheck); c.out.Closed() {
			return os.ErrClosed
		}
		if err := c.attend(); err != nil {
			return err
		}
	}
}

// wake makes the reading goroutine attend.
func (c *conn) wake() { _ = c.socket.SetReadDeadline(time.Unix(1, 0)) } // fails only once closed

func isWaking(err error) bool { return errors.Is(err, os.ErrDeadlineExceeded) }

func (c *conn) attend() error {
	// First, so that a later wake is not lost.
	deadline := c.deadline
	if c.blockage.told {
		deadline = time.Now().Add(recheck)
	}
	if err := c.socket.SetReadDeadline(deadline); err != nil {
		return err
	} else if e := c.interruption.Load(); e != nil {
		return e
	} else if !c.deadline.IsZero() && !time.Now().Before(c.deadline) {
		c.abort(errors.New("the handshake took too long"))
		return os.ErrClosed
	}
	if err := c.closeOverdue(); err != nil {
		return err
	}
	return c.unblock()
}

// noteStall lets others have the memory of a client that stops in the middle of a message.
func (c *conn) noteStall(holdsMemory bool) {
	b := &c.server.budgets
	if stalled := c.stalled.Load(); holdsMemory && (!stalled || c.moved >= socket.ProgressBytes) {
		c.moved = 0
		c.stalled.Store(true)
		b.reads.Stalled(&c.stall)
		if c.contentBytes > 0 {
			b.contents.Stalled(&c.stall)
		}
	} else if !holdsMemory && stalled {
		c.stalled.Store(false)
		b.reads.Resumed(&c.stall)
		b.contents.Resumed(&c.stall)
	}
}

func (c *conn) evict() {
	if c.waiting.Load() && c.stalled.Load() {
		go c.abort(socket.ErrEvicted) // closing waits for a read, and this may be called within one
		return
	}
	// It is the broker that keeps it waiting, so its time starts again.
	c.server.budgets.reads.Resumed(&c.stall)
	c.server.budgets.contents.Resumed(&c.stall)
	c.stalled.Store(false)
}

func (c *conn) nextFrame() (_ wire.Frame, found bool, _ error) {
	// Like RabbitMQ, it forgives a client that leaves the overhead out of its sum.
	f, size, err := wire.Next(c.ahead, c.frameBytes)
	c.ahead = c.ahead[size:]
	return f, size > 0, err
}

// handleFrames handles each whole frame of c.ahead.
func (c *conn) handleFrames() error {
	for {
		f, found, err := c.nextFrame()
		if err != nil {
			return exceptionOf(err, 0)
		} else if !found {
			return nil
		}
		if err = c.handleFrame(f); errors.Is(err, errHold) {
			c.hold(f)
		} else if err != nil {
			return err
		}
		if c.replied >= maxRepliedBytes {
			c.awaitClient()
		}
	}
}

// awaitClient holds back a client that does not read what it asks for.
func (c *conn) awaitClient() {
	c.mu.Lock()
	c.push()
	c.mu.Unlock()
	c.out.Drain(c.server.ctx)
	c.replied = 0
}

func (c *conn) handleFrame(f wire.Frame) error {
	method := f.Method()
	switch {
	case method == 0 && f.Type != wire.TypeHeader && f.Type != wire.TypeBody && (f.Type != wire.TypeHeartbeat || len(f.Payload) > 0):
		return raise(frameError, "unknown frame of type %d and %d bytes", f.Type, len(f.Payload))
	case f.Channel == 0 && f.Type == wire.TypeHeartbeat:
		return nil
	case f.Channel == 0 && method != 0:
		err := c.handleMethod(method, f.Fields())
		if err == nil || errors.Is(err, errGoodbye) || errors.Is(err, errHold) {
			return err
		}
		return exceptionOf(err, method)
	case f.Channel == 0 || f.Type == wire.TypeHeartbeat || c.expected != 0:
		return raise(unexpectedFrame, "frame of type %d on channel %d", f.Type, f.Channel)
	}
	ch := c.channels[f.Channel]
	if ch == nil {
		if err := c.openChannel(f); err != nil {
			return exceptionOf(err, method)
		}
		return nil
	}
	err := ch.handleFrame(f, method)
	if err == nil || errors.Is(err, errHold) {
		return err
	} else if method == 0 {
		method = wire.BasicPublish
	}
	return ch.fail(exceptionOf(err, method))
}
