package rocketmq5

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"google.golang.org/grpc/mem"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/filter"
	pb "github.com/plaitmq/plaitmq/internal/rocketmq5/messagingpb"
)

// limitRecheck is how soon a receive that a rate limit holds benefits from a change to it.
const limitRecheck = 250 * time.Millisecond

var (
	replyEmpty = &pb.StatusResponse{Status: &pb.Status{Code: pb.Code_MESSAGE_NOT_FOUND, Message: "no new message"}}
	encodedOK  = appendBytes(nil, responseStatus, appendBytes(appendNumber(nil, pairFirst, int64(pb.Code_OK)), pairSecond, "OK"))
)

// encoder is the memory in which answers are put together.
type encoder struct {
	outgoing
	handle []byte
	ends   []int // of the responses in a frame
}

var encoders = sync.Pool{New: func() any { return new(encoder) }}

// poll is one receive.
type poll struct {
	*call
	// leases is not pooled, as every waiting receive would then keep a batch's memory.
	leases    broker.Leases
	request   broker.LeaseRequest
	topic     *catalog.Topic
	reader    broker.Client
	deadline  time.Time
	slowedFor time.Duration // by a rate limit
	held      int           // bytes of the replies' budget
}

// The phrases of the two refusals are RocketMQ's, and applications look for them.
func checkInvisible(d, least time.Duration) error {
	if d < least {
		return refuse(pb.Code_ILLEGAL_INVISIBLE_TIME, "the invisibleTime is too small: %v, and the least is %v", d, least)
	} else if d > maxInvisible {
		return refuse(pb.Code_ILLEGAL_INVISIBLE_TIME, "the invisibleTime is too large: %v, and the most is %v", d, maxInvisible)
	}
	return nil
}

// receive draws on all of a topic's queues, whichever the request names.
func (c *call) receive(request *pb.ReceiveMessageRequest) error {
	caller, err := c.client()
	if err != nil {
		return err
	}
	p := &poll{call: c}
	if err := p.prepare(caller, request); err != nil {
		return err
	}
	if lost := caller.takeAttempt(request.GetAttemptId()); lost != nil {
		c.session.ChangeLeasesAndWait(c.ctx, lost.group, lost.changes(broker.UnsendLease, 0)) // at worst they run out
	}

	caller.openReceives.Add(1)
	defer caller.openReceives.Add(-1)
	defer func() { c.server.budgets.replies.Give(p.held) }()
	if err := p.await(); err != nil {
		return err
	} else if len(p.leases.Messages) == 0 {
		return c.reply(replyEmpty)
	}

	if request.GetAutoRenew() || request.GetAttemptId() != "" {
		now := time.Now()
		err = caller.keep(&batch{
			group: p.request.Group, topic: p.topic.Name, attempt: request.GetAttemptId(), conn: c.conn, session: c.session,
			renews: request.GetAutoRenew(), lentAt: now, hiddenTill: now.Add(p.request.For),
		}, &p.leases)
	}
	if err == nil {
		err = p.deliver(request.GetMessageQueue().GetTopic(), checksumFor(caller.language))
	}
	if err != nil {
		caller.forgetBatch(p.leases.Token)
		c.session.Unsend(p.request.Group, &p.leases)
	}
	return err
}

func (p *poll) prepare(caller *client, request *pb.ReceiveMessageRequest) (err error) {
	hideFor := p.server.limits.renewalStep
	if !request.GetAutoRenew() {
		hideFor = request.GetInvisibleDuration().AsDuration()
		if err := checkInvisible(hideFor, p.server.limits.leastInvisible); err != nil {
			return err
		}
	}
	if request.GetBatchSize() < 1 || len(request.GetAttemptId()) > maxIDBytes {
		return refuse(pb.Code_BAD_REQUEST, "a receive needs a batch size from 1, and an attempt id of at most %d bytes", maxIDBytes)
	} else if p.deadline, err = p.deadlineOf(caller, request); err != nil {
		return err
	} else if p.topic, err = p.call.topic(nameOf(request.GetMessageQueue().GetTopic())); err != nil {
		return err
	}
	group, subscribed, err := p.subscribe(caller, request, p.topic.Name)
	if err != nil {
		return err
	}
	fifo := broker.IsFIFO(group)
	p.request = broker.LeaseRequest{
		Group: group, Member: caller.id, Queues: broker.ReadQueues(p.topic), From: broker.FromLast, Filter: subscribed.filter, Retries: true,
		// A push consumer works through a FIFO batch in sequence, so one key would hold up the others in it.
		FIFO: fifo, OneKey: fifo && request.GetAutoRenew(),
		MaxCount: min(int(request.GetBatchSize()), maxReceiveMessages), MaxBytes: maxReceiveBytes, For: hideFor, MaxRetries: -1,
		Spare: p.wantedByOthers, Hold: p.hold, Refresh: func(r *broker.LeaseRequest) error { p.refresh(r); return nil },
	}
	p.reader = p.session.Client(group.Name, broker.Client{})
	return nil
}

