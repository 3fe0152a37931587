package rocketmq

import (
	"cmp"
	"fmt"
	"math"
	"math/bits"
	"sync"
	"time"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting"
)

// changeBytes covers a change of a lease on its way through the log, and its reply.
const changeBytes = 384

// ackRound is the changes to one group's leases that one socket read brought. They go to the
// broker in one call, and their replies to the socket in one write.
type ackRound struct {
	conn     *conn
	group    *catalog.Group
	changes  []broker.LeaseChange
	requests []pendingAck
	done     func([]error) // reply, bound once
}

type pendingAck struct {
	header  remoting.Header
	changes int
	renewed receipt // of a change of invisible time; else its token is 0
}

var ackRounds sync.Pool

// ackHeader is that of an ack or of a change of invisible time. It borrows from its frame.
type ackHeader struct {
	group, topic []byte
	receipt      receipt
	invisibleMs  int64
}

func (h *ackHeader) parse(f *remoting.Frame) (err error) {
	var extraInfo []byte
	queue, offset := int64(-1), int64(-1)
	h.invisibleMs = -1
	for i := range f.Fields {
		field := &f.Fields[i]
		var number *int64
		switch string(field.Name) {
		case "consumerGroup":
			h.group = field.Value
		case "topic":
			h.topic = field.Value
		case "extraInfo":
			extraInfo = field.Value
		case "queueId":
			number = &queue
		case "offset":
			number = &offset
		case "invisibleTime":
			number = &h.invisibleMs
		}
		if err := parseNumber(field, number); err != nil {
			return err
		}
	}
	if h.receipt, err = parseReceipt(extraInfo); err == nil && (h.receipt.queue != queue || h.receipt.offset != offset) {
		err = fmt.Errorf("%w: the receipt is not for offset %d of queue %d", broker.ErrStaleLease, offset, queue)
	}
	return err
}

func (c *conn) takeAck(f *remoting.Frame)     { c.takeLeaseChange(f, broker.AckLease) }
func (c *conn) takeRenewal(f *remoting.Frame) { c.takeLeaseChange(f, broker.RenewLease) }

func (c *conn) takeLeaseChange(f *remoting.Frame, action broker.LeaseAction) {
	if err := c.addLeaseChange(f, action); err != nil {
		c.refuse(f.Header, err)
	}
}

func (c *conn) addLeaseChange(f *remoting.Frame, action broker.LeaseAction) error {
	var h ackHeader
	if err := h.parse(f); err != nil {
		return err
	}
	group, q, err := c.placeOf(borrow(h.group), borrow(h.topic), &h.receipt)
	if err != nil {
		return err
	}
	change := [1]broker.LeaseChange{{Queue: q, Offset: h.receipt.offset, Token: uint32(h.receipt.token), Action: action}}
	request := pendingAck{header: f.Header}
	if action == broker.RenewLease {
		change[0].For, change[0].NewToken = c.invisibleTime(group, &h), newToken()
		// A batch ack merges receipts that have one start and time, whatever their tokens.
		now := max(c.server.options.Broker.Now().UnixMilli(), min(h.receipt.popTimeMs, math.MaxInt64-1)+1)
		request.renewed = receipt{popTimeMs: now, invisibleMs: change[0].For.Milliseconds(), token: int64(change[0].NewToken)}
	}
	return c.addChanges(group, request, change[:])
}

// invisibleTime knows that a push consumer changes it only to put off a message that failed.
func (c *conn) invisibleTime(group *catalog.Group, h *ackHeader) time.Duration {
	if policy, err := broker.ParseRetryPolicy(group.Attributes); err == nil && len(policy.Delays) > 0 && c.isPushMember(group.Name) {
		return min(policy.Delay(min(h.receipt.redeliveries, math.MaxInt32)+1), broker.MaxLeaseTime)
	}
	return milliseconds(h.invisibleMs)
}

// milliseconds stays out of range for a number that is.
func milliseconds(n int64) time.Duration {
	return time.Duration(min(max(n, -1), math.MaxInt64/int64(time.Millisecond))) * time.Millisecond
}

// placeOf does not wait for the catalog: a group and a topic that have lent a message are not new.
func (c *conn) placeOf(groupName, topicName string, r *receipt) (_ *catalog.Group, q broker.Queue, err error) {
	group := c.session.KnownGroup(groupName)
	if group == nil {
		return nil, q, cmp.Or(c.session.May(auth.Read, auth.Group(groupName)), fmt.Errorf("%w: %.300q", broker.ErrNoGroup, groupName))
	}
	if r.retried {
		topicName = retryPrefix + groupName
	}
	switch topic := c.session.KnownTopic(topicName); {
	case topic == nil:
		err = cmp.Or(c.session.May(auth.Read, auth.Topic(topicName)), fmt.Errorf("%w: %.300q", broker.ErrNoTopic, topicName))
	case r.retried:
		q = broker.Queue{Topic: topic, Number: int(min(r.queue, math.MaxInt32))}
	default:
		q, err = c.lane.queue(topic, r.queue)
	}
	return group, q, err
}

