package guarantees

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/rocketmq5/grpctest"
	v2 "github.com/plaitmq/plaitmq/internal/rocketmq5/messagingpb"
)

// rocketMQ5 makes the calls of an SDK's producer and simple consumer.
type rocketMQ5 struct{}

func (rocketMQ5) send(a *app, messages ...message) {
	c := grpctest.Dial(a.t, a.GRPC, topic, group)
	for _, m := range messages {
		sent := c.Message(m.body)
		if a.ByKey {
			sent = c.Ordered(m.key, m.body)
		}
		properties := sent.SystemProperties
		if properties.MessageId = cmp.Or(m.id, properties.MessageId); m.delay > 0 {
			properties.MessageType, properties.DeliveryTimestamp = v2.MessageType_DELAY, timestamppb.New(time.Now().Add(m.delay))
		}
		_, err := c.Send(sent)
		check(a.t, err)
	}
}

func (r rocketMQ5) consume(ctx context.Context, a *app, h handler) error {
	if err := a.setGroup(&pb.GroupSettings{Fifo: new(a.ordered())}); err != nil {
		return err
	}
	return compete(ctx, func(context.Context) error {
		c := grpctest.Dial(a.t, a.GRPC, topic, group)
		for {
			received, err := c.Receive(c.Simple(1, time.Minute, time.Second))
			for _, m := range received {
				err = r.handle(a, c, m, h)
			}
			if err != nil {
				return err
			}
		}
	})
}

func (rocketMQ5) handle(a *app, c *grpctest.Client, m *v2.Message, h handler) error {
	id, body := m.GetSystemProperties().GetMessageId(), string(m.GetBody())
	if a.AtMostOnce {
		if err := c.Ack(grpctest.Handle(m)); err != nil {
			return err
		}
		return a.deliver(id, body, h)
	}
	receipt, err := c.Hide(grpctest.Handle(m), a.lease()) // a receive cannot ask for under 10 s
	if err != nil {
		return err
	} else if a.deliver(id, body, h) != nil {
		_, err = c.Hide(receipt, 0)
		return err
	}
	return c.Ack(receipt)
}

func (rocketMQ5) sendHalf(a *app, body string, local func()) {
	c := grpctest.Dial(a.t, a.GRPC, topic, group)
	defer c.Close()
	half := c.Message(body)
	half.SystemProperties.MessageType = v2.MessageType_TRANSACTION
	_, err := c.Send(half)
	check(a.t, err)
	local()
}

func (rocketMQ5) answerChecks(a *app, committed func(string) bool) {
	c := grpctest.Dial(a.t, a.GRPC, topic, group)
	telemetry, err := c.Greet(c.Producer())
	check(a.t, err)
	a.background(func(context.Context) error {
		for {
			asked, err := telemetry.NextCheck()
			if err != nil {
				return err
			}
			verdict := v2.TransactionResolution_ROLLBACK
			if committed(string(asked.GetMessage().GetBody())) {
				verdict = v2.TransactionResolution_COMMIT
			}
			if err := c.End(asked.GetMessage().GetSystemProperties().GetMessageId(), asked.GetTransactionId(), verdict); err != nil {
				return err
			}
		}
	})
}
