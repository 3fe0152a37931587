package exchange

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/catalog/catalogpb"
)

var matchings = map[string]catalogpb.Exchange_Matching{
	Direct: catalogpb.Exchange_EQUAL_KEY, Fanout: catalogpb.Exchange_EVERY_BINDING,
	Topic: catalogpb.Exchange_KEY_PATTERN, Headers: catalogpb.Exchange_HEADERS,
}

func (c *Conn) defineExchange(spec ExchangeSpec) (*catalogpb.Exchange, error) {
	a := readArguments(spec.Arguments, c.exchangeNamed(spec.Name))
	x := &catalogpb.Exchange{
		Host: c.host.ID, Name: spec.Name, Type: spec.Type, Durable: spec.Durable, AutoDelete: spec.AutoDelete, Internal: spec.Internal,
		Arguments: bytes.Clone(spec.Arguments), Alternate: a.text("alternate-exchange"),
	}
	routesAs := spec.Type
	if spec.Type == Delayed {
		routesAs, x.Topic = string(a.text("x-delayed-type")), delayTopicOf(c.host.Name, spec.Name)
	}
	var known bool
	switch x.Matching, known = matchings[routesAs]; {
	case !known && spec.Type == Delayed:
		return nil, refuse(ErrPrecondition, "Invalid argument, 'x-delayed-type' must be an existing exchange type")
	case !known:
		return nil, refuse(ErrPrecondition, "unknown exchange type '%.100s'", spec.Type)
	case spec.Name == "":
		return nil, errDefaultExchange
	}
	return x, a.err
}

// exchange returns nil if there is none.
func (c *Conn) exchange(name string) (x *catalog.Exchange, err error) {
	err = c.look(func(_ *catalog.Routes, host *catalog.VirtualHost, _ *exclusives) { x = host.Exchange([]byte(name)) })
	return x, err
}

// DeclareExchange creates an exchange, or checks that it is as given, for which it is enough to see it.
func (c *Conn) DeclareExchange(ctx context.Context, spec ExchangeSpec) error {
	spec.Name = stripped(spec.Name)
	received, err := c.defineExchange(spec)
	if err != nil {
		return err
	} else if hidden := c.mayOnExchange(auth.See, spec.Name); hidden != nil {
		return cmp.Or(c.mayCreateExchange(received), hidden)
	}
	return c.s.change(ctx, func() error {
		current, err := c.exchange(spec.Name)
		if err != nil {
			return err
		} else if current != nil {
			return c.compareExchanges(received, current.Exchange)
		} else if err := checkNewName("exchange", spec.Name); err != nil {
			return err
		} else if err := c.mayCreateExchange(received); err != nil {
			return err
		}
		err = c.s.add(ctx, &catalogpb.Route{Kind: &catalogpb.Route_Exchange{Exchange: received}})
		return c.stored(err, "exchange declared", "exchange", spec.Name, "type", spec.Type)
	})
}

func (c *Conn) compareExchanges(received, current *catalogpb.Exchange) error {
	same := comparison{of: c.exchangeNamed(current.Name)}
	same.field("type", received.Type, current.Type)
	same.field("durable", received.Durable, current.Durable)
	same.field("auto_delete", received.AutoDelete, current.AutoDelete)
	same.field("internal", received.Internal, current.Internal)
	same.arguments(received.Arguments, current.Arguments, "alternate-exchange")
	if current.Type == Delayed {
		same.arguments(received.Arguments, current.Arguments, "x-delayed-type")
	}
	return same.err
}

// CheckExchange is a passive declare.
func (c *Conn) CheckExchange(ctx context.Context, name string) error {
	if name = stripped(name); name == "" {
		return errDefaultExchange
	} else if err := c.mayOnExchange(auth.See, name); err != nil {
		return err
	} else if err := c.s.refresh(ctx); err != nil {
		return err
	}
	x, err := c.exchange(name)
	if x == nil && err == nil {
		return c.exchangeNamed(name).notFound()
	}
	return err
}

// DeleteExchange does nothing if there is none.
func (c *Conn) DeleteExchange(ctx context.Context, name string, ifUnused bool) error {
	if name = stripped(name); name == "" {
		return errDefaultExchange
	} else if strings.HasPrefix(name, reservedPrefix) {
		return refuse(ErrAccessRefused, "deletion of system %s not allowed", c.exchangeNamed(name))
	} else if err := c.mayOnExchange(auth.Manage, name); err != nil {
		return c.audited(err, "exchange deleted", "exchange", name)
	}
	return c.s.change(ctx, func() error {
		var x *catalog.Exchange
		var sources []uint64
		var used bool
		remove := &catalogpb.RemoveRoute{IfUnused: ifUnused}
		err := c.look(func(_ *catalog.Routes, host *catalog.VirtualHost, exclusive *exclusives) {
			if x = host.Exchange([]byte(name)); x != nil {
				sources, used = sourcesOf(x.Inbound()), exclusive.countBindings(x) > 0
				if remove.Id = x.ID; ifUnused {
					remove.TimesBound = x.TimesBound()
				}
			}
		})
		if x == nil {
			return err
		} else if ifUnused && used {
			return refuse(ErrPrecondition, "%s in use", c.exchangeNamed(name))
		}
		if err = c.s.remove(ctx, remove); errors.Is(err, catalog.ErrInUse) {
			return errOvertaken
		} else if err != nil {
			return err
		}
		c.logChange("exchange deleted", "exchange", name)
		return c.s.reap(ctx, sources)
	})
}

func sourcesOf(bindings []*catalog.Binding) (autoDeleted []uint64) {
	for _, b := range bindings {
		if b.From.AutoDelete {
			autoDeleted = append(autoDeleted, b.Source)
		}
	}
	return autoDeleted
}

func isSpent(x *catalog.Exchange, exclusive *exclusives) bool {
	return x != nil && x.TimesBound() > 0 && exclusive.countBindings(x) == 0
}

// reap deletes those of some exchanges that are auto-delete and have lost their last binding, and
// then those that this leaves without one.
func (s *Service) reap(ctx context.Context, exchanges []uint64) error {
	for len(exchanges) > 0 {
		remove := &catalogpb.RemoveRoute{Id: exchanges[0], IfUnused: true}
		exchanges = exchanges[1:]
		s.look(func(routes *catalog.Routes, exclusive *exclusives) {
			if x := routes.ExchangeByID(remove.Id); isSpent(x, exclusive) {
				remove.TimesBound, exchanges = x.TimesBound(), append(exchanges, sourcesOf(x.Inbound())...)
			}
		})
		if remove.TimesBound == 0 {
			continue
		} else if err := s.remove(ctx, remove); err != nil && !errors.Is(err, catalog.ErrInUse) {
			return err
		}
	}
	return nil
}
