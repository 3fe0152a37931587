package broker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/filter"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
)

const (
	// MaxLeaseCount is the most messages that one request is lent.
	MaxLeaseCount = 2048
	// MaxLeaseTime is the longest that a message is hidden in one step.
	MaxLeaseTime = 24 * time.Hour
)

// LeaseRequest asks for messages that then stay hidden from the rest of a group for a time.
type LeaseRequest struct {
	Group *catalog.Group
	// Member is what traces call the consumer.
	Member string
	Via    Via
	// Queues may be of any topics and shards. One answer comes from one shard.
	Queues []Queue
	From   From // where the group begins in a queue in which it has no cursor
	// What Filter does not want is settled, unless it is wanted by the filter from Spare, which stands for the other
	// members. That is asked after each pick, and so knows all who had joined when the messages were sent. Any may be nil.
	Filter filter.Filter
	Spare  func() filter.Filter
	// Retries adds the group's retry topic, where redriven messages are, as far as they came from the topics of Queues.
	Retries bool
	// FIFO lends each key to one consumer at a time, from its first unsettled message on. An answer may
	// have several messages of a key, and unless OneKey several keys.
	FIFO, OneKey bool
	// Compact prefers more keys to messages that lie far apart, for a consumer that handles keys side by side.
	Compact bool
	// Whole returns records as they were stored, and goes with no filter. RoundUp then
	// goes past MaxCount to the end of the last one, unless FIFO.
	Whole, RoundUp bool
	// A first message that is above MaxBytes comes alone.
	MaxCount, MaxBytes int
	For, Wait          time.Duration
	// MaxRetries is the consumer's own limit, or below 0. The group's overrules it.
	MaxRetries int64
	// Token is stored with each lease, and needed to change it. 0 asks for a random one below 2^31.
	Token uint32
	// Hold, unless nil, is told how much memory the request is about to hold in all, which is 0 while it
	// waits. It may block, and its error ends the request. The last amount is the caller's to release.
	Hold func(bytes int) error
	// Refresh, unless nil, is called after each wait. It may lower the limits.
	Refresh func(*LeaseRequest) error
}

// LimitTo lowers a request for one topic to a reader's rate limits. If it returns a time to pause, the request asks for nothing.
func (r *LeaseRequest) LimitTo(reader Client) time.Duration {
	a := reader.Allowance(Reading, r.Queues[0].Topic)
	if r.MaxCount, r.MaxBytes = min(r.MaxCount, a.Messages), min(r.MaxBytes, a.Bytes); a.Wait > 0 {
		r.MaxCount = 0
	}
	return a.Wait
}

// Leases is the answer to a LeaseRequest. It can be used again, and then reuses its memory.
type Leases struct {
	// Messages keep the order of each key. With Whole they have only their place, and Records their content.
	Messages []Leased
	Records  []message.Stored
	Token    uint32
	FromMs   int64 // about when they were lent
	Bytes    int   // of content

	// These hold the content. Earlier messages keep the memory that one outgrows.
	payloads []byte
	unpacked []message.Message
	headers  []message.Header
}

// Leased is one message on lease.
type Leased struct {
	message.Stored
	In Queue
	// Attempt counts from 1. It stays at 2 while the message is lent again behind another of its key.
	Attempt int
	// Behind is one past the offset of the message of its key that it is lent behind, or 0.
	Behind int64
}

func (l *Leases) reset() {
	clear(l.Messages)
	clear(l.Records)
	l.Messages, l.Records, l.Bytes, l.payloads = l.Messages[:0], l.Records[:0], 0, l.payloads[:0]
	clear(l.unpacked)
	clear(l.headers)
	l.unpacked, l.headers = l.unpacked[:0], l.headers[:0]
}

// copyOf keeps nil apart from empty.
func (l *Leases) copyOf(content []byte) []byte {
	if len(content) == 0 {
		return bytes.Clone(content)
	}
	l.payloads = append(withRoom(l.payloads, len(content)), content...)
	return slices.Clip(l.payloads[len(l.payloads)-len(content):])
}