// batchAck is the receipts of one queue that one pop gave.
type batchAck struct {
	Group   string `json:"c"`
	Topic   string `json:"t"`
	Retry   string `json:"r"`
	Start   int64  `json:"so"`
	Queue   int64  `json:"q"`
	Token   int64  `json:"rq"`
	Offsets []byte `json:"b"` // a bit for each offset from Start on, lowest first
}

func (c *conn) takeBatchAck(f *remoting.Frame) {
	group, changes, err := c.parseBatchAck(f.Body)
	if err == nil {
		err = c.addChanges(group, pendingAck{header: f.Header}, changes)
	}
	if err != nil {
		c.refuse(f.Header, err)
	}
}

func (c *conn) parseBatchAck(text []byte) (group *catalog.Group, changes []broker.LeaseChange, err error) {
	var body struct {
		Acks []batchAck `json:"acks"`
	}
	if err := (&request{body: text}).decodeBody(&body); err != nil {
		return nil, nil, err
	}
	for _, ack := range body.Acks {
		r := receipt{start: ack.Start, token: ack.Token, retried: ack.Retry == "1", queue: ack.Queue, offset: ack.Start + 8*int64(len(ack.Offsets))}
		if !r.isPossible() || !r.retried && ack.Retry != "0" || ack.Group != body.Acks[0].Group {
			return nil, nil, fmt.Errorf("%w: a batch holds receipts that this broker gave to one group", broker.ErrStaleLease)
		}
		var q broker.Queue
		if group, q, err = c.placeOf(ack.Group, ack.Topic, &r); err != nil {
			return nil, nil, err
		}
		for i, set := range ack.Offsets {
			for ; set != 0; set &= set - 1 {
				changes = append(changes, broker.LeaseChange{Queue: q, Offset: ack.Start + int64(8*i+bits.TrailingZeros8(set)), Token: uint32(ack.Token)})
			}
			if len(changes) > maxBatchMessages {
				return nil, nil, fmt.Errorf("%w: more than %d acks in a batch", errBadRequest, maxBatchMessages)
			}
		}
	}
	if len(changes) == 0 {
		return nil, nil, fmt.Errorf("%w: the batch has no ack", errBadRequest)
	}
	return group, changes, nil
}

// addChanges adds one request to the open round.
func (c *conn) addChanges(group *catalog.Group, request pendingAck, changes []broker.LeaseChange) error {
	request.changes = len(changes)
	if c.changesInFlight.Load()+int64(len(changes)) > maxWaitingAcks || !c.server.budgets.control.TryTake(len(changes)*changeBytes) {
		return fmt.Errorf("%w: too many acks are waiting; try again", errBusy)
	}
	c.changesInFlight.Add(int64(len(changes)))
	if c.acks != nil && c.acks.group.ID != group.ID {
		c.flushAcks()
	}
	if c.acks == nil {
		r, ok := ackRounds.Get().(*ackRound)
		if !ok {
			r = new(ackRound)
			r.done = r.reply
		}
		r.conn, r.group, c.acks = c, group, r
	}
	c.acks.changes, c.acks.requests = append(c.acks.changes, changes...), append(c.acks.requests, request)
	return nil
}

// flushAcks hands the open round to the broker.
func (c *conn) flushAcks() {
	if r := c.acks; r != nil {
		c.acks = nil
		c.work.Add(1)
		c.session.ChangeLeases(r.group, r.changes, r.done)
	}
}

// reply runs on a goroutine of the store. It must not block.
func (r *ackRound) reply(outcomes []error) {
	c, out := r.conn, smallBuffers.Get()
	for i := range r.requests {
		request := &r.requests[i]
		if err := cmp.Or(outcomes[:request.changes]...); err != nil {
			out.Bytes = c.appendRefusal(out.Bytes, request.header, err)
		} else if wantsReply(request.header) {
			out.Bytes = request.appendReply(out.Bytes)
		}
		outcomes = outcomes[request.changes:]
	}
	// Rounds that shared a sync finish one after another, and can share a write too.
	if c.changesInFlight.Add(-int64(len(r.changes))) > 0 {
		c.out.WriteSoon(out.Bytes)
	} else {
		c.out.Write(out.Bytes)
	}
	smallBuffers.Put(out)
	c.server.budgets.control.Give(len(r.changes) * changeBytes)
	clear(r.changes)
	r.conn, r.group, r.changes, r.requests = nil, nil, r.changes[:0], r.requests[:0]
	ackRounds.Put(r)
	c.work.Done()
}

func (a *pendingAck) appendReply(dst []byte) []byte {
	var b remoting.Builder
	b.Begin(dst, replyTo(a.header, codeSuccess), "")
	if a.renewed.token != 0 {
		a.renewed.describe(&b)
	}
	return b.End(0)
}

// describe adds what all receipts of one reply have in common.
func (r *receipt) describe(b *remoting.Builder) {
	b.Int("popTime", r.popTimeMs)
	b.Int("invisibleTime", r.invisibleMs)
	b.Int("reviveQid", r.token)
}
