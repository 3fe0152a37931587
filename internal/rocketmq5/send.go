package rocketmq5

import (
	"slices"
	"strings"
	"sync"
	"time"
	"unsafe"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	format "github.com/plaitmq/plaitmq/internal/format/rocketmq"
	"github.com/plaitmq/plaitmq/internal/message"
	pb "github.com/plaitmq/plaitmq/internal/rocketmq5/messagingpb"
)

// maxDelay is the longest that a rate limit holds a reply back. It is short of the 3 s for which a producer waits.
const maxDelay = 2 * time.Second

// sending is one send on its way. It is used again.
type sending struct {
	batch   broker.Batch
	message incoming
	record  message.Record
	topic   *catalog.Topic
	queue   broker.Queue // of all that have no message group
	entries []sendEntry

	offsets []int64
	err     error
	done    chan struct{}
	finish  func([]int64, error) // noteOutcome, bound once
}

type sendEntry struct {
	id    []byte // borrowed from the request
	queue broker.Queue
	hold  message.HoldKind
}

var sendings = sync.Pool{New: func() any {
	s := &sending{done: make(chan struct{}, 1)}
	s.finish = s.noteOutcome
	s.batch.Redirected = func(record int, to broker.Queue) { s.entries[record].queue = to }
	return s
}}

func (s *sending) noteOutcome(offsets []int64, err error) {
	s.offsets, s.err = append(s.offsets[:0], offsets...), err
	s.done <- struct{}{}
}

func (s *sending) recycle(requestBytes int) {
	if requestBytes > buffers.KeepBytes {
		return
	}
	s.batch.Rewind(broker.Mark{})
	s.message.reset()
	clear(s.entries)
	s.topic, s.queue, s.entries, s.record.Body = nil, broker.Queue{}, s.entries[:0], nil
	sendings.Put(s)
}

// borrow is valid while the bytes are.
func borrow(text []byte) string { return unsafe.String(unsafe.SliceData(text), len(text)) }

// send stores none of a request's messages if it refuses one.
func (c *call) send(request []byte) error {
	s := sendings.Get().(*sending)
	defer func() { c.server.budgets.requests.Give(c.inflated) }()
	var delay time.Duration
	err := c.addMessages(s, request)
	if err == nil {
		delay, err = c.chargeSend(s)
	}
	if err != nil {
		s.recycle(len(request) + c.inflated)
		return err
	}
	s.batch.Via = broker.ViaRocketMQ5
	c.session.Send(&s.batch, s.finish)
	select {
	case <-s.done:
	case <-c.server.ctx.Done():
		return broker.ErrOutcomeUnknown
	}
	defer s.recycle(len(request) + c.inflated)
	if delay > 0 {
		c.pause(delay)
	}
	return c.reply(c.server.describeSend(s))
}

func (c *call) addMessages(s *sending, request []byte) error {
	f := fields{rest: request}
	for f.next() {
		if f.number != requestMessages {
			continue
		} else if len(s.entries) == maxBatchMessages {
			return refuse(pb.Code_BAD_REQUEST, "a send holds at most %d messages; split it", maxBatchMessages)
		} else if err := s.message.parse(f.bytes); err != nil {
			return err
		} else if err := c.addMessage(s, &s.message); err != nil {
			return err
		}
	}
	if f.bad {
		return errMalformed
	} else if len(s.entries) == 0 {
		return refuse(pb.Code_BAD_REQUEST, "the send has no message")
	}
	return nil
}

func (c *call) addMessage(s *sending, m *incoming) error {
	q, err := c.queueFor(s, m)
	if err != nil {
		return err
	}
	hold, err := c.holdOf(m, q.Topic)
	if err != nil {
		return err
	}
	sent := format.Sent{BornAtMs: m.bornAtMs, BornHost: c.conn.remote, Body: m.body}
	if m.bornAtMs == 0 {
		sent.BornAtMs = time.Now().UnixMilli()
	}
	if m.encoding == pb.Encoding_GZIP {
		if sent.Body, err = c.inflate(m.body); err != nil {
			return err
		}
	} else if m.encoding != pb.Encoding_IDENTITY && m.encoding != pb.Encoding_ENCODING_UNSPECIFIED {
		return refuse(pb.Code_MESSAGE_CORRUPTED, "body encoding %d is unknown", m.encoding)
	}
	if len(m.properties) > format.MaxSentPropertiesBytes {
		return refuse(pb.Code_MESSAGE_PROPERTIES_TOO_LARGE, "%d bytes of properties in all, limit %d; move data into the body", len(m.properties), format.MaxSentPropertiesBytes)
	}
	sent.Properties.Parse(m.properties)
	if err := sent.Fill(&s.record); err != nil {
		return err
	}
	s.record.Hold, s.entries = hold, append(s.entries, sendEntry{m.id, q, hold.Kind})
	return c.session.Add(&s.batch, q, &s.record)
}

