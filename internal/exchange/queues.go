package exchange

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/catalog/catalogpb"
)

// Queue is a queue to consume from.
type Queue struct {
	Name   string
	Source broker.Source
	// Quorum says that a message which has come back is delivered with x-delivery-count.
	Quorum bool

	id         uint64
	definition *catalogpb.NamedQueue
	exclusive  *exclusiveQueue // nil for a replicated one
}

func replicatedQueue(routes *catalog.Routes, q *catalog.NamedQueue) *Queue {
	source := broker.Source{Topic: routes.TopicOf(q.Topic), ByKey: q.ByKey}
	if q.FromLast {
		source.From = broker.FromLast
	}
	return &Queue{Name: q.Name, Source: source, Quorum: q.Quorum, id: q.ID, definition: q.NamedQueue}
}

// find returns nil if there is no such queue. It may be another connection's.
func (c *Conn) find(name string) (q *Queue, err error) {
	err = c.look(func(routes *catalog.Routes, host *catalog.VirtualHost, exclusive *exclusives) {
		for _, claim := range exclusive.named(host.ID, []byte(name)) {
			if q == nil || claim.owner == c {
				q = claim.queue()
			}
		}
		if replicated := host.Queue([]byte(name)); replicated != nil && (q == nil || q.exclusive.owner != c) {
			q = replicatedQueue(routes, replicated)
		}
	})
	if q != nil {
		q.Source.Queue, q.Source.Private = auth.Queue(c.host.Name, q.Name), c.isPrivate(q.Name)
	}
	return q, err
}

// mayUse refuses another connection's exclusive queue.
func (c *Conn) mayUse(q *Queue) error {
	if q.exclusive != nil && q.exclusive.owner != c {
		return c.queueNamed(q.Name).locked()
	}
	return nil
}

// open completes a queue's source.
func (c *Conn) open(ctx context.Context, q *Queue) (err error) {
	if q.definition.Group != "" {
		q.Source.Group, err = c.session.Subscribe(ctx, q.definition.Group, q.definition.Topic)
	}
	return err
}

func (c *Conn) existing(ctx context.Context, name string, action auth.Action) (*Queue, error) {
	if err := c.mayOnQueue(action, stripped(name)); err != nil {
		return nil, err
	} else if err := c.s.refresh(ctx); err != nil {
		return nil, err
	}
	q, err := c.find(stripped(name))
	if q == nil && err == nil {
		err = c.queueNamed(stripped(name)).notFound()
	}
	return q, err
}

// Queue finds a queue for a consume or a get.
func (c *Conn) Queue(ctx context.Context, name string) (*Queue, error) {
	return c.usable(ctx, name, auth.Read)
}

func (c *Conn) usable(ctx context.Context, name string, action auth.Action) (*Queue, error) {
	q, err := c.existing(ctx, name, action)
	if err == nil {
		err = c.mayUse(q)
	}
	if err == nil && action == auth.Read {
		err = c.mayUseAs(action, q.definition)
	}
	if err == nil {
		err = c.open(ctx, q)
	}
	if err != nil {
		return nil, err
	}
	return q, nil
}

// orGone words the error of a queue that was deleted during a call.
func (c *Conn) orGone(name string, err error) error {
	if errors.Is(err, broker.ErrNoTopic) {
		return c.queueNamed(name).notFound()
	}
	return err
}

func (c *Conn) use(ctx context.Context, q *Queue) (QueueState, error) {
	depth, err := c.session.Depth(ctx, q.Source, true)
	return QueueState{q.Name, depth.Ready, depth.Consumers}, err
}

// CheckQueue is a passive declare.
func (c *Conn) CheckQueue(ctx context.Context, name string) (QueueState, error) {
	if strings.HasPrefix(name, ReplyTo) {
		return c.checkReplies(ctx, name)
	}
	q, err := c.usable(ctx, name, auth.See)
	if err != nil {
		return QueueState{}, err
	}
	state, err := c.use(ctx, q)
	return state, c.orGone(name, err)
}

