package rocketmq

import (
	"bytes"
	"fmt"
	"io"
	"time"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/budget"
	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting"
	"github.com/plaitmq/plaitmq/internal/socket"
)

const readBufferBytes = 64 << 10

// readRequests handles frames until the connection is no longer readable.
func (c *conn) readRequests() error {
	for atNewFrame := true; ; {
		if atNewFrame {
			if err := c.awaitFrame(); err != nil {
				return err
			}
		}
		wasEmpty := len(c.in.Data) == 0
		if err := c.in.Fill(); err != nil {
			return err
		}
		handled, err := c.handleFrames()
		if err != nil {
			return err
		}
		c.flushRounds()
		if c.in.Small && !c.login.stranger {
			c.in.Small = false
			_ = c.in.Grow(c.server.noWait) // without room, the small buffer serves
		}
		// Neither may keep a buffer alive while the connection is idle.
		clear(c.frame.Fields[:cap(c.frame.Fields)])
		c.frame.Body, c.frame.Remark = nil, nil
		atNewFrame = handled || wasEmpty
	}
}

// flushRounds hands over what one read has brought. Acks go first, as sends may have to wait.
func (c *conn) flushRounds() {
	c.flushAcks()
	c.flushSends()
}

// awaitFrame holds back a client that does not read its replies, then starts the
// clock for its next frame. Trickling in bytes does not restart that clock.
func (c *conn) awaitFrame() error {
	if c.login.stranger || c.server.budgets.replies.Exhausted() {
		c.out.WaitBelow(1)
	} else {
		c.out.WaitBelow(maxBacklogBytes)
	}
	if len(c.in.Data) == 0 {
		return c.allowReading(c.server.limits.silence)
	}
	return c.allowReading(c.server.limits.transfer)
}

func (c *conn) allowReading(d time.Duration) error {
	deadline := c.login.deadline
	if deadline.IsZero() {
		deadline = time.Now().Add(d)
	}
	err := c.socket.SetReadDeadline(deadline)
	// In this order, so that the deadline set by stopReading is never overwritten unnoticed.
	if c.server.isClosing() {
		return errShuttingDown
	} else if c.login.ended.Load() {
		return errNoLogin
	}
	return err
}

// handleFrames handles each whole frame in the buffer, and keeps what is left.
func (c *conn) handleFrames() (handled bool, err error) {
	defer c.writeGathered()
	rest := c.in.Data
	for len(rest) >= remoting.PrefixBytes {
		headerEnd, frameEnd, err := remoting.Sizes(rest)
		if err != nil {
			return false, err
		}
		if frameEnd > len(rest) {
			if len(rest) == cap(c.in.Data) {
				c.writeGathered()
				return true, c.handleLargeFrame(headerEnd, frameEnd)
			}
			break
		}
		if err := c.handleFrame(rest[:frameEnd]); err != nil {
			return false, err
		}
		rest, handled = rest[frameEnd:], true
	}
	if handled {
		c.in.Data = c.in.Data[:copy(c.in.Data, rest)]
	}
	return handled, nil
}

// handleLargeFrame takes a frame that has filled the buffer and goes on.
func (c *conn) handleLargeFrame(headerEnd, frameEnd int) error {
	start, pool := c.in.Data, c.server.budgets.sends
	c.in.Data = start[:0]
	if err := c.allowReading(c.server.limits.transfer); err != nil {
		return err
	}
	if c.login.stranger {
		pool = c.server.budgets.strangers
	}
	if headerEnd > len(start) {
		// Only a send has so long a header. Without its id, it cannot be refused.
		if err := c.reserve(pool, frameEnd); err != nil {
			return err
		}
		return c.readLargeFrame(start, frameEnd, pool)
	}

	var peeked remoting.Frame
	if err := peeked.Decode(bytes.Clone(start[:headerEnd])); err != nil {
		return err
	}
	refusal := c.checkBodySize(frameEnd - headerEnd)
	if !isSend(peeked.Code) || peeked.Flag&remoting.FlagResponse != 0 {
		pool, refusal = c.server.budgets.control, checkControlSize(frameEnd-headerEnd)
	}
	if c.login.stranger {
		if pool = c.server.budgets.strangers; peeked.Get(remoting.AccessKeyField) == nil {
			refusal = errUnsigned
		}
	}
	if refusal == nil {
		refusal = c.reserve(pool, frameEnd)
	}
	if refusal == nil {
		return c.readLargeFrame(start, frameEnd, pool)
	}
	if peeked.Flag&remoting.FlagResponse != 0 {
		c.questions.fail(peeked.Opaque, refusal)
	} else {
		c.refuse(peeked.Header, refusal)
	}
	_, err := io.CopyN(io.Discard, c.socket, int64(frameEnd-len(start)))
	return err
}

// readLargeFrame reads and handles the rest of a frame, and gives its size back to pool.
func (c *conn) readLargeFrame(start []byte, size int, pool *budget.Pool) error {
	defer pool.Give(size)
	room := size
	if c.login.stranger { // it gets memory as it sends
		room = min(size, socket.ProgressBytes)
	}
	frame := append(make([]byte, 0, room), start...)
	stall := &budget.Stall{Evict: c.evict}
	var err error
	for at := len(frame); at < size && err == nil; at = len(frame) {
		if at == cap(frame) {
			frame = append(make([]byte, 0, min(size, 4*at)), frame...)
		}
		frame = frame[:min(at+socket.ProgressBytes, cap(frame))]
		pool.Stalled(stall)
		_, err = io.ReadFull(c.socket, frame[at:])
		c.in.Reads.Add(1)
	}
	pool.Resumed(stall)
	if err != nil {
		return err
	}
	defer c.flushRounds()
	return c.handleFrame(frame)
}

func checkControlSize(bodyBytes int) error {
	if bodyBytes > maxControlBody {
		return fmt.Errorf("%w: a request body of %d bytes, limit %d", errBadRequest, bodyBytes, maxControlBody)
	}
	return nil
}

func (c *conn) checkBodySize(bodyBytes int) error {
	if limit := c.server.options.Broker.MaxMessageBytes(); bodyBytes > limit {
		return fmt.Errorf("%w: a body of %d bytes, limit %d; send less or raise --max-message-size",
			broker.ErrTooLarge, bodyBytes, limit)
	}
	return nil
}