// inflate charges the call for what it adds.
func (c *call) inflate(body []byte) ([]byte, error) {
	pool := c.server.budgets.requests
	if err := c.take(pool, format.MaxInflatedBytes); err != nil {
		return nil, err
	}
	plain, err := format.Gunzip(body)
	pool.Give(format.MaxInflatedBytes - len(plain))
	c.inflated += len(plain)
	return plain, err
}

func (c *call) queueFor(s *sending, m *incoming) (q broker.Queue, err error) {
	name := qualified(borrow(m.namespace), borrow(m.topic))
	if s.topic == nil {
		if s.topic, err = c.topic(name); err != nil {
			return q, err
		}
	} else if name != s.topic.Name {
		return q, refuse(pb.Code_BAD_REQUEST, "the messages of one send must have one topic")
	}
	if accepted := acceptedTypes(s.topic); !slices.Contains(accepted, m.kind) {
		return q, refuse(pb.Code_MESSAGE_PROPERTY_CONFLICT_WITH_TYPE, "topic %q takes only %s messages, and this is %s; see its attribute %s",
			s.topic.Name, accepted[0], m.kind, typeAttribute)
	}
	if m.kind == pb.MessageType_FIFO {
		return broker.PickQueue(s.topic, borrow(m.group)), nil
	} else if s.queue.Topic == nil {
		s.queue = broker.PickQueue(s.topic, "")
	}
	return s.queue, nil
}

func (c *call) holdOf(m *incoming, topic *catalog.Topic) (hold message.Hold, err error) {
	if m.delayed {
		if hold, err = c.session.TimerAt(m.deliverAtMs); err != nil {
			return hold, invalidAs(pb.Code_ILLEGAL_DELIVERY_TIME, err)
		}
	}
	if m.kind == pb.MessageType_TRANSACTION {
		return c.halfOf(m, topic, hold)
	}
	return hold, nil
}

// chargeSend returns how long to hold the reply back, or why to refuse the send. A producer has no
// group, and its id is new at each start, so it goes by the host name with which that begins.
func (c *call) chargeSend(s *sending) (time.Duration, error) {
	host, _, _ := strings.Cut(c.metadata(pb.ClientIDKey), "@")
	if host == "" {
		host = c.conn.remote.Addr().String()
	}
	sender := c.session.Client(host, broker.Client{})
	if a := sender.Allowance(broker.Sending, s.topic); a.Wait > maxDelay {
		return 0, a.Refusal()
	}
	return min(sender.Charge(broker.Sending, s.topic, s.batch.Bytes(), s.batch.Len()).Wait, maxDelay), nil
}

func (s *Server) describeSend(sent *sending) *pb.SendMessageResponse {
	response := &pb.SendMessageResponse{Entries: make([]*pb.SendResultEntry, len(sent.entries))}
	for i, e := range sent.entries {
		offset, err := broker.Outcome(sent.offsets, i, sent.err)
		entry := &pb.SendResultEntry{Status: s.statusOf(err), MessageId: borrow(e.id), Offset: offset &^ message.HeldOffset}
		switch {
		case err != nil:
			entry.Offset = -1
		case e.hold == message.Half:
			entry.TransactionId = transactionID(broker.Locator(e.queue.ID(), offset), e.id)
		case e.hold == message.Timer:
			entry.RecallHandle = broker.RecallHandle(e.queue, offset, entry.MessageId)
		}
		response.Entries[i], response.Status = entry, merged(response.Status, entry.Status)
	}
	return response
}

func (c *call) recall(request *pb.RecallMessageRequest) error {
	id, err := c.session.RecallByHandle(c.ctx, nameOf(request.GetTopic()), request.GetRecallHandle())
	if err != nil {
		return err
	}
	return c.reply(&pb.RecallMessageResponse{Status: statusOK, MessageId: strings.ToValidUTF8(id, "?")})
}
