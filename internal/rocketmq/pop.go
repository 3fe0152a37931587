package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/filter"
	format "github.com/plaitmq/plaitmq/internal/format/rocketmq"
	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting"
)

const (
	// waitingPopBytes covers a pop with its goroutine, and popQueueBytes each queue that it watches.
	waitingPopBytes, popQueueBytes = 8 << 10, 64
	initFromFirst                  = 0
)

// errLookAgain ends a try for which something has changed while it waited.
var errLookAgain = errors.New("the pop must look again")

// pop is a request for messages on lease. It has a goroutine, and does not borrow from its frame.
type pop struct {
	conn             *conn
	header           remoting.Header
	groupName, topic string
	queue            int64 // below 0 for all of the lane's
	maxCount         int
	deadline         time.Time
	client           broker.Client
	request          broker.LeaseRequest
	cancel           context.CancelFunc
	stateBytes       int
	replyBytes       int // held only while it has messages in hand
}

// popHeader borrows from its frame.
type popHeader struct {
	group, topic, expression, expressionType       []byte
	queue, maxCount, invisibleMs, waitMs, initMode int64
	orderly                                        bool
}

func (h *popHeader) parse(f *remoting.Frame) error {
	h.queue = -1
	for i := range f.Fields {
		field := &f.Fields[i]
		var number *int64
		switch string(field.Name) {
		case "consumerGroup":
			h.group = field.Value
		case "topic":
			h.topic = field.Value
		case "exp":
			h.expression = field.Value
		case "expType":
			h.expressionType = field.Value
		case "order":
			h.orderly = string(field.Value) == "true"
		case "queueId":
			number = &h.queue
		case "maxMsgNums":
			number = &h.maxCount
		case "invisibleTime":
			number = &h.invisibleMs
		case "pollTime":
			number = &h.waitMs
		case "initMode":
			number = &h.initMode
		}
		if err := parseNumber(field, number); err != nil {
			return err
		}
	}
	if len(h.group) == 0 || len(h.group) > maxGroupNameBytes || len(h.topic) > format.MaxTopicBytes || h.maxCount < 1 || !wantsReply(f.Header) {
		return fmt.Errorf("%w: a pop needs a consumerGroup, a topic of up to %d characters and a maxMsgNums of 1 or more, and cannot be one-way",
			errBadRequest, format.MaxTopicBytes)
	}
	return checkPoppable(borrow(h.topic))
}

// checkPoppable knows that clients cannot ack what they pop from a retry topic, as they misname it.
func checkPoppable(topic string) error {
	if strings.HasPrefix(topic, retryPrefix) {
		return fmt.Errorf("%w: %.300q is a retry topic, which can only be pulled", broker.ErrDenied, topic)
	}
	return nil
}

func (c *conn) takePop(f *remoting.Frame) {
	p, err := c.parsePop(f)
	if err == nil {
		err = c.startPop(p)
	}
	if err != nil {
		c.refuse(f.Header, err)
	}
}

func (c *conn) parsePop(f *remoting.Frame) (_ *pop, err error) {
	var h popHeader
	if err := h.parse(f); err != nil {
		return nil, err
	}
	p := &pop{
		conn: c, header: f.Header, groupName: string(h.group), topic: string(h.topic), queue: h.queue, stateBytes: waitingPopBytes,
		maxCount: int(min(h.maxCount, maxPullMessages)), deadline: time.Now().Add(min(milliseconds(h.waitMs), maxLongPoll)),
	}
	p.request = broker.LeaseRequest{From: broker.FromLast, FIFO: h.orderly, For: milliseconds(h.invisibleMs), MaxRetries: -1, Spare: p.wantedByOthers, Hold: p.hold}
	if member := c.membership(p.groupName); member != nil {
		p.request.Member = member.clientID
	}
	if h.initMode == initFromFirst {
		p.request.From = broker.FromFirst
	}
	if topic := c.session.KnownTopic(p.topic); topic != nil && h.queue < 0 {
		p.stateBytes += popQueueBytes * c.lane.readQueues(topic)
	}
	c.reader = c.session.Client(p.groupName, c.reader)
	p.client = c.reader
	kind, expression := borrow(h.expressionType), borrow(h.expression)
	if s, ok := c.membership(p.groupName).subscription(p.topic); ok && s.kind == kind && s.expression == expression {
		p.request.Filter, err = s.filter, s.refusal
	} else if expression != "" && (expression != "*" || kind == filter.KindSQL) {
		p.request.Filter, err = parseFilter(kind, string(h.expression))
		p.stateBytes += filterBytes(kind, expression)
	}
	return p, err
}

func (c *conn) startPop(p *pop) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.admitWaiting(p.stateBytes); err != nil {
		return err
	}
	if c.pops == nil {
		c.pops = map[*pop]struct{}{}
	}
	// The engine's calls may outlast the long poll, as during an election.
	ctx, cancel := context.WithDeadline(c.server.ctx, time.Now().Add(max(time.Until(p.deadline), 0)+c.server.limits.request))
	p.cancel, c.pops[p] = cancel, struct{}{}
	c.server.metrics.pops.Inc()
	c.work.Go(func() {
		if err := p.serve(ctx); err != nil {
			c.refuse(p.header, err)
		}
		cancel()
		c.server.metrics.pops.Dec()
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.pops, p)
		c.dismissWaiting(p.stateBytes)
	})
	return nil
}

