package exchange

import (
	"cmp"
	"context"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/catalog/catalogpb"
)

// CheckVirtualHostName returns why no virtual host can have a name.
func CheckVirtualHostName(name string) error { return checkHostName(name) }

// LookUpExchange describes one exchange, or returns ErrNotFound.
func (c *Conn) LookUpExchange(ctx context.Context, name string) (info ExchangeInfo, _ error) {
	name = stripped(name)
	if err := c.mayOnExchange(auth.See, name); err != nil {
		return info, err
	}
	missing := c.exchangeNamed(name).notFound()
	if err := c.list(ctx, func(host *catalog.VirtualHost, exclusive *exclusives) {
		if x := host.Exchange([]byte(name)); x != nil {
			info, missing = describeExchange(x, exclusive), nil
		}
	}); err != nil {
		return info, err
	}
	return info, missing
}

// LookUpQueue describes one queue, also another's exclusive one, or returns ErrNotFound.
func (c *Conn) LookUpQueue(ctx context.Context, name string) (QueueInfo, error) {
	q, err := c.existing(ctx, name, auth.See)
	if err != nil {
		return QueueInfo{}, err
	} else if q.exclusive != nil {
		return describeExclusive(q.exclusive), nil
	}
	return describeQueue(q.definition), nil
}

// HasBinding reports whether a binding exists, and otherwise returns the error that Bind would.
func (c *Conn) HasBinding(ctx context.Context, b Binding) (bool, error) {
	if err := checkBinding(&b); err != nil {
		return false, err
	} else if err := c.maySeeBinding(&b); err != nil {
		return false, err
	} else if err := c.s.sync(ctx); err != nil {
		return false, err
	}
	l, err := c.link(b)
	if err == nil && l.from.Matching == catalogpb.Exchange_HEADERS {
		err = checkMatchMode(b.Arguments)
	}
	return l.stored != nil, err
}

// outside is enough of a Conn to check definitions for a virtual host that may not exist.
func outside(vhost string) *Conn { return &Conn{host: &catalog.VirtualHost{Name: vhost}} }

// Check returns why a virtual host could not be given such an exchange, whatever else is in it.
func (spec ExchangeSpec) Check(vhost string) error {
	spec.Name = stripped(spec.Name)
	_, err := outside(vhost).defineExchange(spec)
	return cmp.Or(err, checkNewName("exchange", spec.Name))
}

// Check is as for an exchange.
func (spec QueueSpec) Check(vhost string) error {
	spec.Name = stripped(spec.Name)
	if err := checkNewName("queue", spec.Name); err != nil {
		return err
	}
	_, err := outside(vhost).defineQueue(spec)
	return err
}

// Owner is the queue, or else the delayed-message exchange, whose messages a topic holds.
type Owner struct{ VirtualHost, Queue, Exchange string }

// OwnerOf returns nil for an ordinary topic.
func (s *Service) OwnerOf(topic *catalog.Topic) (owner *Owner) {
	if topic == nil || topic.Work == nil {
		return nil
	}
	s.catalog.Routes(func(routes *catalog.Routes) {
		if q, x := routes.Owner(topic); q != nil {
			owner = &Owner{VirtualHost: routes.HostByID(q.Host).Name, Queue: q.Name}
		} else if x != nil {
			owner = &Owner{VirtualHost: routes.HostByID(x.Host).Name, Exchange: x.Name}
		}
	})
	return owner
}
