package rocketmq5

import (
	"errors"
	"slices"
	"time"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/presence"
)

// A push consumer never renews a lease: the node that lent it the message does. That is kept only
// here, so if the node dies the consumer has what is left of one step to settle through another.

// About what a batch takes, and each of its messages.
const batchBytes, leaseBytes = 512, 64

// batch is what a client has yet to settle of one receive. The client's lock guards it.
type batch struct {
	group   *catalog.Group
	topic   string
	token   uint32
	attempt string // the receive's id, which the client repeats if it got no answer
	// conn carried it. Once that has closed, nobody knows whether it arrived, so it is left to run out.
	conn    *conn
	session *broker.Session
	leases  []broker.LeaseChange

	renews             bool
	renewing           bool
	lentAt, hiddenTill time.Time
	stateBytes         int
}

func (b *batch) changes(action broker.LeaseAction, hideFor time.Duration) []broker.LeaseChange {
	changes := slices.Clone(b.leases)
	for i := range changes {
		changes[i].Action, changes[i].For = action, hideFor
	}
	return changes
}

// giveBack does not wait. At worst the leases run out.
func (b *batch) giveBack(action broker.LeaseAction) {
	b.session.Vouched().ChangeLeases(b.group, b.changes(action, 0), func([]error) {})
}

// keep comes before the batch is written, so that no ack can overtake it.
func (c *client) keep(b *batch, leases *broker.Leases) error {
	b.token, b.leases = leases.Token, make([]broker.LeaseChange, len(leases.Messages))
	for i := range leases.Messages {
		b.leases[i] = broker.LeaseChange{Queue: leases.Messages[i].In, Offset: leases.Messages[i].Offset, Token: b.token}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.drop(c.batches[b.token])
	b.stateBytes = batchBytes + leaseBytes*len(b.leases)
	if err := c.resize(b.stateBytes); err != nil {
		return err
	}
	if c.batches[b.token] = b; b.attempt != "" {
		c.attempts[b.attempt] = b
	}
	return nil
}

// drop needs the lock. b may be nil, or dropped already.
func (c *client) drop(b *batch) {
	if b == nil || c.batches[b.token] != b {
		return
	}
	if delete(c.batches, b.token); c.attempts[b.attempt] == b {
		delete(c.attempts, b.attempt)
	}
	_ = c.resize(-b.stateBytes) // a client that has gone has no batches
}

func (c *client) forgetLease(ended *broker.LeaseChange) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if b := c.batches[ended.Token]; b != nil {
		b.leases = slices.DeleteFunc(b.leases, func(l broker.LeaseChange) bool { return l.Offset == ended.Offset && l.Queue.ID() == ended.Queue.ID() })
		if len(b.leases) == 0 {
			c.drop(b)
		}
	}
}

func (c *client) forgetBatch(token uint32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.drop(c.batches[token])
}

// takeAttempt returns what the client never got of an earlier receive with this id, if anything.
func (c *client) takeAttempt(id string) *batch {
	c.mu.Lock()
	defer c.mu.Unlock()
	b := c.attempts[id]
	c.drop(b)
	return b
}

// renewLeases renews those that are a third gone.
func (c *client) renewLeases(now time.Time) {
	limits := &c.server.limits
	due := map[*batch][]broker.LeaseChange{}
	c.mu.Lock()
	for _, b := range c.batches {
		m := c.groups[b.group.Name]
		wanted := b.renews && !b.conn.closed.Load() && now.Sub(b.lentAt) < limits.longestRenewal && m != nil && m.subscriptions[b.topic] != nil
		if left := b.hiddenTill.Sub(now); wanted && !b.renewing && left < limits.renewalStep*2/3 {
			due[b], b.renewing = b.changes(broker.RenewLease, limits.renewalStep), true
		} else if !wanted && left < 0 {
			c.drop(b)
		}
	}
	c.mu.Unlock()

	for b, changes := range due {
		b.session.ChangeLeases(b.group, changes, func(outcomes []error) {
			renewed := true
			for i, err := range outcomes {
				if errors.Is(err, broker.ErrStaleLease) {
					c.forgetLease(&changes[i])
				} else if err != nil {
					renewed = false
				}
			}
			c.mu.Lock()
			defer c.mu.Unlock()
			if b.renewing = false; renewed {
				b.hiddenTill = now.Add(limits.renewalStep)
			}
		})
	}
}

// bury forgets a client, and makes its push consumer's messages ready for others.
func (c *client) bury() {
	batches, saidGoodbye := c.leave()
	action := broker.ReleaseLease
	if saidGoodbye {
		action = broker.UnsendLease // it had finished what it began, so the rest were never tried
	}
	moved := map[*catalog.Group]bool{}
	for _, b := range batches {
		if _, known := moved[b.group]; !known {
			moved[b.group] = slices.ContainsFunc(c.server.options.Presence.Members(b.group.Name), func(m presence.Member) bool { return m.ClientID == c.id })
		}
		// One that has turned to another node can still settle there.
		if b.renews && !moved[b.group] {
			b.giveBack(action)
		}
	}
}
