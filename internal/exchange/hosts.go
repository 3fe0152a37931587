package exchange

import (
	"context"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/catalog/catalogpb"
)

// Conn is one client's use of a virtual host. It is safe for concurrent use.
type Conn struct {
	s *Service
	// caller is asked what is allowed, and session then does it.
	caller, session *broker.Session
	who             auth.Principal
	// host is good only for its id and name: a catalog that is restored makes a new one.
	host *catalog.VirtualHost

	isClient bool // it is for an AMQP connection
	// owned is nil if it may have no exclusive queues. The lock of exclusives guards it.
	owned map[uint64]*exclusiveQueue
}

// Connect is for an AMQP connection. It creates the virtual host if topics are created on first use, and
// the caller may manage anything in it.
func (s *Service) Connect(ctx context.Context, vhost string, who auth.Principal) (*Conn, error) {
	caller := s.broker.Session(who)
	if vhost != DefaultVirtualHost && s.broker.AutoCreateTopics() && checkHostName(vhost) == nil && caller.MayInVirtualHost(auth.Manage, vhost) == nil {
		if err := s.createVirtualHost(ctx, vhost, caller); isRefusal(err) {
			return nil, refuse(ErrNoVirtualHost, "vhost %s not found, and %s", vhost, err)
		} else if err != nil {
			return nil, err
		}
	}
	c, err := s.Manage(ctx, vhost, who)
	if err == nil {
		c.isClient, c.owned = true, map[uint64]*exclusiveQueue{}
	}
	return c, err
}

// Manage is for an operator's call. It creates nothing, and needs no Close.
func (s *Service) Manage(ctx context.Context, vhost string, who auth.Principal) (*Conn, error) {
	caller := s.broker.Session(who)
	if err := mayEnter(caller, vhost); err != nil {
		return nil, err
	} else if vhost != DefaultVirtualHost {
		if err := s.cluster.Sync(ctx); err != nil {
			return nil, err
		}
	}
	host := s.hostNamed(vhost)
	if host == nil {
		return nil, refuse(ErrNoVirtualHost, "vhost %.255s not found", vhost)
	}
	return &Conn{s: s, caller: caller, session: caller.Vouched(), who: who, host: host}, nil
}

// internal is for what the service does by itself in a virtual host.
func (s *Service) internal(host *catalog.VirtualHost) *Conn {
	return &Conn{s: s, caller: s.session, session: s.session, who: s.session.Principal(), host: host}
}

func (s *Service) hostNamed(name string) (host *catalog.VirtualHost) {
	s.catalog.Routes(func(routes *catalog.Routes) { host = routes.Host(name) })
	return host
}

// look is Service.look within the connection's virtual host. It calls nothing if that is gone.
func (c *Conn) look(read func(*catalog.Routes, *catalog.VirtualHost, *exclusives)) (err error) {
	c.s.look(func(routes *catalog.Routes, exclusive *exclusives) {
		if host := routes.HostByID(c.host.ID); host != nil {
			read(routes, host, exclusive)
		} else {
			err = refuse(ErrNoVirtualHost, "vhost %s not found: it was deleted", c.host.Name)
		}
	})
	return err
}

// Close deletes the connection's exclusive queues.
func (c *Conn) Close(ctx context.Context) {
	c.s.exclusives.mu.Lock()
	owned := slices.Collect(maps.Values(c.owned))
	c.owned = nil
	c.s.exclusives.mu.Unlock()
	if len(owned) > 0 {
		_ = c.s.deleteExclusive(ctx, owned...) // they are gone here, and the rest follows by itself
	}
}

func (c *Conn) logChange(what string, attributes ...any) {
	_ = c.audited(nil, what, attributes...)
}

// Gone reports whether the virtual host has been deleted.
func (c *Conn) Gone() (gone bool) {
	c.s.catalog.Routes(func(routes *catalog.Routes) { gone = routes.HostByID(c.host.ID) == nil })
	return gone
}

func checkHostName(name string) error {
	if name == "" || strings.ContainsFunc(name, unicode.IsControl) {
		return refuse(ErrPrecondition, "invalid vhost name %.300q: use text without control characters", name)
	}
	return checkName("vhost", name)
}

// CreateVirtualHost does nothing if it exists.
func (s *Service) CreateVirtualHost(ctx context.Context, name string, who auth.Principal) error {
	caller := s.broker.Session(who)
	if err := caller.May(auth.Manage, auth.Cluster); err != nil {
		return caller.Audited(asDenial(err), "virtual host created", "vhost", name)
	} else if err := checkHostName(name); err != nil {
		return err
	}
	return s.createVirtualHost(ctx, name, caller)
}

func (s *Service) createVirtualHost(ctx context.Context, name string, caller *broker.Session) error {
	return s.change(ctx, func() error {
		if s.hostNamed(name) != nil {
			return nil
		}
		err := s.add(ctx, &catalogpb.Route{Kind: &catalogpb.Route_VirtualHost{VirtualHost: name}})
		if err == nil {
			caller.Audit(ctx, "virtual host created", "vhost", name)
		}
		return err
	})
}

// DeleteVirtualHost deletes all that is in it.
func (s *Service) DeleteVirtualHost(ctx context.Context, name string, who auth.Principal) error {
	caller := s.broker.Session(who)
	if err := caller.May(auth.Administer, auth.Cluster); err != nil {
		return caller.Audited(asDenial(err), "virtual host deleted", "vhost", name)
	} else if name == DefaultVirtualHost {
		return refuse(ErrAccessRefused, "the default vhost cannot be deleted")
	}
	c, err := s.Manage(ctx, name, who)
	if err == nil {
		err = s.remove(ctx, &catalogpb.RemoveRoute{Id: c.host.ID})
	}
	if err != nil {
		return err
	}
	c.logChange("virtual host deleted")
	return s.spread(ctx)
}
