package rocketmq5

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/plaitmq/plaitmq/internal/budget"
	pb "github.com/plaitmq/plaitmq/internal/rocketmq5/messagingpb"
	"github.com/plaitmq/plaitmq/internal/socket"
)

// frameReader is gRPC's stream beneath RecvMsg, which would take in a whole request before anybody
// could ask for its size. grpc-go does not promise these methods; every test here fails without them.
type frameReader interface {
	ReadMessageHeader(header []byte) error
	Read(bytes int) (mem.BufferSlice, error)
}

// A request up to this size needs no budget: the limit on calls bounds them all.
const smallRequestBytes = 4 << 10

var buffers = socket.FramePool{KeepBytes: 1 << 20}

// withRequest lends the next request to serve.
func (c *call) withRequest(limit int, serve func(*call, []byte) error) error {
	header := make([]byte, 5)
	if c.frames.ReadMessageHeader(header) != nil {
		return errBroken
	}
	size := int(binary.BigEndian.Uint32(header[1:]))
	if header[0] != 0 {
		return refuse(pb.Code_BAD_REQUEST, "gRPC's own compression is not supported")
	} else if size > limit {
		return refuse(pb.Code_PAYLOAD_TOO_LARGE, "a request of %d bytes, limit %d; send less at once", size, limit)
	}

	var parts mem.BufferSlice
	var err error
	if pool := c.server.budgets.requests; size <= smallRequestBytes {
		parts, err = c.frames.Read(size)
	} else {
		if err := c.take(pool, size); err != nil {
			return err
		}
		defer pool.Give(size)
		stall := &budget.Stall{Evict: c.conn.evict}
		pool.Stalled(stall)
		parts, err = c.frames.Read(size)
		pool.Resumed(stall)
	}
	if err != nil {
		return errBroken
	} else if len(parts) == 1 {
		defer parts.Free()
		return serve(c, parts[0].ReadOnlyData())
	}
	whole := buffers.Get()
	defer buffers.Put(whole)
	whole.Bytes = slices.Grow(whole.Bytes, size)[:size]
	parts.CopyTo(whole.Bytes)
	parts.Free()
	return serve(c, whole.Bytes)
}

func (c *call) take(pool *budget.Pool, bytes int) error {
	if pool.TryTake(bytes) {
		return nil
	}
	ctx, cancel := context.WithTimeout(c.ctx, c.server.limits.hold)
	defer cancel()
	if pool.Take(ctx, bytes) != nil {
		return errNoMemory
	}
	return nil
}

// awaitRoomToReply comes before a call makes a reply that may be large.
func (c *call) awaitRoomToReply() error {
	pool := c.server.budgets.replies
	if !pool.Exhausted() {
		return nil
	} else if err := c.take(pool, 1); err != nil {
		return err
	}
	pool.Give(1)
	return nil
}

func (c *call) reply(response proto.Message) error {
	size := proto.Size(response)
	encoder := proto.MarshalOptions{UseCachedSize: true}
	if mem.IsBelowBufferPoolingThreshold(size) {
		encoded, err := encoder.MarshalAppend(make([]byte, 0, size), response)
		if err != nil {
			return err
		}
		return c.write(mem.SliceBuffer(encoded))
	}
	frame := buffers.Get()
	var err error
	if frame.Bytes, err = encoder.MarshalAppend(frame.Bytes, response); err != nil {
		return err
	}
	return c.write(c.conn.lend(frame))
}

// write takes over a reference to one encoded message.
func (c *call) write(message mem.Buffer) error {
	if c.stream.SendMsg(message) != nil {
		return errBroken
	}
	return nil
}

// lend hands a frame to gRPC, and charges for it until it has been written.
func (c *conn) lend(frame *socket.Frames) mem.Buffer {
	if mem.IsBelowBufferPoolingThreshold(cap(frame.Bytes)) {
		return mem.SliceBuffer(frame.Bytes) // gRPC would not give it back
	}
	c.changeUnwritten(cap(frame.Bytes))
	return mem.NewBuffer(&frame.Bytes, &loan{c, frame})
}

// loan is a pool of one buffer.
type loan struct {
	conn  *conn
	frame *socket.Frames
}

func (*loan) Get(length int) *[]byte { return new(make([]byte, length)) }

func (l *loan) Put(*[]byte) {
	l.conn.changeUnwritten(-cap(l.frame.Bytes))
	buffers.Put(l.frame)
}

// rawCodec passes on messages that are encoded already.
type rawCodec struct{}

func (rawCodec) Name() string { return "proto" }

func (rawCodec) Marshal(message any) (mem.BufferSlice, error) {
	return mem.BufferSlice{message.(mem.Buffer)}, nil
}

func (rawCodec) Unmarshal(mem.BufferSlice, any) error { return errors.ErrUnsupported }
