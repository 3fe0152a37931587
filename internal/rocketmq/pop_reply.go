package rocketmq

import (
	"cmp"
	"slices"
	"strconv"
	"sync"

	"github.com/plaitmq/plaitmq/internal/broker"
	format "github.com/plaitmq/plaitmq/internal/format/rocketmq"
	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting"
)

const (
	propertyReceipt = "POP_CK"
	// maxReceiptSpan bounds the bit set of a batch ack, which reaches from a receipt's start to its offset.
	maxReceiptSpan = 1 << 15
)

var popLeases = sync.Pool{New: func() any { return new(broker.Leases) }}

func (p *pop) release(leases *broker.Leases) {
	p.releaseMemory()
	if leases.Bytes <= maxPullBytes {
		clear(leases.Messages)
		leases.Messages = leases.Messages[:0] // the next pop may end before the engine has reset it
		popLeases.Put(leases)
	}
}

// popHeaderRoom is left in front of the records. It is enough if each message has a queue of its own.
func popHeaderRoom(messages int) int { return pullHeaderRoom + 80*messages }

func (p *pop) sendNothing() {
	out := smallBuffers.Get()
	b := p.beginReply(out.Bytes, codePollTimedOut, &receipt{})
	out.Bytes = b.End(0)
	p.conn.out.Write(out.Bytes)
	smallBuffers.Put(out)
}

func (p *pop) beginReply(dst []byte, code int32, shared *receipt) (b remoting.Builder) {
	b.Begin(dst, replyTo(p.header, code), "")
	shared.describe(&b)
	b.Int("restNum", 0) // Java insists on the field, and does not act on it
	return b
}

// sendMessages leaves out those that cannot be converted, which count as failed once their time is up.
func (p *pop) sendMessages(leases *broker.Leases) (err error) {
	c, out, room := p.conn, pullBuffers.Get(), popHeaderRoom(len(leases.Messages))
	defer pullBuffers.Put(out)
	out.Bytes = slices.Grow(out.Bytes, room+leases.Bytes+len(leases.Messages)*format.MaxRecordGrowth)[:room]
	slices.SortFunc(leases.Messages, func(a, b broker.Leased) int {
		return cmp.Or(cmp.Compare(a.Queue, b.Queue), cmp.Compare(a.Offset, b.Offset))
	})

	r := receipt{popTimeMs: leases.FromMs, invisibleMs: p.request.For.Milliseconds(), token: int64(leases.Token)}
	var payload format.Payload
	var place format.Place
	starts, offsets := make([]byte, 0, 256), make([]byte, 0, 512)
	var listed broker.Queue
	count, isPush := 0, c.isPushMember(p.groupName)
	for i := range leases.Messages {
		m := &leases.Messages[i]
		if m.In != listed {
			place = p.placeIn(m.In, &r)
		}
		if err = parseStored(&m.Stored, &payload, &place); err != nil {
			continue
		}
		if r.offset, place.Redeliveries = m.Offset, int32(m.Attempt-1); m.In != listed {
			listed, r.start = m.In, m.Offset
			starts, offsets = strconv.AppendInt(r.appendQueue(starts), r.start, 10), r.appendQueue(offsets)
		} else {
			offsets = append(offsets, ',')
		}
		offsets = strconv.AppendInt(offsets, m.Offset, 10)
		// A client keeps a receipt that the message brings, and otherwise makes it from the header.
		if r.redeliveries = 0; isPush {
			r.redeliveries = int64(place.Redeliveries)
		}
		if r.retried || r.redeliveries > 0 || r.offset-r.start >= maxReceiptSpan || payload.MayHaveProperty(propertyReceipt) {
			own := r
			own.start = r.offset
			payload.SetProperty(propertyReceipt, string(own.appendTo(nil, c.lane)))
		}
		out.Bytes, count = payload.AppendRecord(out.Bytes, &place), count+1
	}
	if count == 0 {
		return err
	}
	b := p.beginReply(out.Bytes[:0], codeSuccess, &r)
	b.Text("startOffsetInfo", borrow(starts))
	b.Text("msgOffsetInfo", borrow(offsets))
	header := b.End(len(out.Bytes) - room)
	frame := out.Bytes[room-len(header):]
	copy(frame, header)
	p.client.Charge(broker.Reading, p.request.Queues[0].Topic, len(out.Bytes)-room, count)
	c.out.Write(frame)
	return nil
}

// placeIn also points r at the queue. A retry appears as a message of the topic that was popped.
func (p *pop) placeIn(q broker.Queue, r *receipt) format.Place {
	place := p.conn.placeIn(q)
	if r.retried = q.Topic.Name != p.topic; r.retried {
		place.Topic, place.Queue = p.topic, int32(q.Number)
	}
	r.queue = int64(place.Queue)
	return place
}

// appendQueue begins an entry of startOffsetInfo or msgOffsetInfo.
func (r *receipt) appendQueue(list []byte) []byte {
	if len(list) > 0 {
		list = append(list, ';')
	}
	return append(strconv.AppendInt(append(list, retryMark(r.retried), ' '), r.queue, 10), ' ')
}