func (l *Leases) copyMessage(m *message.Message) *message.Message {
	l.headers = withRoom(l.headers, len(m.Headers))
	for _, header := range m.Headers {
		l.headers = append(l.headers, message.Header{Name: l.copyOf(header.Name), Value: l.copyOf(header.Value)})
	}
	l.unpacked = append(withRoom(l.unpacked, 1), message.Message{
		ID: l.copyOf(m.ID), Key: l.copyOf(m.Key), Tag: l.copyOf(m.Tag), Body: l.copyOf(m.Body), BornAtMs: m.BornAtMs,
		Headers: slices.Clip(l.headers[len(l.headers)-len(m.Headers):]),
	})
	return &l.unpacked[len(l.unpacked)-1]
}

// withRoom starts afresh where append would copy.
func withRoom[T any](items []T, count int) []T {
	if cap(items)-len(items) < count {
		return make([]T, 0, max(2*cap(items), count))
	}
	return items
}

// ReadQueues lists the queues of a topic that consumers are offered.
func ReadQueues(topic *catalog.Topic) []Queue {
	queues := make([]Queue, topic.ReadQueues)
	for number := range queues {
		queues[number] = Queue{topic, number}
	}
	return queues
}

// leasing is the state of one request.
type leasing struct {
	LeaseRequest
	s          *Session
	into       *Leases
	maxReturns int64
	shares     []leaseShare
	held       int    // bytes
	spares     bool   // it may have left messages for other members
	leave      func() // the waiting room, while it has the turn there
}

// leaseShare is the queues of a request that are in one shard.
type leaseShare struct {
	in     *cluster.Shard
	queues []Queue
	places []message.Place // of each queue: from where to pick
}

// Lease returns as soon as it has any messages, or after Wait with none. They are lent
// durably. ctx should outlast Wait: once it has ended nothing is lent.
func (s *Session) Lease(ctx context.Context, request LeaseRequest, into *Leases) error {
	into.reset()
	l := &leasing{LeaseRequest: request, s: s, into: into}
	if err := l.mayLease(); err != nil {
		return err
	} else if err := l.prepare(); err != nil {
		return err
	}
	err := l.run(ctx, time.Now().Add(l.Wait))
	if l.leaveRoom(); errors.Is(err, shard.ErrDropped) {
		return s.b.deletedMeanwhile(l.Group, l.Queues[0])
	}
	return err
}

func (l *leasing) mayLease() error { return l.s.mayAsGroup(auth.Read, l.Group, l.Queues...) }

func (l *leasing) run(ctx context.Context, deadline time.Time) error {
	// A group's first rounds only set it up, so even a request that does not wait gets a few.
	const leastRounds = 3
	for rounds := 1; ctx.Err() == nil; rounds++ {
		busy, err := l.round(ctx)
		switch late := !time.Now().Before(deadline); {
		case err != nil || len(l.into.Messages) > 0 || late && (!busy || rounds >= leastRounds):
			return err
		case busy:
			continue
		}
		if err = l.hold(0); err != nil || !l.await(ctx, deadline) {
			return err
		} else if l.Refresh != nil {
			if err = l.Refresh(&l.LeaseRequest); err != nil || l.MaxCount < 1 {
				return err
			}
			l.MaxCount = min(l.MaxCount, MaxLeaseCount)
		}
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, ctx.Err())
}

// NewLeaseToken is random, and below 2^31.
func NewLeaseToken() uint32 { return 1 + rand.Uint32N(math.MaxInt32) }

func checkLeaseTime(d time.Duration) error {
	if d < 0 || d > MaxLeaseTime {
		return fmt.Errorf("%w time to hide a message, %v: give up to %v", ErrInvalid, d, MaxLeaseTime)
	}
	return nil
}

