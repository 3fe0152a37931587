package rocketmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/filter"
	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting"
)

// Bits of a pull's sysFlag.
const (
	pullCommits     = 1
	pullLongPolls   = 2
	pullHasFilter   = 4
	pullClassFilter = 8
)

// pull is a pull request. It does not borrow from its frame.
type pull struct {
	header       remoting.Header
	groupName    string
	clientID     string // empty before a heartbeat
	queue        broker.Queue
	offset       int64
	commitOffset int64
	commits      bool
	maxCount     int
	maxBytes     int
	filter       filter.Filter // nil for every message
	filterBytes  int           // of memory, if only the pull holds it
	ownFilter    bool          // else it follows the member's subscription
	// blocked is set while it waits at a message that only other members want.
	blocked  bool
	deadline time.Time // zero unless it may wait for a message

	push, broadcast bool // what kind of consumer asks

	client    broker.Client
	heldFor   time.Duration // by a rate limit, before it looks again
	heldUntil time.Time     // at the latest; zero until it is first held
}

// pullHeader borrows from its frame.
type pullHeader struct {
	group, topic, expression, expressionType                         []byte
	queue, offset, maxCount, maxBytes, sysFlag, commitOffset, waitMs int64
}

func (h *pullHeader) parse(f *remoting.Frame) error {
	h.queue, h.offset = -1, -1
	for i := range f.Fields {
		field := &f.Fields[i]
		var number *int64
		switch string(field.Name) {
		case "consumerGroup":
			h.group = field.Value
		case "topic":
			h.topic = field.Value
		case "subscription":
			h.expression = field.Value
		case "expressionType":
			h.expressionType = field.Value
		case "queueId":
			number = &h.queue
		case "queueOffset":
			number = &h.offset
		case "maxMsgNums":
			number = &h.maxCount
		case "maxMsgBytes":
			number = &h.maxBytes
		case "sysFlag":
			number = &h.sysFlag
		case "commitOffset":
			number = &h.commitOffset
		case "suspendTimeoutMillis":
			number = &h.waitMs
		}
		if err := parseNumber(field, number); err != nil {
			return err
		}
	}
	if len(h.group) == 0 || len(h.group) > maxGroupNameBytes || h.maxCount < 0 || !wantsReply(f.Header) {
		return fmt.Errorf("%w: a pull needs a consumerGroup and a maxMsgNums of 0 or more, and cannot be one-way", errBadRequest)
	}
	return nil
}

func (c *conn) pull(f *remoting.Frame) {
	var p pull
	err := c.parsePull(f, &p)
	if errors.Is(err, errTopicUnknown) {
		c.enqueue(&c.control, newRequest(f), (*conn).refuseUnknownTopic)
		return
	}
	if err == nil {
		err = c.startPull(&p)
	}
	if err != nil {
		c.refuse(f.Header, err)
	}
}

// startPull serves p on the reading goroutine, as a hand-over costs more than most
// reads, unless that could hold up sends or wait for another node.
func (c *conn) startPull(p *pull) error {
	s, bytes := c.server, p.reservation()
	if c.hasSent || !s.options.Broker.Leads(p.queue) || !c.out.IsBelow(busyBacklogBytes) || !s.budgets.replies.TryTake(bytes) {
		return c.postpone(p)
	}
	err := c.servePull(s.noWait, p, false)
	s.budgets.replies.Give(bytes)
	if errors.Is(err, errMustWait) || errors.Is(err, broker.ErrUnavailable) {
		return c.postpone(p)
	}
	return err
}

func (c *conn) refuseUnknownTopic(_ context.Context, r *request) (response, error) {
	_, err := c.namedTopic(r)
	return response{}, cmp.Or(err, errTopicUnknown)
}

func (c *conn) parsePull(f *remoting.Frame, p *pull) (err error) {
	var h pullHeader
	if err := h.parse(f); err != nil {
		return err
	}
	if p.queue, err = c.knownQueue(borrow(h.topic), h.queue); err != nil {
		return err
	}
	p.header, p.offset = f.Header, h.offset
	p.commitOffset, p.commits = h.commitOffset, h.sysFlag&pullCommits != 0 && h.commitOffset >= 0
	// The Go pull consumer asks for 0 by default, and RocketMQ answers that with one message.
	p.maxCount, p.maxBytes = int(min(max(h.maxCount, 1), maxPullMessages)), maxPullBytes
	if h.maxBytes > 0 {
		p.maxBytes = int(min(h.maxBytes, maxPullBytes))
	}
	if h.sysFlag&pullLongPolls != 0 && h.waitMs > 0 {
		p.deadline = time.Now().Add(time.Duration(min(h.waitMs, maxLongPoll.Milliseconds())) * time.Millisecond)
	}

	member := c.membership(borrow(h.group))
	if member == nil {
		if err := c.mayConsume(borrow(h.group), p.queue.Topic.Name); err != nil {
			return err
		}
		p.groupName, p.push = string(h.group), h.sysFlag&pullHasFilter == 0
	} else {
		p.groupName, p.clientID, p.push, p.broadcast = member.group, member.clientID, member.push, member.broadcast
	}
	c.reader = c.session.Client(p.groupName, c.reader)
	p.client = c.reader
	return c.chooseFilter(&h, member, p)
}