// endPops keeps a consumer that has gone from hiding messages.
func (c *conn) endPops(ofGroup func(string) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for p := range c.pops {
		if ofGroup(p.groupName) {
			p.cancel()
		}
	}
}

// serve answers p, or returns the error to answer with.
func (p *pop) serve(ctx context.Context) error {
	leases := popLeases.Get().(*broker.Leases)
	defer p.release(leases)
	for {
		err := p.try(ctx, leases)
		switch {
		case ctx.Err() != nil:
			p.giveBack(leases)
			return fmt.Errorf("the pop was ended: %w", ctx.Err())
		case err != nil && !errors.Is(err, errLookAgain):
			return err
		case len(leases.Messages) > 0:
			return p.sendMessages(leases)
		case !time.Now().Before(p.deadline):
			p.sendNothing()
			return nil
		}
		p.releaseMemory()
	}
}

// try may wait, but not past the deadline.
func (p *pop) try(ctx context.Context, into *broker.Leases) error {
	c, r := p.conn, &p.request
	if err := p.resolve(ctx); err != nil {
		return err
	}
	allowance := p.client.Allowance(broker.Reading, r.Queues[0].Topic)
	if allowance.Wait > 0 || !c.out.IsBelow(maxBacklogBytes) {
		// The jitter keeps one member from always waking first.
		timer := time.NewTimer(min(min(max(allowance.Wait, 10*time.Millisecond), limitRecheck)+rand.N(10*time.Millisecond), time.Until(p.deadline)))
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-ctx.Done():
		}
		return errLookAgain
	}
	r.MaxCount, r.MaxBytes = max(min(p.maxCount, allowance.Messages), 1), min(maxPullBytes, allowance.Bytes)
	if r.Token, r.Wait = newToken(), time.Until(p.deadline); p.wantedByOthers() != nil {
		r.Wait = min(r.Wait, recheckInterval)
	}
	r.Via = broker.ViaRocketMQ
	return c.session.Lease(ctx, *r, into)
}

// resolve finds the group and the queues, which may have changed since the last try.
func (p *pop) resolve(ctx context.Context) error {
	c, r := p.conn, &p.request
	topic, err := c.session.Topic(p.topic)
	if err != nil {
		return err
	}
	if r.Group, err = c.session.Subscribe(ctx, p.groupName, p.topic); err != nil {
		return err
	}
	retryTopic := retryPrefix + p.groupName
	if c.session.KnownTopic(retryTopic) == nil {
		if err := c.ensureRetryTopic(ctx, p.groupName); err != nil {
			return err
		}
	}
	// A push consumer pulls its retry topic, even in POP mode.
	_, pullsRetries := c.intent(p.groupName).subscription(retryTopic)
	r.Retries, r.FIFO = !pullsRetries, r.FIFO || broker.IsFIFO(r.Group)

	first, count := p.queue, 1
	if p.queue < 0 {
		first, count = 0, max(c.lane.readQueues(topic), 1)
	}
	r.Queues = make([]broker.Queue, count)
	for i := range r.Queues {
		if r.Queues[i], err = c.lane.queue(topic, first+int64(i)); err != nil {
			return err
		} else if err := checkReadCount(r.Queues[i]); err != nil {
			return err
		}
	}
	return c.session.MayReadTopic(r.Group, topic)
}

// wantedByOthers returns the messages that p may not settle for not matching its filter, or nil.
func (p *pop) wantedByOthers() filter.Filter {
	return p.conn.interest().Spare(p.groupName, p.request.Queues, p.request.Filter)
}

// hold is called once there are messages to read, which may be long after the try began.
func (p *pop) hold(bytes int) error {
	c, r := p.conn, &p.request
	if bytes == 0 {
		p.releaseMemory()
		return nil
	}
	if p.replyBytes == 0 && (!c.out.IsBelow(maxBacklogBytes) || p.client.Allowance(broker.Reading, r.Queues[0].Topic).Wait > 0) {
		return errLookAgain
	}
	// As they are read, and in the reply.
	more := 2*bytes + popHeaderRoom(r.MaxCount) + r.MaxCount*format.MaxRecordGrowth - p.replyBytes
	if more <= 0 {
		return nil
	}
	if err := c.reserve(c.server.budgets.replies, more); err != nil {
		return err
	}
	p.replyBytes += more
	return nil
}

func (p *pop) releaseMemory() {
	if p.replyBytes > 0 {
		p.conn.server.budgets.replies.Give(p.replyBytes)
		p.replyBytes = 0
	}
}

// giveBack frees what was lent as the pop was ended. If that fails, it comes back when its time is up.
func (p *pop) giveBack(leases *broker.Leases) {
	if p.replyBytes == 0 {
		return
	}
	c, r := p.conn, &p.request
	if len(leases.Messages) > 0 {
		c.session.Unsend(r.Group, leases)
		return
	}
	ctx, cancel := context.WithTimeout(c.server.ctx, c.server.limits.hold)
	defer cancel()
	_ = c.session.ReleaseLeases(ctx, r.Group, r.Queues, r.Token) // whether any were lent is unknown
}
