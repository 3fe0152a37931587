package rocketmq

import (
	"context"
	"fmt"
	"strings"

	"github.com/plaitmq/plaitmq/internal/broker"
)

// trafficStats has the two of RocketMQ's statistics that its tools ask for.
func (c *conn) trafficStats(ctx context.Context, r *request) (response, error) {
	name, key := r.text("statsName"), r.text("statsKey")
	if r.err != nil {
		return response{}, r.err
	}
	var traffic [broker.Periods]broker.Traffic
	var err error
	switch name {
	case "TOPIC_PUT_NUMS":
		traffic, err = c.arrived(ctx, key)
	case "GROUP_GET_NUMS":
		topic, group, _ := strings.Cut(key, "@")
		traffic, err = c.delivered(ctx, topic, group)
	default:
		err = fmt.Errorf("%w: the statistic %.100q; there are TOPIC_PUT_NUMS and GROUP_GET_NUMS", errUnsupported, name)
	}
	if err != nil {
		return response{}, err
	}
	body := object{}
	for period, field := range [broker.Periods]string{"statsMinute", "statsHour", "statsDay"} {
		body[field] = object{"sum": traffic[period].Messages, "tps": traffic[period].PerSecond}
	}
	return jsonResponse(body)
}

func (c *conn) arrived(ctx context.Context, topicName string) (traffic [broker.Periods]broker.Traffic, _ error) {
	topic, err := c.session.Topic(topicName)
	for period := broker.LastMinute; period < broker.Periods && err == nil; period++ {
		traffic[period], err = c.session.Arrived(ctx, topic, int(c.lane), period)
	}
	return traffic, err
}

func (c *conn) delivered(ctx context.Context, topicName, groupName string) (traffic [broker.Periods]broker.Traffic, _ error) {
	topic, err := c.session.Topic(topicName)
	if err != nil {
		return traffic, err
	}
	group, err := c.session.Group(groupName)
	if err != nil {
		return traffic, err
	}
	return c.session.Delivered(ctx, group, int(c.lane), topic), nil
}