// DeclareQueue creates a queue, or checks that it is as given, for which it is enough to see it.
func (c *Conn) DeclareQueue(ctx context.Context, spec QueueSpec) (QueueState, error) {
	if spec.Name = stripped(spec.Name); strings.HasPrefix(spec.Name, ReplyTo) {
		return c.checkReplies(ctx, spec.Name)
	} else if err := checkNewName("queue", spec.Name); err != nil {
		return QueueState{}, err
	}
	unnamed := spec.Name == ""
	if unnamed {
		spec.Name = generatedName(spec.Exclusive)
	}
	received, err := c.defineQueue(spec)
	switch hidden := c.mayOnQueue(auth.See, spec.Name); {
	case err != nil:
		return QueueState{}, err
	case unnamed && received.Quorum:
		return QueueState{}, refuse(ErrPrecondition, "Cannot declare a server-named queue for type rabbit_quorum_queue")
	case unnamed && received.Group == spec.Name:
		return QueueState{}, refuse(ErrPrecondition, "a server-named queue with x-topic needs x-group")
	case hidden != nil:
		return QueueState{}, cmp.Or(c.mayCreateQueue(received), hidden)
	case unnamed && spec.Exclusive:
		if err := c.mayCreateQueue(received); err != nil {
			return QueueState{}, err
		}
		_, err = c.createExclusive(ctx, received) // no other can have its name
		return QueueState{Name: spec.Name}, err
	}
	return c.declare(ctx, received, spec.Exclusive)
}

func (c *Conn) declare(ctx context.Context, received *catalogpb.NamedQueue, exclusive bool) (state QueueState, err error) {
	err = c.s.change(ctx, func() error {
		q, err := c.find(received.Name)
		if q == nil && err == nil {
			err = c.mayCreateQueue(received)
		}
		switch {
		case err != nil:
			return err
		case q == nil && exclusive:
			state = QueueState{Name: received.Name}
			return c.claimName(ctx, received)
		case q == nil:
			if err = c.create(ctx, received); err != nil {
				return err
			} else if q, _ = c.find(received.Name); q == nil || q.exclusive != nil {
				return errOvertaken
			} else if c.isClaimed(q.Name) { // by a declare that looked for this one too early
				return cmp.Or(c.s.deleteQueue(ctx, q), errOvertaken)
			}
		case q.exclusive != nil && q.exclusive.owner == nil && !c.s.isStillThere(ctx, q.exclusive):
			// Its owner has probably lost that node, and come here. The queue is soon forgotten, or heard of again.
			return fmt.Errorf("%w: the node of exclusive %s does not answer", broker.ErrUnavailable, c.queueNamed(q.Name))
		case exclusive != (q.exclusive != nil) || c.mayUse(q) != nil:
			return c.queueNamed(q.Name).locked()
		}
		if err := c.compareQueues(received, q.definition); err != nil {
			return err
		} else if err := c.open(ctx, q); err != nil {
			return err
		}
		if state, err = c.use(ctx, q); errors.Is(err, broker.ErrNoTopic) {
			return errOvertaken
		}
		return err
	})
	return state, err
}

func (s *Service) isStillThere(ctx context.Context, q *exclusiveQueue) bool {
	a, _ := s.ask(ctx, q.node, question{Queue: q.id})
	return a.Found
}

func (c *Conn) isClaimed(name string) (claimed bool) {
	c.s.look(func(_ *catalog.Routes, exclusive *exclusives) {
		claimed = len(exclusive.named(c.host.ID, []byte(name))) > 0
	})
	return claimed
}

func (c *Conn) create(ctx context.Context, q *catalogpb.NamedQueue) error {
	if q.Work == nil {
		_, err := c.caller.TopicForSend(ctx, q.Topic, 0)
		if err == nil {
			_, err = c.session.Subscribe(ctx, q.Group, q.Topic)
		}
		switch {
		case errors.Is(err, broker.ErrNoTopic):
			return refuse(ErrNotFound, "no topic '%s' for %s", q.Topic, c.queueNamed(q.Name))
		case errors.Is(err, broker.ErrInvalid), errors.Is(err, broker.ErrDenied):
			return refuse(ErrPrecondition, "invalid arg 'x-topic' or 'x-group' for %s: %s", c.queueNamed(q.Name), err)
		case err != nil:
			return err
		}
	}
	return c.stored(c.s.add(ctx, &catalogpb.Route{Kind: &catalogpb.Route_Queue{Queue: q}}), "queue declared", "queue", q.Name)
}

