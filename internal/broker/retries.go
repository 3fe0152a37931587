package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/format/rocketmq"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
)

// A group's attributes that overrule what its consumers ask for.
const (
	// MaxRetriesAttribute is how often a message is tried again before it becomes a dead letter.
	MaxRetriesAttribute = "retry.max"
	// RetryDelaysAttribute lists the waits, such as 1s,10s,5m. The last serves all later retries.
	RetryDelaysAttribute = "retry.delays"
)

// DefaultMaxRetries holds when neither the group nor its consumer says.
const DefaultMaxRetries = 16

// ReasonHeader says why a message is a dead letter.
const (
	ReasonHeader = "plait-reason"
	// ReasonExhausted is for one that failed every try.
	ReasonExhausted = "retries-exhausted"
	// ReasonRejected is for one that its consumer asked not to try again.
	ReasonRejected = "rejected"
)

var delayLevels = [...]time.Duration{
	time.Second, 5 * time.Second, 10 * time.Second, 30 * time.Second, time.Minute, 2 * time.Minute,
	3 * time.Minute, 4 * time.Minute, 5 * time.Minute, 6 * time.Minute, 7 * time.Minute, 8 * time.Minute,
	9 * time.Minute, 10 * time.Minute, 20 * time.Minute, 30 * time.Minute, time.Hour, 2 * time.Hour,
}

// DelayOfLevel is the wait of one of RocketMQ's levels, which count from 1. A higher one is the last.
func DelayOfLevel(level int64) time.Duration {
	if level < 1 {
		return 0
	}
	return delayLevels[min(level, int64(len(delayLevels)))-1]
}

// RetryPolicy is a group's own rules. Max is below 0, and Delays empty, where it has none.
type RetryPolicy struct {
	Max    int64
	Delays []time.Duration
}

// ParseRetryPolicy reads a group's attributes.
func ParseRetryPolicy(attributes map[string]string) (RetryPolicy, error) {
	policy := RetryPolicy{Max: -1}
	if text, set := attributes[MaxRetriesAttribute]; set {
		limit, err := strconv.ParseInt(strings.TrimSpace(text), 10, 32)
		if policy.Max = limit; err != nil || limit < 0 {
			return policy, fmt.Errorf("%w %s %.100q: give a count from 0", ErrInvalid, MaxRetriesAttribute, text)
		}
	}
	for _, text := range strings.FieldsFunc(attributes[RetryDelaysAttribute], func(c rune) bool { return c == ',' || c == ' ' }) {
		delay, err := time.ParseDuration(strings.ToLower(text))
		if err != nil || delay < time.Millisecond || delay > MaxDelay {
			return policy, fmt.Errorf("%w %s %.100q: give waits from 1ms to 8784h, such as 1s,10s,5m", ErrInvalid, RetryDelaysAttribute, text)
		}
		policy.Delays = append(policy.Delays, delay)
	}
	return policy, nil
}

// Failure is a consumer's report on a message that it could not handle.
type Failure struct {
	Group string
	// Level, if above 0, is the wait that the consumer chose. Below 0 it wants no other try.
	Level int64
	// MaxRetries is the consumer's own limit, or below 0.
	MaxRetries int64
	// Exhausted means that the consumer has used up its tries itself.
	Exhausted bool
}

// SendBack schedules a stored message for another try by one group, or makes it a dead
// letter. originID names the message as it was first delivered.
func (s *Session) SendBack(ctx context.Context, locator int64, originID string, failure Failure) error {
	if err := s.May(auth.Read, auth.Group(failure.Group)); err != nil {
		return err
	}
	found, err := s.FindByLocator(ctx, locator)
	if err != nil {
		return err
	}
	m, err := s.b.copyOf(&found.Stored, found.In.Topic)
	if err != nil {
		return err
	}
	// A message that an application forwarded may carry another group's marks.
	if found.In.Topic.Name != catalog.RetryPrefix+failure.Group {
		markOrigin(&m, found.In.Topic)
		m.Properties.Set(rocketmq.PropertyOriginID, originID)
	}
	m.ReconsumeTimes++
	_, _, err = s.Vouched().retry(ctx, &m, found.In.Lane(), failure)
	return err
}

// asSent borrows from the record.
func asSent(record *message.Stored) (rocketmq.Sent, error) {
	var payload rocketmq.Payload
	if err := AsRocketMQ(record, &payload); err != nil {
		return rocketmq.Sent{}, err
	}
	return payload.Sent(), nil
}

