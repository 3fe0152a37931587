package rocketmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
)

// progressOn is a group's progress in this lane's queues of the wanted topics. A queue beyond
// the read count is there only while it has unread messages.
func (c *conn) progressOn(ctx context.Context, group *catalog.Group, wanted func(*catalog.Topic) bool) ([]broker.Progress, error) {
	all, err := c.session.Progress(ctx, group)
	return slices.DeleteFunc(all, func(p broker.Progress) bool {
		return lane(p.Queue.Lane()) != c.lane || !wanted(p.Queue.Topic) || p.Queue.Number >= p.Queue.Topic.ReadQueues && p.Lag == 0
	}), err
}

func (c *conn) describeProgress(ctx context.Context, group *catalog.Group, progress []broker.Progress) *oddObject {
	var table oddObject
	var topics []*catalog.Topic
	for _, p := range progress {
		position := p.End - p.Lag
		table.add(nameOf(p.Queue), object{
			"brokerOffset": p.End, "consumerOffset": position, "pullOffset": position + p.Leased, "lastTimestamp": p.LastReadAtMs,
		})
		topics = append(topics, p.Queue.Topic)
	}
	stats := table.as("offsetTable")
	stats.add("consumeTps", c.session.Delivered(ctx, group, int(c.lane), slices.Compact(topics)...)[broker.LastMinute].PerSecond)
	return stats
}

func (c *conn) groupProgress(ctx context.Context, r *request) (response, error) {
	group, err := c.namedGroup(r, "consumerGroup")
	if err != nil {
		return response{}, err
	}
	wanted := strings.FieldsFunc(r.fields["topic"]+";"+r.fields["topicList"], func(r rune) bool { return r == ';' })
	progress, err := c.progressOn(ctx, group, func(t *catalog.Topic) bool { return len(wanted) == 0 || slices.Contains(wanted, t.Name) })
	if err != nil {
		return response{}, err
	}
	return c.describeProgress(ctx, group, progress).response()
}

func (c *conn) allProgress(ctx context.Context, r *request) (response, error) {
	var groups []*oddObject
	var lag, leased int64
	for _, group := range c.session.Groups() {
		progress, err := c.progressOn(ctx, group, func(t *catalog.Topic) bool { return r.fields["isOrder"] != "true" || isOrdered(t) })
		if err != nil {
			return response{}, err
		}
		for _, p := range progress {
			lag, leased = lag+p.Lag, leased+p.Leased
		}
		if len(progress) > 0 {
			groups = append(groups, new(oddObject).add(group.Name, []*oddObject{c.describeProgress(ctx, group, progress)}))
		}
	}
	address, err := c.ownAddress()
	if err != nil {
		return response{}, err
	}
	return new(oddObject).add("consumeStatsList", groups).add("brokerAddr", address).add("totalDiff", lag).add("totalInflightDiff", leased).response()
}

// timeSpans gives -1 for the time of a message that there is not.
func (c *conn) timeSpans(ctx context.Context, r *request) (response, error) {
	topic, err := c.namedTopic(r)
	if err != nil {
		return response{}, err
	}
	group, err := c.namedGroup(r, "group")
	if err != nil {
		return response{}, err
	}
	spans := []object{}
	for _, number := range topic.Lanes[c.lane][:c.lane.readQueues(topic)] {
		q := broker.Queue{Topic: topic, Number: number}
		p, err := c.session.ProgressIn(ctx, group, q)
		if err != nil {
			return response{}, err
		}
		_, firstMs, err := c.session.StoredFrom(ctx, q, p.Start)
		if err != nil && !errors.Is(err, broker.ErrNoMessage) {
			return response{}, err
		}
		var delayMs int64
		if p.OldestUnreadAtMs != 0 {
			delayMs = max(c.server.options.Broker.Now().UnixMilli()-p.OldestUnreadAtMs, 0)
		}
		spans = append(spans, object{
			"messageQueue": nameOf(q), "minTimeStamp": cmp.Or(firstMs, -1), "maxTimeStamp": cmp.Or(p.LastStoredAtMs, -1),
			"consumeTimeStamp": cmp.Or(p.LastReadAtMs, firstMs, -1), "delayTime": delayMs,
		})
	}
	return jsonResponse(object{"consumeTimeSpanSet": spans})
}

// positionsOf returns a group's stored positions on this lane, by topic and queue.
func (c *conn) positionsOf(ctx context.Context, group *catalog.Group) ([]broker.Position, error) {
	offsets, err := c.session.AllOffsets(ctx, group, false)
	var positions []broker.Position
	for _, stored := range offsets {
		if lane(stored.Queue.Lane()) == c.lane {
			positions = append(positions, broker.Position{Queue: stored.Queue, Offset: stored.Offset})
		}
	}
	return positions, err
}

func (c *conn) allOffsets(ctx context.Context, _ *request) (response, error) {
	table := map[string]map[int]int64{}
	for _, group := range c.session.Groups() {
		positions, err := c.positionsOf(ctx, group)
		if err != nil {
			return response{}, err
		}
		for _, p := range positions {
			key := p.Queue.Topic.Name + "@" + group.Name
			if table[key] == nil {
				table[key] = map[int]int64{}
			}
			table[key][queueID(p.Queue)] = p.Offset
		}
	}
	return jsonResponse(object{"offsetTable": table})
}

func (c *conn) groupTopics(ctx context.Context, r *request) (response, error) {
	group, err := c.namedGroup(r, "group")
	if err != nil {
		return response{}, err
	}
	positions, err := c.positionsOf(ctx, group)
	if err != nil {
		return response{}, err
	}
	names := slices.AppendSeq([]string{}, maps.Keys(group.Subscriptions))
	names = slices.DeleteFunc(names, func(name string) bool { return c.session.KnownTopic(name) == nil })
	for _, p := range positions {
		names = append(names, p.Queue.Topic.Name)
	}
	slices.Sort(names)
	address, err := c.ownAddress()
	if err != nil {
		return response{}, err
	}
	return jsonResponse(object{"topicList": slices.Compact(names), "brokerAddr": address})
}

// cloneOffsets is a reset, so live members of the other group move too. Without a
// topic it copies all but the group's own retries.
func (c *conn) cloneOffsets(ctx context.Context, r *request) (response, error) {
	topic, target := r.fields["topic"], r.text("destGroup")
	source, err := c.namedGroup(r, "srcGroup")
	if err != nil {
		return response{}, err
	}
	if topic != "" {
		if _, err := c.session.Topic(topic); err != nil {
			return response{}, err
		}
	}
	positions, err := c.positionsOf(ctx, source)
	if err != nil {
		return response{}, err
	}
	positions = slices.DeleteFunc(positions, func(p broker.Position) bool {
		return p.Queue.Topic.Name != topic && (topic != "" || p.Queue.Topic.Name == retryPrefix+source.Name)
	})
	group, err := c.ensureGroup(ctx, target)
	if err != nil {
		return response{}, fmt.Errorf("destGroup: %w", err)
	}
	_, err = c.session.Seek(ctx, group, positions)
	return response{}, err
}
