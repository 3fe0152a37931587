package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
)

const (
	defaultConcurrency, maxConcurrency = 16, 10_000
	defaultLease, minLease             = 30 * time.Second, 100 * time.Millisecond
	defaultStopTimeout                 = 30 * time.Second
	// pollWait is how long the broker holds a request when it has nothing.
	pollWait = 10 * time.Second
)

// Subscription says what to consume, and how. Only Topic and Group are required.
type Subscription struct {
	// Topic need not exist yet.
	Topic string
	// Group is created if need be. Each message goes to one of its members, in any process.
	Group string
	// Tags, such as "paid || shipped", or else Where, an SQL92 condition such as "amount > 100", leaves messages out.
	Tags, Where string
	// Ordered handles the messages of each key one after another, over the whole group. Those without a key keep the order
	// of their queue. The order is a setting of the group, which all its members obey: Ordered turns it on, and
	// fails with ErrInvalid if the group already runs without it.
	Ordered bool
	// Broadcast gives this consumer every message. The broker keeps nothing for it, so Group is only a label, and what is
	// sent while it is not running is missed. A message that fails is tried 4 times, 1 second apart, and then logged and skipped.
	Broadcast bool
	// Concurrency is how many handlers run at once. It defaults to 16.
	Concurrency int
	// From is where a group that is new to the topic begins, by default at the first message. A
	// broadcast consumer always begins there, by default after the last.
	From Start
	// Lease is how long messages stay hidden if this process dies. While it lives, it renews them. The default is 30 seconds.
	Lease time.Duration
	// StopTimeout is how long handlers get to finish before their context ends. It defaults to 30 seconds.
	StopTimeout time.Duration
}

// Start is a place in a topic.
type Start struct{ point *pb.Point }

// FromFirst is the oldest message that is kept.
func FromFirst() Start { return Start{&pb.Point{Kind: &pb.Point_First{First: true}}} }

// FromLast is after the newest message. A group still reads a young topic from its start, unless it is strict-last.
func FromLast() Start { return Start{&pb.Point{Kind: &pb.Point_Last{Last: true}}} }

// FromTime is the first message that was stored at or after t.
func FromTime(t time.Time) Start {
	return Start{&pb.Point{Kind: &pb.Point_Time{Time: timestamppb.New(t)}}}
}

func (s *Subscription) complete() error {
	s.Concurrency, s.Lease = cmp.Or(s.Concurrency, defaultConcurrency), cmp.Or(s.Lease, defaultLease)
	switch s.StopTimeout = cmp.Or(s.StopTimeout, defaultStopTimeout); {
	case s.Topic == "" || s.Group == "" && !s.Broadcast:
		return fmt.Errorf("%w subscription: it needs a Topic, and a Group or Broadcast", ErrInvalid)
	case s.Concurrency < 0 || s.Concurrency > maxConcurrency:
		return fmt.Errorf("%w Concurrency %d: give 1 to %d", ErrInvalid, s.Concurrency, maxConcurrency)
	case s.Lease < minLease || s.Lease > maxLease:
		return fmt.Errorf("%w Lease %s: give %s to %s", ErrInvalid, s.Lease, minLease, maxLease)
	case s.StopTimeout < 0:
		return fmt.Errorf("%w StopTimeout: it is negative", ErrInvalid)
	}
	return nil
}

// consumption is what both kinds of consumer have.
type consumption struct {
	Subscription
	handler Handler
	nodes   *nodes
	logger  *slog.Logger
	// running ends when the consumer is to stop, and handling StopTimeout later.
	running, handling context.Context
	// served is set once the broker has answered, and troubled while it fails. One goroutine uses them.
	served, troubled bool
}

// Consume gives messages to a handler until ctx ends. It then lets the running handlers finish, gives
// back what it has not begun without using up a try, and returns nil.
//
// It carries on through the loss of nodes, and of the whole cluster. It returns an error only if
// the subscription is refused, or the Client is closed.
//
// A message is delivered at least once. Package inbox makes its effect happen once.
func (c *Client) Consume(ctx context.Context, s Subscription, handler Handler) error {
	if err := s.complete(); err != nil {
		return err
	} else if handler == nil {
		return fmt.Errorf("%w handler: it is nil", ErrInvalid)
	} else if c.lifetime.Err() != nil {
		return ErrClosed
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(c.lifetime, stop)()
	handling, interrupt := context.WithCancelCause(context.WithoutCancel(ctx))
	defer interrupt(nil)
	defer context.AfterFunc(running, func() {
		if sleep(handling, s.StopTimeout) {
			interrupt(errStopTimeout)
		}
	})()

	base := consumption{
		Subscription: s, handler: handler, nodes: c.nodes, logger: c.logger.With("topic", s.Topic, "group", s.Group), running: running, handling: handling,
	}
	var err error
	if s.Broadcast {
		err = newBroadcast(base).run(stop)
	} else {
		err = newMember(base, c.options.Name).run(stop)
	}
	if err == nil && ctx.Err() == nil {
		return ErrClosed
	}
	return err
}

// judge takes the outcome of a request for messages, and returns an error if it ends the consumer.
// A denial that comes later than at the start is an operator's doing, and may be undone.
func (c *consumption) judge(err error) error {
	switch {
	case c.running.Err() != nil:
	case err == nil:
		if c.served = true; c.troubled {
			c.troubled = false
			c.logger.Info("a consumer is served again")
		}
	case connect.CodeOf(err) == connect.CodeFailedPrecondition:
		return asKind(ErrInvalid, err)
	case errors.Is(err, ErrInvalid) || errors.Is(err, ErrTooLarge) || errors.Is(err, ErrDenied) && !c.served:
		return err
	case !c.troubled:
		c.troubled = true
		c.logger.Warn("a consumer gets no messages, and keeps trying", "error", err)
	}
	return nil
}

func (c *consumption) logFailure(what string, d *Delivery, err error) {
	c.logger.Warn(what, "identity", d.Identity, "key", d.Key, "attempt", d.Attempt, "error", err)
}

// sleep reports false if ctx ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
