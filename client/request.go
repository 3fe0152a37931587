package client

import (
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/format/kafka"
	"github.com/plaitmq/plaitmq/internal/message"
)

// maxRequestItems is the most batches and single messages that the broker takes with a stamp.
const maxRequestItems = 1024

// maxBatchedHeadBytes is so small that a key and headers fit into a dead letter however they are escaped.
// The broker checks larger ones only in a message that travels alone.
const maxBatchedHeadBytes = 4 << 10

// outgoing is a message on its way.
type outgoing struct {
	Routed
	producerGroup string // of a half message
	size          int
	awaited       bool      // by a caller of Send
	batch         *batching // nil unless it is from SendBatch
	done          func(Receipt, error)
}

// travelsAlone is true of a message that has something which a Kafka batch has no place for, or that the broker must check.
func (o *outgoing) travelsAlone() bool {
	return o.ID != "" || o.Delay != 0 || !o.DeliverAt.IsZero() || o.producerGroup != "" || o.size-len(o.Body) > maxBatchedHeadBytes
}

// request is messages to one topic, in as few Kafka batches as keep each queue's order.
type request struct {
	items  []*pb.NewMessage
	places []place // of each message

	open    map[int]*batch // by queue
	batches []*batch       // the first used are in use
	used    int
	scratch message.Message
	text    []byte
}

// place is where a message is in a request.
type place struct{ item, index int32 }

type batch struct {
	kafka.Builder
	bytes       []byte
	item, count int32
}

var requests = sync.Pool{New: func() any { return &request{open: map[int]*batch{}} }}

// encode takes as many of the messages as fit, which is at least one.
func encode(messages []outgoing, batchBytes int) *request {
	r := requests.Get().(*request)
	r.scratch.BornAtMs = time.Now().UnixMilli()
	var b *batch
	for i := range messages {
		o := &messages[i]
		if i == 0 || o.Queue != messages[i-1].Queue {
			b = r.open[o.Queue]
		}
		if alone := o.travelsAlone(); alone || b == nil || len(b.bytes)+o.size > batchBytes {
			if len(r.items) == maxRequestItems {
				break
			} else if alone {
				r.places, r.items = append(r.places, place{item: int32(len(r.items))}), append(r.items, single(o))
				b = nil
				delete(r.open, o.Queue)
				continue
			}
			b = r.begin(o.Queue)
		}
		b.bytes = b.Add(b.bytes, r.view(&o.Message))
		r.places, b.count = append(r.places, place{b.item, b.count}), b.count+1
	}
	for _, b := range r.batches[:r.used] {
		b.End(b.bytes)
		r.items[b.item].KafkaBatch = b.bytes
	}
	return r
}

func (r *request) begin(queue int) *batch {
	if r.used == len(r.batches) {
		r.batches = append(r.batches, new(batch))
	}
	b := r.batches[r.used]
	b.bytes, b.item, b.count = b.Begin(b.bytes[:0], 0, 0), int32(len(r.items)), 0
	r.items, r.open[queue], r.used = append(r.items, &pb.NewMessage{Queue: new(int32(queue))}), b, r.used+1
	return b
}

// view lasts until the next call.
func (r *request) view(m *Message) *message.Message {
	r.text = r.text[:0]
	borrow := func(text string) []byte {
		r.text = append(slices.Grow(r.text, 1), text...) // never nil, which would be null
		return r.text[len(r.text)-len(text):]
	}
	v := &r.scratch
	v.Key, v.Tag, v.Body, v.Headers = nil, nil, m.Body, v.Headers[:0]
	if m.Key != "" {
		v.Key = borrow(m.Key)
	}
	if m.Tag != "" {
		v.Tag = borrow(m.Tag)
	}
	if m.Body == nil { // a null one would delete its key from a compacted topic
		v.Body = []byte{}
	}
	for name, value := range m.Headers {
		v.Headers = append(v.Headers, message.Header{Name: borrow(name), Value: borrow(value)})
	}
	return v
}

func single(o *outgoing) *pb.NewMessage {
	m := &pb.NewMessage{Queue: new(int32(o.Queue)), Body: o.Body, Tag: o.Tag, Id: o.ID, OrderKey: escape(o.Key), ProducerGroup: escape(o.producerGroup)}
	if m.Keys = strings.Split(m.OrderKey, " "); o.Key == "" {
		m.Keys = nil
	} else if slices.Contains(m.Keys, "") {
		m.Keys = []string{string(message.AppendEscaped(nil, []byte(o.Key)))}
	}
	if len(o.Headers) > 0 {
		m.Headers = make(map[string]string, len(o.Headers))
		for name, value := range o.Headers {
			m.Headers[escape(name)] = escape(value)
		}
	}
	if o.Delay != 0 {
		m.Schedule = &pb.NewMessage_Delay{Delay: durationpb.New(o.Delay)}
	} else if !o.DeliverAt.IsZero() {
		m.Schedule = &pb.NewMessage_DeliverAt{DeliverAt: timestamppb.New(o.DeliverAt)}
	}
	return m
}

// receipt is that of one of the request's messages.
func (r *request) receipt(answer *pb.SendResponse, at int) Receipt {
	p := r.places[at]
	given := answer.GetReceipts()[p.item]
	receipt := Receipt{Queue: int(given.GetQueue()), Offset: -1, TimerID: given.GetTimerId(), transactionID: given.GetTransactionId()}
	if given.Offset != nil {
		receipt.Offset = given.GetOffset() + int64(p.index)
	}
	return receipt
}

func (r *request) release() {
	clear(r.items)
	clear(r.open)
	r.items, r.places, r.used, r.scratch.Body = r.items[:0], r.places[:0], 0, nil
	requests.Put(r)
}