func (l *leasing) prepare() error {
	if len(l.Queues) == 0 || l.MaxCount < 1 || l.For < time.Millisecond {
		return fmt.Errorf("%w request for messages: it needs a queue, a count and a time to hide them", ErrInvalid)
	}
	policy, err := ParseRetryPolicy(l.Group.Attributes)
	if err = errors.Join(err, checkLeaseTime(l.For)); err != nil {
		return err
	}
	if l.maxReturns, l.MaxCount = policy.Limit(l.MaxRetries), min(l.MaxCount, MaxLeaseCount); l.Token == 0 {
		l.Token = NewLeaseToken()
	}
	// A backlog in one queue must not starve the others.
	first := rand.IntN(len(l.Queues))
	for i := range l.Queues {
		q := l.Queues[(first+i)%len(l.Queues)]
		if err := q.checkReadable(); err != nil {
			return err
		}
		l.addQueue(q)
	}
	if retries := l.retryTopic(); retries != nil {
		for number := range retries.Queues {
			l.addQueue(Queue{retries, number})
		}
		// It is nearly always empty, so it comes last, but for now and then.
		if rand.IntN(16) == 0 {
			slices.Reverse(l.shares)
			for _, share := range l.shares {
				slices.Reverse(share.queues)
				slices.Reverse(share.places)
			}
		}
	}
	return nil
}

func (l *leasing) retryTopic() *catalog.Topic {
	if !l.Retries {
		return nil
	}
	topic := l.s.KnownTopic(catalog.RetryPrefix + l.Group.Name)
	if topic == nil || !topic.Readable || slices.ContainsFunc(l.Queues, func(q Queue) bool { return q.Topic.Name == topic.Name }) {
		l.Retries = false
		return nil
	}
	return topic
}

func (l *leasing) addQueue(q Queue) {
	in := l.s.b.shardOf(q)
	at := slices.IndexFunc(l.shares, func(share leaseShare) bool { return share.in == in })
	if at < 0 {
		at, l.shares = len(l.shares), append(l.shares, leaseShare{in: in})
	}
	share := &l.shares[at]
	share.queues, share.places = append(share.queues, q), append(share.places, message.Place{Queue: q.ID()})
}

func (l *leasing) hold(bytes int) error {
	if l.Hold == nil || bytes == l.held {
		return nil
	}
	l.held = bytes
	return l.Hold(bytes)
}

// round tries each shard, and reports whether one may have more at once. A shard that has no
// leader is an error only if all are like that.
func (l *leasing) round(ctx context.Context) (busy bool, _ error) {
	group := l.s.b.catalog.Group(l.Group.Name)
	if group == nil {
		return false, shard.ErrDropped
	}
	for i, q := range l.Queues {
		if i > 0 && q.Topic == l.Queues[i-1].Topic {
			continue
		} else if err := l.s.MayReadTopic(group, q.Topic); err != nil {
			return false, err
		}
	}
	var failure error
	answered := false
	for i := range l.shares {
		share := &l.shares[i]
		if len(l.shares) > 1 && share.in.Leader() == 0 && (answered || i < len(l.shares)-1) {
			continue
		}
		found, err := l.takeFrom(ctx, share)
		switch busy = busy || found; {
		case len(l.into.Messages) > 0:
			return false, nil
		case errors.Is(err, ErrUnavailable):
			failure = err
		case err != nil:
			return false, err
		default:
			answered = true
		}
	}
	if answered {
		return busy, nil
	}
	return false, failure
}

func (l *leasing) begin(ctx context.Context, share *leaseShare, unbegun []message.QueueID) error {
	var calls errgroup.Group
	calls.SetLimit(64)
	for _, id := range unbegun {
		q, from := share.queues[share.find(id)], l.From
		if l.isRetry(q) {
			from = FromFirst
		}
		calls.Go(func() error {
			_, err := l.s.Begin(ctx, l.Group, q, from)
			return err
		})
	}
	return calls.Wait()
}

func (share *leaseShare) find(id message.QueueID) int {
	return slices.IndexFunc(share.places, func(p message.Place) bool { return p.Queue == id })
}

func (l *leasing) isRetry(q Queue) bool {
	group, ok := strings.CutPrefix(q.Topic.Name, catalog.RetryPrefix)
	return l.Retries && ok && group == l.Group.Name
}