// deadlineOf leaves time for the answer to arrive before the client gives up.
func (p *poll) deadlineOf(caller *client, request *pb.ReceiveMessageRequest) (time.Time, error) {
	now, wait := time.Now(), request.GetLongPollingTimeout().AsDuration()
	if wait < 0 {
		return now, refuse(pb.Code_ILLEGAL_POLLING_TIME, "a long poll cannot last %v", wait)
	}
	if end, limited := p.ctx.Deadline(); limited && request.LongPollingTimeout == nil {
		// Early SDKs say only by their deadline, which is the wait plus their timeout for any request.
		wait = end.Sub(now) - time.Duration(caller.requestTimeout.Load())/2
	} else if left := end.Sub(now); limited {
		wait = min(wait, left-min(left/4, time.Second))
	}
	return now.Add(min(wait, maxLongPoll)), nil
}

// await ends early and empty when the server begins to close.
func (p *poll) await() error {
	ctx, cancel := context.WithCancel(p.ctx)
	defer cancel()
	defer context.AfterFunc(p.server.closing, cancel)()
	p.server.metrics.receiving.Inc()
	defer p.server.metrics.receiving.Dec()
	for into := &p.leases; ; {
		request := p.request
		request.Via = broker.ViaRocketMQ5
		var err error
		p.refresh(&request)
		if request.Wait = time.Until(p.deadline); request.MaxCount > 0 {
			err = p.session.Lease(ctx, request, into)
		} else {
			p.pause(min(request.Wait, min(p.slowedFor, limitRecheck)+rand.N(10*time.Millisecond)))
		}
		switch {
		case len(into.Messages) > 0:
			p.reader.Charge(broker.Reading, p.topic, into.Bytes, len(into.Messages))
			return nil
		case ctx.Err() != nil:
			return nil
		case err != nil || !time.Now().Before(p.deadline):
			return err
		}
	}
}

func (p *poll) wantedByOthers() filter.Filter {
	return p.interest().Spare(p.request.Group.Name, p.request.Queues, p.request.Filter)
}

// refresh applies the rate limits, which may have changed during a wait.
func (p *poll) refresh(request *broker.LeaseRequest) {
	p.slowedFor = request.LimitTo(p.reader)
}

func (p *poll) hold(bytes int) error {
	pool := p.server.budgets.replies
	if bytes <= p.held {
		pool.Give(p.held - bytes)
	} else if err := p.take(pool, bytes-p.held); err != nil {
		return err
	}
	p.held = bytes
	return nil
}

// deliver writes the status and each message as a response. They share a frame, unless inflated bodies make it large.
func (p *poll) deliver(topic *pb.Resource, checksum checksumStyle) error {
	e := encoders.Get().(*encoder)
	defer func() {
		e.payload.Reset()
		e.id = nil
		encoders.Put(e)
	}()
	e.topic, e.checksum = topic, checksum
	frame := buffers.Get()
	frame.Bytes = append(frame.Bytes, encodedOK...)
	e.ends = append(e.ends[:0], len(frame.Bytes))
	for i := range p.leases.Messages {
		if len(frame.Bytes) > maxReceiveBytes {
			if err := p.writeEach(p.conn.lend(frame), e.ends); err != nil {
				return err
			}
			frame, e.ends = buffers.Get(), e.ends[:0]
		}
		m := &p.leases.Messages[i]
		e.handle = p.session.AppendReceipt(e.handle[:0], p.request.Group, p.topic.Name, broker.Receipt{Queue: m.In, Offset: m.Offset, Token: p.leases.Token})
		frame.Bytes = e.appendMessage(frame.Bytes, responseMessage, &m.Stored, delivery{m.In.Number, broker.Locator(m.In.ID(), m.Offset), m.Attempt, e.handle})
		e.ends = append(e.ends, len(frame.Bytes))
	}
	frame.Bytes = appendTime(frame.Bytes, responseTime, p.leases.FromMs)
	e.ends = append(e.ends, len(frame.Bytes))
	return p.writeEach(p.conn.lend(frame), e.ends)
}

func (c *call) writeEach(frame mem.Buffer, ends []int) error {
	defer frame.Free()
	start := 0
	for _, end := range ends {
		if err := c.write(frame.Slice(start, end)); err != nil {
			return err
		}
		start = end
	}
	return nil
}
