package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/filter"
	format "github.com/plaitmq/plaitmq/internal/format/rocketmq"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting"
	"github.com/plaitmq/plaitmq/internal/socket"
)

const (
	// pullHeaderRoom is left in front of the records, so that they are copied only once.
	pullHeaderRoom = 384
	// gatherBytes is the size at which gathered replies are written.
	gatherBytes = 128 << 10
	// inflationBytes covers an inflated body, its copy in the reply and the decoder's window.
	inflationBytes = 3 * format.MaxInflatedBytes
	// firstJavaWithCodecs is 4.9.4, which brought LZ4 and zstd.
	firstJavaWithCodecs = 401
)

// errMustWait says that a pull needs more memory than the reading goroutine may wait for.
var errMustWait = errors.New("the pull must wait for memory")

// reservation is the memory that an ordinary reply to p can take.
func (p *pull) reservation() int {
	return pullHeaderRoom + p.maxBytes + p.maxCount*format.MaxRecordGrowth
}

// pullReply gathers the records of one reply.
type pullReply struct {
	visit   func(*message.Stored) // add, bound once
	payload format.Payload
	pullReplyState
}

type pullReplyState struct {
	conn  *conn
	out   *socket.Frames
	place format.Place
	extra int // reserved beyond the pull's own reservation

	gathers              bool // it is made on the reading goroutine
	zlibOnly, mayInflate bool
	fullAt               int

	count   int
	next    int64
	blocked bool // the message at next is for other members
	bounds  broker.Bounds
	// Once stopped, later records are left for the next pull.
	stopped bool
	err     error
}

var pullReplies sync.Pool

func newPullReply(c *conn, p *pull) *pullReply {
	r, ok := pullReplies.Get().(*pullReply)
	if !ok {
		r = new(pullReply)
		r.visit = r.add
	}
	r.conn, r.out, r.place = c, pullBuffers.Get(), c.placeIn(p.queue)
	r.out.Bytes = slices.Grow(r.out.Bytes, pullHeaderRoom)[:pullHeaderRoom]
	r.zlibOnly = knowsOnlyZlib(p.header)
	r.fullAt = p.reservation()
	return r
}

func knowsOnlyZlib(client remoting.Header) bool {
	return client.Language != remoting.Java || client.Version < firstJavaWithCodecs
}

func (r *pullReply) release() {
	pullBuffers.Put(r.out)
	if r.extra > 0 {
		r.conn.server.budgets.replies.Give(r.extra)
	}
	r.pullReplyState = pullReplyState{}
	r.payload.Reset()
	pullReplies.Put(r)
}

// read gathers records. If the first is large or must be inflated, it reserves
// more and reads again.
func (r *pullReply) read(ctx context.Context, p *pull, wantedByOthers filter.Filter, mayWait bool) error {
	request := broker.ReadRequest{
		Queue: p.queue, Offset: p.offset, MaxCount: p.maxCount, MaxBytes: p.maxBytes, Filter: p.filter, StopAt: wantedByOthers,
		Via: broker.ViaRocketMQ,
	}
	r.conn.limitPull(p, &request)
	for {
		result, err := r.conn.session.Read(ctx, request, r.visit)
		if err != nil {
			return err
		}
		r.bounds = result.Bounds
		if !r.stopped {
			r.next, r.blocked = result.Next, result.Stopped
		}
		var more int
		switch {
		case r.count > 0:
			return nil
		case r.err != nil:
			return r.err
		case r.stopped:
			more, r.mayInflate, r.stopped = inflationBytes, true, false
		case result.NeedBytes > 0:
			more, request.MaxBytes = 2*result.NeedBytes, result.NeedBytes // as read, and in the reply
		default:
			return nil
		}
		if err := r.reserve(more, mayWait); err != nil {
			return err
		}
	}
}

func (r *pullReply) reserve(bytes int, mayWait bool) error {
	pool := r.conn.server.budgets.replies
	if mayWait {
		if err := r.conn.reserve(pool, bytes); err != nil {
			return err
		}
	} else if !pool.TryTake(bytes) {
		return errMustWait
	}
	r.extra += bytes
	return nil
}

func (r *pullReply) add(stored *message.Stored) {
	if r.stopped {
		return
	}
	payload := &r.payload
	r.err = parseStored(stored, payload, &r.place)
	inflate := r.err == nil && r.zlibOnly && payload.NeedsNewerCodec()
	// An inflated body may fill a frame, so only one that leaves room joins others.
	const inflatedRoom = remoting.MaxFrameBytes - format.MaxInflatedBytes - 2*format.MaxPropertiesBytes
	// A converted message can grow as well.
	full := (r.mayInflate || stored.Format != message.FormatRocketMQ) && r.count > 0 && len(r.out.Bytes) >= min(r.fullAt, inflatedRoom)
	if r.err != nil || inflate && !r.mayInflate || full {
		r.stopped, r.next = true, stored.Offset
		return
	}
	if inflate {
		// A body that cannot be inflated goes out as it is, rather than block the queue.
		_ = payload.Inflate()
	}
	r.out.Bytes = payload.AppendRecord(r.out.Bytes, &r.place)
	r.count++
}

func (r *pullReply) send(p *pull, code int32) {
	frame := r.out.Bytes
	header := appendPullHeader(frame[:0], p, code, r.next, r.bounds, len(frame)-pullHeaderRoom)
	frame = frame[pullHeaderRoom-len(header):]
	copy(frame, header)
	if r.gathers {
		r.conn.gather(frame)
	} else {
		r.conn.out.Write(frame)
	}
}

// gather lets the replies to the pulls of one read share a write, which saves both
// sides a wake-up for each. Only the reading goroutine calls it.
func (c *conn) gather(frame []byte) {
	if len(frame) >= gatherBytes {
		c.out.Write(frame)
		return
	}
	if c.gathered == nil {
		c.gathered = pullBuffers.Get()
	}
	if c.gathered.Bytes = append(c.gathered.Bytes, frame...); len(c.gathered.Bytes) >= gatherBytes {
		c.writeGathered()
	}
}

func (c *conn) writeGathered() {
	if c.gathered != nil {
		c.out.Write(c.gathered.Bytes)
		pullBuffers.Put(c.gathered)
		c.gathered = nil
	}
}

func appendPullHeader(dst []byte, p *pull, code int32, next int64, bounds broker.Bounds, bodyBytes int) []byte {
	var b remoting.Builder
	b.Begin(dst, replyTo(p.header, code), "")
	b.Int("nextBeginOffset", next)
	b.Int("minOffset", bounds.Start)
	b.Int("maxOffset", bounds.End)
	b.Int("suggestWhichBrokerId", 0)
	return b.End(bodyBytes)
}

func (c *conn) placeIn(q broker.Queue) format.Place {
	return format.Place{Topic: q.Topic.Name, Queue: int32(queueID(q)), StoreHost: c.storeHostOf(q)}
}

// parseStored readies a stored message for AppendRecord, and completes its place.
func parseStored(stored *message.Stored, payload *format.Payload, place *format.Place) error {
	if len(place.Topic) > format.MaxTopicBytes {
		return fmt.Errorf("%w: RocketMQ clients cannot read a topic whose name is above %d characters",
			errUnsupported, format.MaxTopicBytes)
	}
	place.Offset, place.StoredAtMs = stored.Offset, stored.StoredAtMs
	place.Locator = broker.Locator(stored.Queue, stored.Offset)
	return broker.AsRocketMQ(stored, payload)
}
