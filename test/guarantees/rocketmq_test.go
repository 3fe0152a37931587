package guarantees

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

type remoting struct{}

func (remoting) producerOptions(a *app) []producer.Option {
	options := []producer.Option{
		producer.WithNameServer([]string{a.NameServer}), producer.WithInstanceName(rand.Text()), producer.WithGroupName("shop"),
		producer.WithRetry(0), producer.WithSendMsgTimeout(time.Minute),
	}
	if a.ByKey {
		options = append(options, producer.WithQueueSelector(producer.NewHashQueueSelector()))
	}
	return options
}

func (r remoting) send(a *app, messages ...message) {
	t := a.t
	p, err := rocketmq.NewProducer(r.producerOptions(a)...)
	check(t, err)
	check(t, p.Start())
	defer func() { check(t, p.Shutdown()) }()
	for _, m := range messages {
		sent := primitive.NewMessage(topic, []byte(m.body)).WithShardingKey(m.key)
		sent.WithProperty(primitive.PropertyUniqueClientMessageIdKeyIndex, m.id)
		if m.delay > 0 {
			sent.WithProperty("TIMER_DELAY_MS", fmt.Sprint(m.delay.Milliseconds()))
		}
		result, err := p.SendSync(t.Context(), sent)
		check(t, err)
		equal(t, "status", result.Status, primitive.SendOK)
	}
}

func (remoting) consume(ctx context.Context, a *app, h handler) error {
	c, err := rocketmq.NewPushConsumer(
		consumer.WithNameServer([]string{a.NameServer}), consumer.WithInstance(rand.Text()), consumer.WithGroupName(group),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset), consumer.WithConsumerOrder(a.ordered()),
		consumer.WithSuspendCurrentQueueTimeMillis(10*time.Millisecond))
	if err != nil {
		return err
	}
	handle := func(m *primitive.MessageExt) error {
		if a.AtMostOnce {
			if isNew, err := insertID(a.db, m.MsgId); !isNew {
				return a.finish(err)
			}
		}
		return a.deliver(m.MsgId, string(m.Body), h)
	}
	err = c.Subscribe(topic, consumer.MessageSelector{}, func(_ context.Context, batch ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		switch err := handle(batch[0]); {
		case err == nil:
			return consumer.ConsumeSuccess, nil
		case a.ordered():
			return consumer.SuspendCurrentQueueAMoment, nil
		}
		return consumer.ConsumeRetryLater, nil
	})
	if err == nil {
		err = c.Start()
	}
	if err != nil {
		return err
	}
	<-ctx.Done()
	return c.Shutdown()
}

// listener never gives a verdict unasked.
type listener struct {
	local     func()
	committed func(body string) bool // nil for a producer that is about to die
}

func (l listener) ExecuteLocalTransaction(*primitive.Message) primitive.LocalTransactionState {
	l.local()
	return primitive.UnknowState
}

func (l listener) CheckLocalTransaction(m *primitive.MessageExt) primitive.LocalTransactionState {
	switch {
	case l.committed == nil:
		return primitive.UnknowState
	case l.committed(string(m.Body)):
		return primitive.CommitMessageState
	}
	return primitive.RollbackMessageState
}

func (r remoting) sendInTransaction(a *app, l listener, m *primitive.Message) (stop func()) {
	p, err := rocketmq.NewTransactionProducer(l, r.producerOptions(a)...)
	check(a.t, err)
	check(a.t, p.Start())
	_, err = p.SendMessageInTransaction(a.t.Context(), m)
	check(a.t, err)
	return func() { check(a.t, p.Shutdown()) }
}

func (r remoting) sendHalf(a *app, body string, local func()) {
	r.sendInTransaction(a, listener{local: local}, primitive.NewMessage(topic, []byte(body)))()
}

// answerChecks sends something, as this client does not connect until then.
func (r remoting) answerChecks(a *app, committed func(string) bool) {
	a.t.Cleanup(r.sendInTransaction(a, listener{func() {}, committed}, primitive.NewMessage(topic, []byte("never-ordered"))))
}
