package rocketmq

import (
	"context"
	"errors"
	"math"
	"strings"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting"
)

// takeCommit applies a commit at once where it can, so that whoever reads the
// position next sees it. A client that wants a reply gets it when the commit is
// durable, from a queue of its own, where it cannot delay a lock or a heartbeat.
func (c *conn) takeCommit(f *remoting.Frame) {
	r := newRequest(f)
	if !c.commitSoon(r) || wantsReply(r.Header) {
		c.enqueue(&c.commits, r, (*conn).commit)
	}
}

// commitSoon reports whether it has left nothing for commit to do but make it durable.
func (c *conn) commitSoon(r *request) bool {
	groupName, offset := r.text("consumerGroup"), r.number("commitOffset")
	q, err := c.knownQueue(r.text("topic"), r.number("queueId"))
	if r.err != nil || err != nil || c.checkActive(groupName) != nil {
		return false
	}
	group := c.session.KnownGroup(groupName)
	return group != nil && c.seekNotice(seekKey{group.ID, q.ID()}) == nil && c.session.CommitSoon(group, q, offset, c.direction(groupName)) == nil
}

func (c *conn) direction(groupName string) broker.Direction {
	return directionOf(c.isPushMember(groupName))
}

// directionOf knows that a push consumer goes back only after a reset.
func directionOf(push bool) broker.Direction {
	if push {
		return broker.OnlyForward
	}
	return broker.EitherWay
}

func (c *conn) commit(ctx context.Context, r *request) (response, error) {
	groupName, offset := r.text("consumerGroup"), r.number("commitOffset")
	q, err := c.namedQueue(r)
	if err != nil {
		return response{}, err
	}
	if err := c.checkActive(groupName); err != nil {
		return response{}, err
	}
	group, err := c.ensureGroup(ctx, groupName)
	if err != nil {
		return response{}, err
	}
	if notice := c.seekNotice(seekKey{group.ID, q.ID()}); notice != nil && notice.confirmedBy(offset) {
		if err := c.endSeek(ctx, group, q, notice); err != nil {
			return response{}, err
		}
	}
	cursor, err := c.session.Cursor(ctx, group, q)
	if err == nil && cursor.Seeking {
		// Not an error: mqadmin commits just before each reset of one queue.
		return response{remark: "ignored, because no member has taken up the reset position yet"}, nil
	}
	return response{}, errors.Join(err, c.session.Commit(ctx, group, q, offset, c.direction(groupName)))
}

func (c *conn) offsetByTime(ctx context.Context, r *request) (response, error) {
	timeMs := r.number("timestamp")
	q, err := c.namedQueue(r)
	if err != nil {
		return response{}, err
	}
	c.forgetStart(q, false)
	if !strings.EqualFold(r.fields["boundaryType"], "upper") {
		offset, err := c.session.OffsetAt(ctx, q, timeMs)
		return numberResponse("offset", offset, err)
	}
	after, err := c.session.OffsetAt(ctx, q, min(timeMs, math.MaxInt64-1)+1)
	if err != nil {
		return response{}, err
	}
	status, err := c.session.Status(ctx, q)
	return numberResponse("offset", max(after-1, status.Start), err)
}

func (c *conn) maxOffset(ctx context.Context, r *request) (response, error) {
	q, err := c.namedQueue(r)
	if err != nil {
		return response{}, err
	}
	if offset, ok, err := c.endForNewReader(ctx, q); ok {
		return numberResponse("offset", offset, err)
	}
	status, err := c.session.Status(ctx, q)
	return numberResponse("offset", status.End, err)
}

func (c *conn) minOffset(ctx context.Context, r *request) (response, error) {
	q, err := c.namedQueue(r)
	if err != nil {
		return response{}, err
	}
	// A seek asks for the start and then for the end, which must be the true one.
	c.forgetStart(q, true)
	status, err := c.session.Status(ctx, q)
	return numberResponse("offset", status.Start, err)
}

func (c *conn) earliestTime(ctx context.Context, r *request) (response, error) {
	q, err := c.namedQueue(r)
	if err != nil {
		return response{}, err
	}
	status, err := c.session.Status(ctx, q)
	if err != nil {
		return response{}, err
	}
	_, timeMs, err := c.session.StoredFrom(ctx, q, status.Start)
	if errors.Is(err, broker.ErrNoMessage) {
		timeMs, err = -1, nil
	}
	return numberResponse("timestamp", timeMs, err)
}
