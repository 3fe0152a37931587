package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/cluster"
	"github.com/plaitmq/plaitmq/internal/shard"
	"github.com/plaitmq/plaitmq/internal/shard/shardpb"
)

var (
	// ErrStaleLease means that a lease has run out or never was. Nothing was changed.
	ErrStaleLease = errors.New("the message is not on this lease")
	// ErrSpentLease is the ErrStaleLease of a message that is settled or a dead letter.
	ErrSpentLease = fmt.Errorf("%w: it is settled already", ErrStaleLease)
)

// LeaseAction is what a consumer does with a lease.
type LeaseAction uint8

const (
	// AckLease settles the message. If it was lent behind others of its key, that waits for their
	// acks, and it is lent again if they are.
	AckLease LeaseAction = iota
	// ReleaseLease makes it ready again at once.
	ReleaseLease
	// RejectLease makes a dead letter of it.
	RejectLease
	// RenewLease hides it for a time from now.
	RenewLease
	// UnsendLease releases one that no client has seen, and takes the attempt back.
	UnsendLease
)

var leaseActions = [...]shardpb.LeaseChange_Action{
	AckLease: shardpb.LeaseChange_SETTLE, ReleaseLease: shardpb.LeaseChange_RETURN, RejectLease: shardpb.LeaseChange_DOOM,
	RenewLease: shardpb.LeaseChange_RENEW, UnsendLease: shardpb.LeaseChange_UNSEND,
}

// LeaseChange is an action on one lease.
type LeaseChange struct {
	Queue  Queue
	Offset int64
	// Further is how many of the following offsets it is for too. Each has an outcome of its own.
	Further uint32
	Token   uint32
	Action  LeaseAction
	// These two are for RenewLease. A NewToken of 0 keeps the old one.
	For      time.Duration
	NewToken uint32
	// Exhausted, with RejectLease, says that the consumer has used up its tries itself.
	Exhausted bool
}

// AsRetry makes c the report that an attempt has failed. The message is lent again after a wait, or if
// that is below 0 after the policy's. Its receipt ends. After its last try it becomes a dead letter at once.
func (c *LeaseChange) AsRetry(policy RetryPolicy, attempt int, wait time.Duration) {
	if int64(attempt) > policy.Limit(-1) {
		c.Action, c.Exhausted = RejectLease, true
		return
	} else if wait < 0 {
		wait = min(policy.Delay(int64(attempt)), MaxLeaseTime)
	}
	c.Action, c.For, c.NewToken = RenewLease, wait, NewLeaseToken()
}

// leaseCommand is the changes for one shard.
type leaseCommand struct {
	in      *cluster.Shard
	changes []*shardpb.LeaseChange
	items   []leaseItem
}

type leaseItem struct {
	at       int
	outcomes []error
	action   LeaseAction
}

// ChangeLeases does not block, and borrows changes. done runs once, when they are durable, with an
// error or nil for each. It must not block or call the broker.
func (s *Session) ChangeLeases(g *catalog.Group, changes []LeaseChange, done func([]error)) {
	b, outcomes, nowMs, next := s.b, make([]error, countLeases(changes)), s.b.Now().UnixMilli(), 0
	var receipts receiptList
	var commands []leaseCommand
	for i := range changes {
		change := &changes[i]
		own := outcomes[next:][:1+change.Further]
		next += len(own)
		if err := errors.Join(s.mayAsGroup(auth.Read, g, change.Queue), change.Queue.check(), checkLeaseTime(change.For)); err != nil {
			copy(own, slices.Repeat([]error{err}, len(own)))
			continue
		}
		in := b.shardOf(change.Queue)
		at := slices.IndexFunc(commands, func(c leaseCommand) bool { return c.in == in })
		if at < 0 {
			at, commands = len(commands), append(commands, leaseCommand{in: in, items: make([]leaseItem, 0, len(changes)-i)})
		}
		c := &commands[at]
		if len(c.items) == 0 || !change.isLike(&changes[c.items[len(c.items)-1].at]) {
			c.changes = append(c.changes, change.begin(g, nowMs))
		}
		receipts.add(change.Offset, receiptTerms{token: change.Token}, c.changes[len(c.changes)-1]).Further += change.Further
		c.items = append(c.items, leaseItem{i, own, change.Action})
	}
	if len(commands) == 0 {
		done(outcomes)
	}
	var answered atomic.Int32
	for _, c := range commands {
		c.in.Submit(shard.Leases(c.changes...), func(results []int64, err error) {
			for _, item := range c.items {
				if err != nil {
					copy(item.outcomes, slices.Repeat([]error{err}, len(item.outcomes)))
					continue
				}
				b.lending.explain(item, results)
				results = results[len(item.outcomes):]
			}
			if int(answered.Add(1)) == len(commands) {
				done(outcomes)
			}
		})
	}
}

