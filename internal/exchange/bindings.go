package exchange

import (
	"context"
	"errors"
	"strings"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/catalog/catalogpb"
	"github.com/plaitmq/plaitmq/internal/format/amqp"
)

// link is a Binding with its ends found.
type link struct {
	name      catalog.BindingName
	from      *catalog.Exchange
	exclusive *exclusiveQueue       // if it leads to one
	queue     *catalogpb.NamedQueue // if it leads to any
	stored    *catalog.Binding
}

func (b *Binding) details() []any {
	if b.ToExchange {
		return []any{"exchange", b.Source, "to_exchange", b.Destination, "key", b.Key}
	}
	return []any{"exchange", b.Source, "queue", b.Destination, "key", b.Key}
}

func checkBinding(b *Binding) error {
	b.Source, b.Destination = stripped(b.Source), stripped(b.Destination)
	table, err := amqp.RawTable(b.Arguments).Decode()
	switch b.Arguments = table.Sorted().Encode(); {
	case b.Source == "" || b.ToExchange && b.Destination == "":
		return errDefaultExchange
	case b.Source == catalog.TopicsExchange:
		return refuse(ErrAccessRefused, "exchange '%s' routes to topics by name and has no bindings; to read a topic, declare a queue with x-topic", b.Source)
	case !b.ToExchange && strings.HasPrefix(b.Destination, ReplyTo):
		return refuse(ErrAccessRefused, "queue '%s' is for direct replies, and cannot be bound", b.Destination)
	case len(b.Key) > amqp.MaxShortBytes:
		return refuse(ErrPrecondition, "invalid binding key: it is longer than %d bytes", amqp.MaxShortBytes)
	case err != nil:
		return refuse(ErrPrecondition, "invalid binding arguments: %s", err)
	}
	return nil
}

// link returns ErrNotFound if an end is missing.
func (c *Conn) link(b Binding) (l link, err error) {
	l.name.Key, l.name.Arguments = b.Key, string(b.Arguments)
	if l.from, err = c.exchange(b.Source); err != nil {
		return l, err
	} else if l.from == nil {
		return l, c.exchangeNamed(b.Source).notFound()
	}
	l.name.Source = l.from.ID
	if err = c.findDestination(b, &l); err != nil {
		return l, err
	}
	c.s.catalog.Routes(func(routes *catalog.Routes) { l.stored = routes.Binding(l.name) })
	return l, nil
}

func (c *Conn) findDestination(b Binding, l *link) error {
	if b.ToExchange {
		if x, _ := c.exchange(b.Destination); x != nil {
			l.name.Destination = x.ID
			return nil
		}
		return c.exchangeNamed(b.Destination).notFound()
	} else if q, _ := c.find(b.Destination); q != nil {
		l.name.Destination, l.exclusive, l.queue = q.id, q.exclusive, q.definition
		return c.mayUse(q)
	}
	return c.queueNamed(b.Destination).notFound()
}

// Bind does nothing if the binding exists.
func (c *Conn) Bind(ctx context.Context, b Binding) error {
	if err := checkBinding(&b); err != nil {
		return err
	} else if err := c.mayBind(&b); err != nil {
		return c.audited(err, "binding made", b.details()...)
	}
	return c.s.change(ctx, func() error {
		l, err := c.link(b)
		if err == nil && l.from.Matching == catalogpb.Exchange_HEADERS {
			err = checkMatchMode(b.Arguments)
		}
		if err == nil && l.queue != nil {
			err = c.refused(c.mayUseAs(auth.Write, l.queue), "binding made", b.details()...)
		}
		switch {
		case err != nil:
			return err
		case l.exclusive != nil:
			return c.s.bindExclusive(ctx, l)
		case l.stored != nil:
			return nil
		}
		return c.stored(c.s.add(ctx, l.name.Route()), "binding made", b.details()...)
	})
}

// Unbind does nothing if it does not.
func (c *Conn) Unbind(ctx context.Context, b Binding) error {
	if err := checkBinding(&b); err != nil {
		return err
	} else if err := c.mayBind(&b); err != nil {
		return c.audited(err, "binding removed", b.details()...)
	}
	return c.s.change(ctx, func() error {
		l, err := c.link(b)
		switch {
		case errors.Is(err, ErrNotFound):
			return nil
		case err != nil:
		case l.exclusive != nil:
			err = c.s.unbindExclusive(l.name).wait(ctx)
		case l.stored != nil:
			err = c.stored(c.s.remove(ctx, &catalogpb.RemoveRoute{Id: l.stored.ID}), "binding removed", b.details()...)
		}
		if err != nil {
			return err
		}
		return c.s.reap(ctx, []uint64{l.from.ID})
	})
}
