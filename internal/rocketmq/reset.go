package rocketmq

import (
	"context"
	"fmt"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/message"
)

func (c *conn) resetOffsets(ctx context.Context, r *request) (response, error) {
	groupName, topicName := r.text("group"), r.text("topic")
	if r.err != nil {
		return response{}, r.err
	} else if err := c.mayManage("group moved", auth.Group(groupName)); err != nil {
		return response{}, err
	}
	topic, err := c.session.Topic(topicName)
	if err != nil {
		return response{}, err
	}
	group, err := c.session.Group(groupName)
	if err != nil {
		return response{}, err
	}
	positions, err := c.resetTargets(ctx, r, group, topic)
	if err != nil {
		return response{}, err
	}

	broadcasters, others := c.server.countMembers(groupName)
	if broadcasters == 0 || others > 0 {
		if positions, err = c.session.Seek(ctx, group, positions); err != nil {
			return response{}, err
		}
	}
	var table oddObject
	for _, p := range positions {
		table.add(nameOf(p.Queue), p.Offset)
	}
	result, err := table.as("offsetTable").response()
	if err != nil {
		return response{}, err
	}
	// Broadcast readers keep their own positions, so all that can be done is to tell them.
	if broadcasters > 0 {
		c.session.Audit(ctx, "broadcast readers moved", "group", groupName, "topic", topicName)
		c.server.tellGroup(groupName, groupNotice{Offsets: &pushedTable{c.lane, topicName, r.numberOr("timestamp", -1), result.body}})
	}
	return result, nil
}

func (c *conn) resetTargets(ctx context.Context, r *request, group *catalog.Group, topic *catalog.Topic) ([]broker.Position, error) {
	timeMs, only, exact := r.number("timestamp"), r.numberOr("queueId", -1), r.numberOr("offset", -1)
	if r.err != nil {
		return nil, r.err
	}
	first, end := int64(0), int64(c.lane.readQueues(topic))
	if only >= 0 {
		first, end = only, only+1
	}
	var positions []broker.Position
	for number := first; number != end; number++ {
		q, err := c.lane.queue(topic, number)
		if err != nil {
			return nil, err
		}
		var offset int64
		if only >= 0 && exact >= 0 {
			offset, err = c.checkOffset(ctx, q, exact)
		} else {
			offset, err = c.resetTarget(ctx, group, q, timeMs, r.fields["isForce"] != "false")
		}
		if err != nil {
			return nil, err
		}
		positions = append(positions, broker.Position{Queue: q, Offset: offset})
	}
	return positions, nil
}

func (c *conn) checkOffset(ctx context.Context, q broker.Queue, offset int64) (int64, error) {
	status, err := c.session.Status(ctx, q)
	if err == nil && (offset < status.Start || offset > status.End) {
		err = fmt.Errorf("%w: offset %d is outside the queue, which runs from %d to %d", errBadRequest, offset, status.Start, status.End)
	}
	return offset, err
}

// resetTarget takes the time -1 as the end. Unless forced, it never moves forward.
func (c *conn) resetTarget(ctx context.Context, group *catalog.Group, q broker.Queue, timeMs int64, force bool) (int64, error) {
	status, err := c.session.Status(ctx, q)
	offset := status.End
	if err == nil && timeMs != -1 {
		offset, err = c.session.OffsetAt(ctx, q, timeMs)
	}
	if err != nil || force {
		return offset, err
	}
	cursor, err := c.session.Cursor(ctx, group, q)
	if cursor.Exists {
		offset = min(offset, cursor.Offset)
	}
	return offset, err
}

func (s *Server) countMembers(group string) (broadcasters, others int) {
	for _, m := range s.options.Presence.Members(group) {
		if m.Protocol == protocol && m.Broadcast {
			broadcasters++
		} else {
			others++
		}
	}
	return broadcasters, others
}

func (s *Server) announceSeek(group *catalog.Group, positions []broker.Position) {
	moved := &movedCursors{Group: group.ID}
	for _, p := range positions {
		moved.Queues = append(moved.Queues, p.Queue.ID())
	}
	s.tellGroup(group.Name, groupNotice{Moved: moved})
}

// wakeAfterSeek makes the group's parked pulls look at their cursors again.
func (s *Server) wakeAfterSeek(groupName string, seek *movedCursors) {
	s.resets.Add(1)
	moved := make(map[message.QueueID]bool, len(seek.Queues))
	for _, queue := range seek.Queues {
		moved[queue] = true
	}
	for _, c := range s.connections() {
		c.mu.Lock()
		for key := range c.seeks {
			if key.group == seek.Group && moved[key.queue] {
				delete(c.seeks, key) // an earlier seek to the same target proves nothing about this one
			}
		}
		c.mu.Unlock()
		c.wakePulls(func(p *pull) bool { return p.groupName == groupName && moved[p.queue.ID()] })
	}
}