func (c *LeaseChange) isLike(other *LeaseChange) bool {
	return c.Queue == other.Queue && c.Action == other.Action && c.For == other.For && c.NewToken == other.NewToken && c.Exhausted == other.Exhausted
}

func (c *LeaseChange) begin(g *catalog.Group, nowMs int64) *shardpb.LeaseChange {
	change := shard.LedgerID{Group: g.ID, Queue: c.Queue.ID()}.Change(leaseActions[c.Action])
	switch change.NowMs = nowMs; {
	case c.Action == RenewLease:
		change.ForMs, change.Token = c.For.Milliseconds(), c.NewToken
	case c.Action == RejectLease && c.Exhausted:
		change.Reason = uint32(ReturnedTooOften)
	case c.Action == RejectLease:
		change.Reason = uint32(Rejected)
	}
	return change
}

// explain turns the first results into an item's outcomes, and counts them.
func (l *lending) explain(item leaseItem, results []int64) {
	var made uint64
	for i := range item.outcomes {
		switch results[i] {
		case 0:
			made++
		case shard.SpentReceipt:
			item.outcomes[i] = ErrSpentLease
		default:
			item.outcomes[i] = ErrStaleLease
		}
	}
	switch l.stale.Add(uint64(len(item.outcomes)) - made); item.action {
	case AckLease:
		l.ended[Ack].Add(made)
	case RejectLease:
		l.ended[Reject].Add(made)
	case RenewLease:
		l.renewed.Add(made)
	default:
		l.ended[Requeue].Add(made)
	}
}

func countLeases(changes []LeaseChange) (count int) {
	for i := range changes {
		count += 1 + int(changes[i].Further)
	}
	return count
}

// ChangeLeasesAndWait is ChangeLeases for a caller that can block.
func (s *Session) ChangeLeasesAndWait(ctx context.Context, g *catalog.Group, changes []LeaseChange) []error {
	answer := make(chan []error, 1)
	s.ChangeLeases(g, changes, func(outcomes []error) { answer <- outcomes })
	select {
	case outcomes := <-answer:
		return outcomes
	case <-ctx.Done():
		return slices.Repeat([]error{fmt.Errorf("%w: %w", ErrOutcomeUnknown, ctx.Err())}, countLeases(changes))
	}
}

// Unsend gives back an answer that did not reach its client. It does not block.
func (s *Session) Unsend(g *catalog.Group, leases *Leases) {
	changes := make([]LeaseChange, len(leases.Messages))
	for i, m := range leases.Messages {
		changes[i] = LeaseChange{Queue: m.In, Offset: m.Offset, Token: leases.Token, Action: UnsendLease}
	}
	s.Vouched().ChangeLeases(g, changes, func([]error) {}) // at worst they run out
}

// ReleaseLeases makes all that is on lease with a token ready again.
func (s *Session) ReleaseLeases(ctx context.Context, g *catalog.Group, queues []Queue, token uint32) error {
	return s.endLeases(ctx, g, queues, token, ReleaseLease)
}

// UnsendLeases is Unsend for an answer of which only the topic and the token are known.
func (s *Session) UnsendLeases(ctx context.Context, g *catalog.Group, topic *catalog.Topic, token uint32) error {
	queues := ReadQueues(topic)
	if retries := s.KnownTopic(catalog.RetryPrefix + g.Name); retries != nil && retries.Name != topic.Name {
		queues = append(queues, ReadQueues(retries)...)
	}
	return s.endLeases(ctx, g, queues, token, UnsendLease)
}

func (s *Session) endLeases(ctx context.Context, g *catalog.Group, queues []Queue, token uint32, action LeaseAction) error {
	if err := s.mayAsGroup(auth.Read, g, queues...); err != nil {
		return err
	}
	return byShard(s.b, queues, func(q Queue) Queue { return q }, func(in *cluster.Shard, share []Queue) error {
		changes := make([]*shardpb.LeaseChange, len(share))
		for i, q := range share {
			changes[i] = (&LeaseChange{Queue: q, Action: action}).begin(g, s.b.Now().UnixMilli())
			changes[i].Token = token
		}
		_, err := wait(ctx, func(done func([]int64, error)) { in.Submit(shard.Leases(changes...), done) })
		return err
	})
}
