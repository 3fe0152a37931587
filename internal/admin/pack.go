package admin

import (
	"slices"
	"sync"

	"github.com/plaitmq/plaitmq/api/packed"
	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/message"
)

var packedPool = sync.Pool{New: func() any { return new(pb.PackedMessages) }}

// packedMessages returns the call's own, empty. They last until its answer is written.
func (c *call) packedMessages() *pb.PackedMessages {
	if c.packed == nil {
		c.packed = packedPool.Get().(*pb.PackedMessages)
	}
	c.packed.Count, c.packed.Heads, c.packed.Bodies = 0, c.packed.Heads[:0], c.packed.Bodies[:0]
	return c.packed
}

// packer is memory for one message at a time.
type packer struct {
	decoded message.Message
	head    packed.Head[[]byte]
}

// pack hands over a record that cannot be decoded as it is stored, with a header that says why.
func (a *answer) pack(queue broker.Queue, stored *message.Stored, back int) {
	m, h := &a.decoded, &a.head
	if err := broker.Decode(stored, m); err != nil {
		m.Headers = append(m.Headers, message.Header{Name: []byte(message.UndecodedHeader), Value: []byte(err.Error())})
	}
	if h.Key = m.Key; len(m.Headers) > 0 {
		m.Headers = slices.DeleteFunc(m.Headers, func(header message.Header) bool {
			if string(header.Name) == broker.OrderKeyHeader {
				h.Key = header.Value
				return true
			}
			return string(header.Name) == broker.IdentityHeader || string(header.Name) == broker.ProducerGroupHeader
		})
	}
	h.Queue, h.Offset, h.StoredAtMs, h.Back = queue.Number, stored.Offset, stored.StoredAtMs, back
	h.Identity, h.ID, h.Tag, h.HeaderCount = a.identities.Append(h.Identity[:0], queue.Topic, stored), m.ID, m.Tag, len(m.Headers)
	packed.Append(a.packed, h, m.Body)
	for _, header := range m.Headers {
		packed.AppendHeader(a.packed, header.Name, header.Value)
	}
}
