package rocketmq5

import (
	"math"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	pb "github.com/plaitmq/plaitmq/internal/rocketmq5/messagingpb"
)

const (
	// pushLongPoll is what a push consumer is told to ask for. Its close waits for as long.
	pushLongPoll = 10 * time.Second
	// usualRequestTimeout is the SDKs' default.
	usualRequestTimeout = 3 * time.Second
)

// A producer keeps its own count of attempts, and refuses any other strategy.
var sendBackoff = &pb.RetryPolicy{MaxAttempts: 3, Strategy: &pb.RetryPolicy_ExponentialBackoff{
	ExponentialBackoff: &pb.ExponentialBackoff{Initial: durationpb.New(10 * time.Millisecond), Max: durationpb.New(time.Second), Multiplier: 2},
}}

func (c *call) answerSettings(caller *client, asked *pb.Settings) (err error) {
	if timeout := asked.GetRequestTimeout().AsDuration(); timeout > 0 {
		caller.requestTimeout.Store(int64(timeout))
	}
	answer := &pb.Settings{ClientType: asked.ClientType, Metric: &pb.Metric{}}
	switch kind := asked.GetClientType(); {
	case kind > pb.ClientType_SIMPLE_CONSUMER:
		err = refuse(pb.Code_UNRECOGNIZED_CLIENT_TYPE, "client type %d is not supported; use a producer, a push consumer or a simple consumer", kind)
	case asked.GetPublishing() != nil:
		err = c.settleProducer(caller, asked.GetPublishing(), answer)
	case asked.GetSubscription() != nil:
		err = c.settleConsumer(caller, asked.GetSubscription(), answer)
	default:
		err = refuse(pb.Code_UNRECOGNIZED_CLIENT_TYPE, "the settings are neither a producer's nor a consumer's")
	}
	if err != nil {
		return err
	}
	return c.reply(&pb.TelemetryCommand{Status: statusOK, Command: &pb.TelemetryCommand_Settings{Settings: answer}})
}

func (c *call) settleProducer(caller *client, asked *pb.Publishing, answer *pb.Settings) error {
	for _, name := range asked.GetTopics() {
		topic := c.session.KnownTopic(nameOf(name))
		if topic == nil {
			continue
		} else if err := caller.publishTo(topic.Name, name.GetResourceNamespace()); err != nil {
			return err
		}
	}
	answer.BackoffPolicy = sendBackoff
	answer.PubSub = &pb.Settings_Publishing{Publishing: &pb.Publishing{
		Topics: asked.GetTopics(), MaxBodySize: int32(c.server.options.Broker.MaxMessageBytes()), ValidateMessageType: true,
	}}
	return nil
}

func (c *call) settleConsumer(caller *client, asked *pb.Subscription, answer *pb.Settings) error {
	name, err := groupName(asked.GetGroup())
	if err != nil {
		return err
	} else if len(asked.GetSubscriptions()) > maxMembershipsPerPeer {
		return refuse(pb.Code_BAD_REQUEST, "%d subscriptions, limit %d", len(asked.GetSubscriptions()), maxMembershipsPerPeer)
	}
	j := joining{group: name, push: answer.GetClientType() == pb.ClientType_PUSH_CONSUMER, subscriptions: map[string]*subscription{}, whole: true}
	for _, entry := range asked.GetSubscriptions() {
		j.subscriptions[nameOf(entry.GetTopic())] = newSubscription(entry.GetExpression())
	}
	group, err := c.join(caller, j)
	if err != nil {
		return err
	}
	answer.PubSub = &pb.Settings_Subscription{Subscription: &pb.Subscription{
		Group: asked.GetGroup(), Subscriptions: asked.GetSubscriptions(), Fifo: new(broker.IsFIFO(group)),
		ReceiveBatchSize: new(int32(maxReceiveMessages)), LongPollingTimeout: durationpb.New(pushLongPoll),
	}}
	answer.BackoffPolicy, err = retryPolicyOf(group, caller.language)
	return err
}

// retryPolicyOf is what a push consumer applies itself: it hides a failed message for each wait in turn.
func retryPolicyOf(group *catalog.Group, language string) (*pb.RetryPolicy, error) {
	own, err := broker.ParseRetryPolicy(group.Attributes)
	// RocketMQ gives these clients all 18 delay levels, where a remoting consumer begins at the third.
	if len(own.Delays) == 0 {
		for level := range int64(18) {
			own.Delays = append(own.Delays, broker.DelayOfLevel(level+1))
		}
	}
	var waits []*durationpb.Duration
	for _, delay := range own.Delays {
		waits = append(waits, durationpb.New(min(delay, maxInvisible)))
	}
	policy := &pb.RetryPolicy{
		MaxAttempts: int32(min(own.Limit(-1)+1, math.MaxInt32)),
		Strategy:    &pb.RetryPolicy_CustomizedBackoff{CustomizedBackoff: &pb.CustomizedBackoff{Next: waits}},
	}
	// The Node.js SDK ignores a policy with a list, and would give a FIFO message up at its first failure.
	if language == languageNode {
		policy.Strategy = &pb.RetryPolicy_ExponentialBackoff{
			ExponentialBackoff: &pb.ExponentialBackoff{Initial: waits[0], Max: waits[len(waits)-1], Multiplier: 2},
		}
	}
	return policy, err
}