// servePull answers p, parks it, or returns the error to answer with. The caller
// holds p.reservation() of the reply budget.
func (c *conn) servePull(ctx context.Context, p *pull, mayWait bool) error {
	resets := c.server.resets.Load()
	reader, err := c.readingGroup(p)
	if err != nil {
		return err
	}
	group := reader
	if p.broadcast { // it keeps its own positions
		group = nil
	}
	var notice *seekNotice
	if group != nil {
		var follows bool
		if notice, follows, err = c.followSeek(ctx, group, p); err != nil {
			return err
		}
		if !follows {
			if err = c.redirect(ctx, p, notice.target); err != nil {
				c.forgetSeek(seekKey{group.ID, p.queue.ID()}, notice) // the client has not been told
			}
			return err
		}
	}
	c.forgetStart(p.queue, p.broadcast)

	reply := newPullReply(c, p)
	defer reply.release()
	reply.gathers = !mayWait
	if err := reply.read(ctx, p, c.wantedByOthers(group, p), mayWait); err != nil {
		return err
	}
	if p.offset < reply.bounds.Start || p.offset > reply.bounds.End {
		offset, err := c.validOffset(ctx, group, p, reply.bounds)
		if err != nil {
			return err
		}
		return c.redirect(ctx, p, offset)
	}
	if notice != nil {
		notice.served(reply.next)
	} else if p.commits && group != nil {
		// A commit that fails is repeated by the next pull, so this one goes on.
		_ = c.session.CommitSoon(group, p.queue, p.commitOffset, directionOf(p.push))
	}

	c.session.NotePull(broker.Pull{Group: reader, Member: p.clientID, Filter: p.filter, Broadcast: p.broadcast}, p.queue, p.offset, reply.next)
	switch {
	case reply.count > 0:
		p.client.Charge(broker.Reading, p.queue.Topic, len(reply.out.Bytes)-pullHeaderRoom, reply.count)
		if reader != nil {
			c.server.options.Broker.CountDelivery(reader, p.queue, reply.count)
		}
		reply.send(p, codeSuccess)
	case p.heldFor > 0 && p.offset < reply.bounds.End:
		p.commits = false
		return c.park(p, resets)
	case reply.next < reply.bounds.End && (!reply.blocked || reply.next > p.offset):
		reply.send(p, codeNothingMatched)
	case time.Now().Before(p.deadline):
		p.offset, p.commits, p.blocked, p.heldFor = reply.next, false, reply.blocked, 0
		return c.park(p, resets)
	default:
		reply.send(p, codeNothingNew)
	}
	return nil
}

// readingGroup checks that p's group may read its queue. It returns nil for a group
// that the broker does not know.
func (c *conn) readingGroup(p *pull) (*catalog.Group, error) {
	if err := cmp.Or(checkReadCount(p.queue), c.checkActive(p.groupName)); err != nil {
		return nil, err
	}
	group := c.session.KnownGroup(p.groupName)
	if group == nil {
		return nil, c.mayConsume(p.groupName, p.queue.Topic.Name)
	}
	if err := c.session.MayReadTopic(group, p.queue.Topic); err != nil {
		return nil, err
	}
	return group, nil
}

// validOffset is where a pull from outside the queue goes on. One past the end
// usually means that the topic was made anew, so the end would skip its messages.
func (c *conn) validOffset(ctx context.Context, group *catalog.Group, p *pull, bounds broker.Bounds) (int64, error) {
	if group == nil || p.offset <= bounds.End {
		return bounds.Start, nil
	}
	cursor, err := c.session.Cursor(ctx, group, p.queue)
	if !cursor.Exists {
		return bounds.Start, err
	}
	return min(max(cursor.Offset, bounds.Start), bounds.End), err
}

// redirect tells a consumer to give up its position and take offset instead.
func (c *conn) redirect(ctx context.Context, p *pull, offset int64) error {
	status, err := c.session.Status(ctx, p.queue)
	if err != nil {
		return err
	}
	c.out.Write(appendPullHeader(nil, p, codeOffsetMoved, offset, status.Bounds, 0))
	if p.push {
		c.nudgeLater()
	}
	return nil
}
