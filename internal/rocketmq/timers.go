package rocketmq

import (
	"context"
	"fmt"
	"time"

	"github.com/plaitmq/plaitmq/internal/broker"
	format "github.com/plaitmq/plaitmq/internal/format/rocketmq"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting"
)

// firstRecallVersion is that of release 5.3.1. No earlier client can recall.
const firstRecallVersion = 475

// holdOf reads what a producer asks for. A half message loses its mark and a timer its delay, so
// that a consumer can pass them on. A delay level stays, as on RocketMQ, where consumers read it.
func (c *conn) holdOf(m *format.Sent, inBatch bool) (hold message.Hold, err error) {
	p := &m.Properties
	if p.DelayLevel == nil && p.DelaySeconds == nil && p.DelayMs == nil && p.DeliverAtMs == nil && !isHalf(m) {
		return hold, nil
	}
	if hold, err = c.timerOf(p); err == nil && isHalf(m) {
		hold, err = c.halfOf(m, hold)
	}
	switch {
	case err != nil:
		return hold, fmt.Errorf("%w: %w", errRefusedMessage, err)
	case inBatch && hold.Kind != message.NotHeld:
		return hold, fmt.Errorf("%w: a batch cannot be delayed or transactional; send its messages singly", errRefusedMessage)
	case hold.Kind != message.NotHeld && (p.Transactional != nil || p.DelaySeconds != nil || p.DelayMs != nil):
		scratch := c.round.scratch
		scratch.properties = p.Remove(scratch.properties, format.PropertyDelaySeconds, format.PropertyDelayMs, format.PropertyTransactional)
	}
	return hold, nil
}

func (c *conn) timerOf(p *format.Properties) (message.Hold, error) {
	level, err := numberIn(p.DelayLevel, format.PropertyDelayLevel, 0)
	var number int64
	switch {
	case err != nil:
	case level > 0:
		return c.session.TimerAfter(int64(broker.DelayOfLevel(level)), time.Nanosecond)
	case p.DelaySeconds != nil:
		if number, err = numberIn(p.DelaySeconds, format.PropertyDelaySeconds, 0); err == nil {
			return c.session.TimerAfter(number, time.Second)
		}
	case p.DelayMs != nil:
		if number, err = numberIn(p.DelayMs, format.PropertyDelayMs, 0); err == nil {
			return c.session.TimerAfter(number, time.Millisecond)
		}
	case p.DeliverAtMs != nil:
		if number, err = numberIn(p.DeliverAtMs, format.PropertyDeliverAtMs, 0); err == nil {
			return c.session.TimerAt(number)
		}
	}
	return message.Hold{}, err
}

func numberIn(value []byte, property string, absent int64) (int64, error) {
	if value == nil {
		return absent, nil
	} else if number, ok := remoting.ParseInt(value); ok {
		return number, nil
	}
	return 0, fmt.Errorf("%s is %.100q, which is not a whole number", property, value)
}

func (c *conn) recall(ctx context.Context, r *request) (response, error) {
	topic, handle := r.text("topic"), r.text("recallHandle")
	if r.err != nil {
		return response{}, r.err
	}
	id, err := c.session.RecallByHandle(ctx, topic, handle)
	if err != nil {
		return response{}, err
	}
	return response{fields: map[string]string{"msgId": id}}, nil
}