// claimName creates an exclusive queue, and then looks for a rival. Of two nodes that do so at
// once at least one sees the other, since each has waited until the other knew of its own.
func (c *Conn) claimName(ctx context.Context, definition *catalogpb.NamedQueue) error {
	q, err := c.createExclusive(ctx, definition)
	if err != nil {
		return err
	}
	alone, name := false, []byte(definition.Name)
	if err = c.s.cluster.Sync(ctx); err == nil {
		err = c.look(func(_ *catalog.Routes, host *catalog.VirtualHost, exclusive *exclusives) {
			alone = len(exclusive.named(host.ID, name)) == 1 && host.Queue(name) == nil
		})
	}
	if alone {
		return nil
	} else if err = errors.Join(err, c.s.deleteExclusive(ctx, q)); err != nil {
		return err
	}
	pause(ctx, rand.N(20*time.Millisecond))
	return errOvertaken
}

// DeleteQueue returns how many messages were ready. It does nothing if there is no such queue.
func (c *Conn) DeleteQueue(ctx context.Context, name string, ifUnused, ifEmpty bool) (ready int64, err error) {
	if err := c.mayOnQueue(auth.Manage, stripped(name)); err != nil {
		return 0, c.audited(err, "queue deleted", "queue", name)
	}
	err = c.s.change(ctx, func() error {
		q, err := c.find(stripped(name))
		if q == nil {
			return err
		} else if err := c.mayUse(q); err != nil {
			return err
		} else if err := c.open(ctx, q); err != nil {
			return err
		}
		depth, err := c.session.Depth(ctx, q.Source, false)
		switch {
		case errors.Is(err, broker.ErrNoTopic):
			return errOvertaken
		case err != nil:
			return err
		case ifEmpty && depth.Ready+depth.Dying > 0:
			return refuse(ErrPrecondition, "%s not empty", c.queueNamed(q.Name))
		case ifUnused && depth.Consumers > 0:
			return refuse(ErrPrecondition, "%s in use", c.queueNamed(q.Name))
		}
		remove := func() (err error) {
			if ready, err = depth.Ready, c.s.deleteQueue(ctx, q); err == nil && q.exclusive == nil {
				c.logChange("queue deleted", "queue", q.Name, "messages", depth.Unsettled+depth.Dying)
			}
			return err
		}
		if !ifUnused || q.Source.Group != nil {
			return remove()
		}
		unused, err := c.session.IfUnused(ctx, q.Source, broker.Unused{NoneReady: ifEmpty, NoneDying: ifEmpty}, remove)
		if !unused && (err == nil || errors.Is(err, broker.ErrNoTopic)) {
			return errOvertaken
		}
		return err
	})
	return ready, err
}

func (s *Service) deleteQueue(ctx context.Context, q *Queue) error {
	if q.exclusive != nil {
		return s.deleteExclusive(ctx, q.exclusive)
	}
	var sources []uint64
	s.catalog.Routes(func(routes *catalog.Routes) {
		if current := routes.QueueByID(q.id); current != nil {
			sources = sourcesOf(current.Inbound())
		}
	})
	if err := s.remove(ctx, &catalogpb.RemoveRoute{Id: q.id}); err != nil {
		return err
	} else if err := s.reap(ctx, sources); err != nil {
		return err
	}
	return s.spread(ctx)
}

// Purge drops a queue's ready messages, and counts them.
func (c *Conn) Purge(ctx context.Context, name string) (int64, error) {
	q, err := c.Queue(ctx, name)
	if errors.Is(err, broker.ErrDenied) {
		return 0, c.audited(err, "queue purged", "queue", name)
	} else if err != nil {
		return 0, err
	}
	purged, err := c.session.Purge(ctx, q.Source)
	if purged > 0 && q.exclusive == nil {
		c.logChange("queue purged", "queue", q.Name, "messages", purged)
	}
	return purged, c.orGone(name, err)
}

// ConsumerGone must follow the end of each consumer, before the client is answered. It deletes
// an auto-delete queue that has no other, and costs nothing for any other queue.
func (c *Conn) ConsumerGone(ctx context.Context, q *Queue) {
	if q.definition.AutoDelete {
		_, _ = c.s.deleteIfUnused(ctx, q, 0) // after a failure the sweeper sees to it
	}
}

// deleteIfUnused lets a queue's dead letters leave first.
func (s *Service) deleteIfUnused(ctx context.Context, q *Queue, idle time.Duration) (deleted bool, _ error) {
	like := broker.Unused{IdleMs: idle.Milliseconds(), NoneDying: true}
	if unused, err := s.session.IfUnused(ctx, q.Source, like, func() error { return s.deleteQueue(ctx, q) }); !unused || err != nil {
		return false, err
	}
	s.metrics.perished.Inc()
	return true, nil
}
