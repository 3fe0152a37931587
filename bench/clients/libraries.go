package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/bench/peers"
	"github.com/plaitmq/plaitmq/client"
)

var (
	sdk        = library{"the SDK", openSDK, consumeSDK}
	franz      = library{"franz-go", openFranz, consumeFranz(kgo.ConsumerGroup(group))}
	franzShare = library{"franz-go, share group", openFranzForShare, consumeFranz(kgo.ShareGroup(group))}
	amqp       = library{"amqp091-go", openAMQP, consumeAMQP}
	rocketmq   = library{"rocketmq-client-go", openRocketMQ, nil}
)

func connectSDK(ctx context.Context, server *peers.Server) (*client.Client, error) {
	return client.Connect(ctx, client.Options{Nodes: []string{server.Addresses[peers.HTTP]}})
}

func openSDK(ctx context.Context, server *peers.Server, _ bool) (sender, error) {
	c, err := connectSDK(ctx, server)
	var answered func(client.Receipt, error)
	return sender{
		wait: func(ctx context.Context, body []byte) error {
			_, err := c.Send(ctx, client.Message{Topic: topic, Body: body})
			return err
		},
		async: func(ctx context.Context, body []byte, done func(error)) {
			if answered == nil {
				answered = func(_ client.Receipt, err error) { done(err) }
			}
			c.SendAsync(ctx, client.Message{Topic: topic, Body: body}, answered)
		},
		close: func() { _ = c.Close() },
	}, err
}

func consumeSDK(ctx context.Context, server *peers.Server, got func([]byte)) error {
	c, err := connectSDK(ctx, server)
	if err != nil {
		return err
	}
	defer func() { _ = c.Close() }()
	return c.Consume(ctx, client.Subscription{Topic: topic, Group: group}, func(_ context.Context, d *client.Delivery) error {
		got(d.Body)
		return nil
	})
}

// openFranz leaves idempotence on. Random bodies do not compress, and a linger would only delay a sender that waits.
func openFranz(_ context.Context, server *peers.Server, waiting bool) (sender, error) {
	options := []kgo.Opt{
		kgo.SeedBrokers(server.Addresses[peers.KafkaWire]), kgo.AllowAutoTopicCreation(), kgo.DefaultProduceTopic(topic),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MaxBufferedRecords(1 << 20), kgo.MaxBufferedBytes(32 << 20),
	}
	if waiting {
		options = append(options, kgo.ProducerLinger(0))
	}
	c, err := kgo.NewClient(options...)
	var answered func(*kgo.Record, error)
	return sender{
		wait: func(ctx context.Context, body []byte) error {
			return c.ProduceSync(ctx, kgo.SliceRecord(body)).FirstErr()
		},
		async: func(ctx context.Context, body []byte, done func(error)) {
			if answered == nil {
				answered = func(_ *kgo.Record, err error) { done(err) }
			}
			c.Produce(ctx, kgo.SliceRecord(body), answered)
		},
		close: func() { c.Close() },
	}, err
}

func openFranzForShare(ctx context.Context, server *peers.Server, waiting bool) (sender, error) {
	c, err := kgo.NewClient(kgo.SeedBrokers(server.Addresses[peers.KafkaWire]))
	if err != nil {
		return sender{}, err
	}
	defer c.Close()
	_, err = (&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "share.auto.offset.reset", Value: new("earliest")}},
	}}}).RequestWith(ctx, c)
	if err != nil {
		return sender{}, err
	}
	return openFranz(ctx, server, waiting)
}

func consumeFranz(joining kgo.Opt) func(context.Context, *peers.Server, func([]byte)) error {
	return func(ctx context.Context, server *peers.Server, got func([]byte)) error {
		c, err := kgo.NewClient(kgo.SeedBrokers(server.Addresses[peers.KafkaWire]), kgo.ConsumeTopics(topic), joining)
		if err != nil {
			return err
		}
		defer c.Close()
		for err == nil {
			fetches := c.PollFetches(ctx)
			fetches.EachRecord(func(r *kgo.Record) { got(r.Value) })
			err = fetches.Err()
		}
		return err
	}
}

const amqpWindow = 8192 // of unconfirmed publishes, and of deliveries

func dialAMQP(server *peers.Server) (*amqp091.Connection, *amqp091.Channel, error) {
	conn, err := amqp091.Dial("amqp://guest:guest@" + server.Addresses[peers.AMQP])
	if err != nil {
		return nil, nil, err
	}
	channel, err := conn.Channel()
	if err == nil {
		_, err = channel.QueueDeclare(topic, true, false, false, false, nil)
	}
	if err != nil {
		return nil, nil, errors.Join(err, conn.Close())
	}
	return conn, channel, nil
}

func openAMQP(_ context.Context, server *peers.Server, _ bool) (sender, error) {
	conn, channel, err := dialAMQP(server)
	if err != nil {
		return sender{}, err
	}
	publish := func(body []byte) func() error {
		confirm, err := channel.PublishWithDeferredConfirm("", topic, false, false, amqp091.Publishing{DeliveryMode: amqp091.Persistent, Body: body})
		return func() error {
			if err == nil && !confirm.Wait() {
				return errors.New("the publish was refused")
			}
			return err
		}
	}
	unconfirmed := make(chan func(), amqpWindow)
	go func() {
		for await := range unconfirmed {
			await()
		}
	}()
	return sender{
		wait: func(_ context.Context, body []byte) error { return publish(body)() },
		async: func(_ context.Context, body []byte, done func(error)) {
			await := publish(body)
			unconfirmed <- func() { done(await()) }
		},
		close: func() {
			close(unconfirmed)
			_ = conn.Close()
		},
	}, channel.Confirm(false)
}

// consumeAMQP acks many deliveries at once, which is its fastest way.
func consumeAMQP(ctx context.Context, server *peers.Server, got func([]byte)) error {
	conn, channel, err := dialAMQP(server)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	if err := channel.Qos(amqpWindow, 0, false); err != nil {
		return err
	}
	deliveries, err := channel.ConsumeWithContext(ctx, topic, "", false, false, false, false, nil)
	for err == nil {
		d, open := <-deliveries
		if !open {
			return ctx.Err()
		} else if got(d.Body); d.DeliveryTag%(amqpWindow/8) == 0 {
			err = d.Ack(true)
		}
	}
	return err
}

func openRocketMQ(_ context.Context, server *peers.Server, _ bool) (sender, error) {
	rlog.SetLogLevel("fatal")
	p, err := producer.NewDefaultProducer(producer.WithNsResolver(primitive.NewPassthroughResolver([]string{server.Addresses[peers.NameServer]})),
		producer.WithInstanceName(server.Dir), producer.WithGroupName(group))
	if err != nil {
		return sender{}, err
	}
	return sender{
		wait: func(ctx context.Context, body []byte) error {
			result, err := p.SendSync(ctx, primitive.NewMessage(topic, body))
			if err == nil && result.Status != primitive.SendOK {
				return fmt.Errorf("send status %d", result.Status)
			}
			return err
		},
		close: func() { _ = p.Shutdown() },
	}, p.Start()
}
