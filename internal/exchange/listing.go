package exchange

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/catalog/catalogpb"
)

// VirtualHosts lists those that the caller may enter, by name. Here and below, a list has only what it may see.
func (s *Service) VirtualHosts(ctx context.Context, who auth.Principal) (all []VirtualHostInfo, _ error) {
	caller := s.broker.Session(who)
	if err := caller.LoggedIn(); err != nil {
		return nil, asDenial(err)
	} else if err := s.sync(ctx); err != nil {
		return nil, err
	}
	s.look(func(routes *catalog.Routes, exclusive *exclusives) {
		for host := range routes.Hosts() {
			info := VirtualHostInfo{Name: host.Name, Queues: len(exclusive.byName[host.ID])}
			for range host.Queues() {
				info.Queues++
			}
			for x := range host.Exchanges() {
				if info.Bindings += exclusive.countBindings(x); !x.BuiltIn {
					info.Exchanges++
				}
			}
			all = append(all, info)
		}
	})
	all = slices.DeleteFunc(all, func(host VirtualHostInfo) bool { return mayEnter(caller, host.Name) != nil })
	slices.SortFunc(all, func(a, b VirtualHostInfo) int { return cmp.Compare(a.Name, b.Name) })
	return all, nil
}

func (c *Conn) list(ctx context.Context, read func(*catalog.VirtualHost, *exclusives)) error {
	if err := c.s.sync(ctx); err != nil {
		return err
	}
	return c.look(func(_ *catalog.Routes, host *catalog.VirtualHost, exclusive *exclusives) { read(host, exclusive) })
}

// Exchanges lists them by name, the default exchange first. Here and below, Arguments must not be modified.
func (c *Conn) Exchanges(ctx context.Context) (all []ExchangeInfo, _ error) {
	err := c.list(ctx, func(host *catalog.VirtualHost, exclusive *exclusives) {
		for x := range host.Exchanges() {
			all = append(all, describeExchange(x, exclusive))
		}
	})
	all = slices.DeleteFunc(all, func(x ExchangeInfo) bool { return c.mayOnExchange(auth.See, x.Name) != nil })
	slices.SortFunc(all, func(a, b ExchangeInfo) int { return cmp.Compare(a.Name, b.Name) })
	return all, err
}

func describeExchange(x *catalog.Exchange, exclusive *exclusives) ExchangeInfo {
	spec := ExchangeSpec{x.Name, x.Type, x.Durable, x.AutoDelete, x.Internal, x.Arguments}
	return ExchangeInfo{spec, x.BuiltIn, exclusive.countBindings(x), x.Topic}
}

func describeExclusive(q *exclusiveQueue) QueueInfo {
	info := describeQueue(q.definition)
	info.Exclusive, info.Topic, info.Node = true, "", q.node
	return info
}

func describeQueue(q *catalogpb.NamedQueue) QueueInfo {
	spec := QueueSpec{Name: q.Name, Durable: q.Durable, AutoDelete: q.AutoDelete, Arguments: q.Arguments}
	return QueueInfo{QueueSpec: spec, Type: queueType(q), Topic: q.Topic, Group: q.Group, CreatedAt: time.UnixMilli(q.CreatedAtMs)}
}

// Queues lists them by name, with the exclusive queues of all nodes.
func (c *Conn) Queues(ctx context.Context) (all []QueueInfo, _ error) {
	err := c.list(ctx, func(host *catalog.VirtualHost, exclusive *exclusives) {
		for q := range host.Queues() {
			all = append(all, describeQueue(q.NamedQueue))
		}
		for _, claims := range exclusive.byName[host.ID] {
			all = append(all, describeExclusive(claims[0]))
		}
	})
	all = slices.DeleteFunc(all, func(q QueueInfo) bool { return c.mayOnQueue(auth.See, q.Name) != nil })
	slices.SortFunc(all, func(a, b QueueInfo) int { return cmp.Compare(a.Name, b.Name) })
	return all, err
}

// Bindings lists them by source, without those of the default exchange.
func (c *Conn) Bindings(ctx context.Context) (all []Binding, _ error) {
	err := c.list(ctx, func(host *catalog.VirtualHost, exclusive *exclusives) {
		for x := range host.Exchanges() {
			for _, b := range x.Bindings().Values() {
				if b.ToQueue != nil {
					all = append(all, Binding{x.Name, b.ToQueue.Name, false, b.Key, b.Fields})
				} else {
					all = append(all, Binding{x.Name, b.ToExchange.Name, true, b.Key, b.Fields})
				}
			}
			if index := exclusive.bound[x.ID]; index != nil {
				for _, b := range index.Values() {
					all = append(all, Binding{x.Name, b.queue.definition.Name, false, b.name.Key, b.fields})
				}
			}
		}
	})
	all = slices.DeleteFunc(all, func(b Binding) bool { return c.maySeeBinding(&b) != nil })
	slices.SortFunc(all, func(a, b Binding) int {
		return cmp.Or(cmp.Compare(a.Source, b.Source), cmp.Compare(a.Destination, b.Destination), cmp.Compare(a.Key, b.Key), bytes.Compare(a.Arguments, b.Arguments))
	})
	return all, err
}

// Depth counts the messages of any queue, also another's exclusive one. It is no use of the queue.
func (c *Conn) Depth(ctx context.Context, queue string) (broker.Depth, error) {
	q, err := c.existing(ctx, queue, auth.See)
	if err != nil {
		return broker.Depth{}, err
	} else if q.exclusive != nil {
		a, err := c.s.ask(ctx, q.exclusive.node, question{Queue: q.id})
		if err == nil && !a.Found {
			err = c.queueNamed(queue).notFound()
		}
		return a.Depth, err
	} else if err := c.open(ctx, q); err != nil {
		return broker.Depth{}, err
	}
	depth, err := c.session.Depth(ctx, q.Source, false)
	return depth, c.orGone(queue, err)
}