// Retry is SendBack for a message whose ReconsumeTimes already counts the coming try. It
// stays on a lane if it can, and returns where it went, as Send does.
func (s *Session) Retry(ctx context.Context, m *rocketmq.Sent, lane int, failure Failure) (Queue, int64, error) {
	if err := cmp.Or(s.May(auth.Read, auth.Group(failure.Group)), s.mayReadOrigin(m.Properties.Get(rocketmq.PropertyRetryTopic))); err != nil {
		return Queue{}, 0, err
	}
	s = s.Vouched()
	m.Properties.Remove(nil, IdentityHeader)
	return s.retry(ctx, m, lane, failure)
}

func (s *Session) retry(ctx context.Context, m *rocketmq.Sent, lane int, failure Failure) (Queue, int64, error) {
	group, err := s.Subscribe(ctx, failure.Group, catalog.RetryPrefix+failure.Group)
	if err != nil {
		return Queue{}, 0, err
	}
	policy, err := ParseRetryPolicy(group.Attributes)
	if err != nil {
		return Queue{}, 0, err
	}
	m.Properties.Remove(nil, rocketmq.PropertyDelayLevel, ReasonHeader)
	prefix, count, hold := catalog.DeadLetterPrefix, s.b.holdMetrics.deadLetters, message.Hold{}
	switch retry := int64(m.ReconsumeTimes); {
	case failure.Exhausted || retry > policy.Limit(failure.MaxRetries):
		m.Properties.Set(ReasonHeader, ReasonExhausted)
	case failure.Level < 0:
		m.Properties.Set(ReasonHeader, ReasonRejected)
	default:
		prefix, count = catalog.RetryPrefix, s.b.holdMetrics.retries
		hold = message.Hold{Kind: message.Retry, DeliverAtMs: s.b.msAfter(policy.delay(retry, failure))}
	}
	topic, err := s.GroupTopic(ctx, prefix, group.Name)
	if err != nil {
		return Queue{}, 0, err
	}
	q := queueOnLane(topic, lane)
	offset, err := s.storeAgain(ctx, q, m, hold)
	if err == nil {
		count.Inc()
	}
	return q, offset, err
}

// Limit is how often a message is tried again, given the consumer's own limit, which is below 0 if it has none.
func (p RetryPolicy) Limit(consumers int64) int64 {
	if p.Max >= 0 {
		return p.Max
	} else if consumers >= 0 {
		return consumers
	}
	return DefaultMaxRetries
}

// Delay is the wait before a retry, which counts from 1, where the consumer has chosen none.
func (p RetryPolicy) Delay(retry int64) time.Duration { return p.delay(retry, Failure{}) }

func (p RetryPolicy) delay(retry int64, failure Failure) time.Duration {
	switch retry = max(retry, 1); {
	case failure.Level > 0:
		return DelayOfLevel(failure.Level)
	case len(p.Delays) > 0:
		return p.Delays[min(retry, int64(len(p.Delays)))-1]
	}
	return DelayOfLevel(2 + retry)
}

// storeAgain leaves out the checks of a send: a message that was accepted once must not get stuck.
func (s *Session) storeAgain(ctx context.Context, q Queue, m *rocketmq.Sent, hold message.Hold) (int64, error) {
	var record message.Record
	if err := m.Fill(&record); err != nil {
		return 0, err
	}
	record.Hold = hold
	batch := Batch{isCopy: true}
	batch.add(q, &record, &shard.Conditions{})
	offsets, err := s.SendAndWait(ctx, &batch)
	return Outcome(offsets, 0, err)
}

// queueOnLane picks among the queues that consumers are told of.
func queueOnLane(topic *catalog.Topic, lane int) Queue {
	listed := min(topic.ReadQueues, topic.WriteQueues)
	turn := PickQueue(topic, "").Number
	if count, _ := slices.BinarySearch(topic.Lanes[lane], listed); count > 0 {
		return Queue{topic, topic.Lanes[lane][turn%count]}
	}
	return Queue{topic, turn % listed}
}

// GroupTopic returns a group's retry or dead-letter topic, and first creates it if there
// is none, with a queue on every lane.
func (s *Session) GroupTopic(ctx context.Context, prefix, group string) (*catalog.Topic, error) {
	if topic := s.KnownTopic(prefix + group); topic != nil {
		return topic, nil
	}
	if err := s.May(auth.Read|auth.Manage, auth.Group(group)); err != nil {
		return nil, err
	}
	topic, err := s.Vouched().CreateTopic(ctx, NewTopicSpec(prefix+group, len(s.b.Lanes())))
	if errors.Is(err, ErrExists) {
		return topic, nil
	}
	return topic, err
}
