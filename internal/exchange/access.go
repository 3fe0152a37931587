package exchange

import (
	"errors"
	"fmt"
	"strings"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/catalog/catalogpb"
)

// Whoever makes a way for messages, by a binding or an argument, needs the right to write where it leads.
// A publisher then needs only that to write to the exchange. The two exchanges that route by name
// have no grants of their own: there the publisher needs the right to write to what it names.

// denial is the broker's refusal, as an ErrAccessRefused too.
type denial struct{ error }

func (d denial) Unwrap() []error { return []error{ErrAccessRefused, d.error} }

func asDenial(err error) error {
	if _, denied := errors.AsType[*broker.DeniedError](err); denied && !errors.Is(err, ErrAccessRefused) {
		return denial{err}
	}
	return err
}

func (c *Conn) may(action auth.Action, on auth.Resource) error {
	return asDenial(c.caller.May(action, on))
}

func (c *Conn) mayOnQueue(action auth.Action, name string) error {
	if c.isPrivate(name) && c.caller.MayInVirtualHost(auth.All, c.host.Name) == nil {
		return nil
	}
	return c.may(action, auth.Queue(c.host.Name, name))
}

// isPrivate is true of a queue that needs no grant of its own. It is locked to all but its owner,
// and only those whom that has told its name can publish to it. An operator's lists would tell it.
func (c *Conn) isPrivate(queue string) bool {
	return c.isClient && strings.HasPrefix(queue, privatePrefix)
}

// Session is the caller's own.
func (c *Conn) Session() *broker.Session { return c.caller }

// MayStay returns why the caller would no longer be let into the virtual host.
func (c *Conn) MayStay() error { return mayEnter(c.caller, c.host.Name) }

func (c *Conn) mayOnExchange(action auth.Action, name string) error {
	if action == auth.See && routesByName(name) {
		return asDenial(c.caller.LoggedIn())
	}
	return c.may(action, auth.Exchange(c.host.Name, name))
}

func routesByName(exchange string) bool { return exchange == "" || exchange == catalog.TopicsExchange }

// mayEnter lets every user into the default virtual host, which is the way to topics.
func mayEnter(caller *broker.Session, vhost string) error {
	err := caller.LoggedIn()
	if err == nil && vhost != DefaultVirtualHost {
		err = caller.MayInVirtualHost(auth.See, vhost)
	}
	return asDenial(err)
}

// mayUseAs adds the topic and the group that a queue may stand for.
func (c *Conn) mayUseAs(action auth.Action, q *catalogpb.NamedQueue) error {
	err := c.mayOnQueue(action, q.Name)
	if err == nil && q.Work == nil {
		err = c.mayOnLog(action, q)
	}
	return err
}

func (c *Conn) mayOnLog(action auth.Action, q *catalogpb.NamedQueue) error {
	if err := c.may(action, auth.Topic(q.Topic)); err != nil || action == auth.Write {
		return err
	}
	return c.may(action, auth.Group(q.Group))
}

// mayLeadTo is for a way into an exchange, on which messages have one key, or any if that is nil.
func (c *Conn) mayLeadTo(exchange string, key []byte) error {
	switch {
	case exchange == "" && key == nil:
		return c.mayOnQueue(auth.Write, auth.Any)
	case exchange == "":
		return c.mayOnQueue(auth.Write, string(key))
	case exchange != catalog.TopicsExchange:
		return c.mayOnExchange(auth.Write, exchange)
	case key == nil || broker.IsQueueTopic(string(key)): // that of a queue which may not exist yet
		if err := c.may(auth.Administer, auth.Cluster); err != nil {
			return fmt.Errorf("that would lead to any topic through exchange '%s': %w", exchange, err)
		}
		return nil
	}
	return c.may(auth.Write, auth.Topic(string(key)))
}

func (c *Conn) mayCreateQueue(q *catalogpb.NamedQueue) error {
	err := c.mayOnQueue(auth.Manage, q.Name)
	if err == nil && q.Work == nil {
		err = c.mayOnLog(auth.Read, q)
	} else if err == nil && q.DeadLetterExchange != nil {
		if err = c.mayOnQueue(auth.Read, q.Name); err == nil { // its messages leave that way
			err = c.mayLeadTo(string(q.DeadLetterExchange), q.DeadLetterKey)
		}
	}
	return c.refused(err, "queue declared", "queue", q.Name)
}

func (c *Conn) mayCreateExchange(x *catalogpb.Exchange) error {
	err := c.mayOnExchange(auth.Manage, x.Name)
	if err == nil && x.Alternate != nil {
		if err = c.mayOnExchange(auth.Read, x.Name); err == nil {
			err = c.mayLeadTo(string(x.Alternate), nil)
		}
	}
	return c.refused(err, "exchange declared", "exchange", x.Name)
}

// mayBind is also for an unbind. It looks at nothing that the caller may not see.
func (c *Conn) mayBind(b *Binding) error {
	if err := c.mayOnExchange(auth.Read, b.Source); err != nil {
		return err
	} else if b.ToExchange {
		return c.mayLeadTo(b.Destination, nil)
	}
	return c.mayOnQueue(auth.Write, b.Destination)
}

// maySeeBinding wants both ends.
func (c *Conn) maySeeBinding(b *Binding) error {
	if err := c.mayOnExchange(auth.See, b.Source); err != nil {
		return err
	} else if b.ToExchange {
		return c.mayOnExchange(auth.See, b.Destination)
	}
	return c.mayOnQueue(auth.See, b.Destination)
}

// mayPublish judges a message before it is routed, so that a refusal says nothing of what exists.
// Exchanges that route by name can also be reached through others, but only by ways that mayLeadTo has allowed.
func (c *Conn) mayPublish(exchange []byte, keys [][]byte) error {
	if !routesByName(string(exchange)) {
		return c.mayOnExchange(auth.Write, string(exchange))
	}
	for _, key := range keys {
		var err error
		if _, isReply := parseReplyAddress(key); len(exchange) > 0 {
			err = c.may(auth.Write, auth.Topic(string(key)))
		} else if !isReply { // whose address is a secret of its requester
			err = c.mayOnQueue(auth.Write, string(key))
		}
		if err != nil {
			return err
		}
	}
	return asDenial(c.caller.LoggedIn())
}

// permit remembers a publisher's last exchange and key that mayPublish has allowed.
type permit struct {
	under         *catalog.Users
	revision      uint64 // of the catalog, as a topic's name may come to be a queue's
	exchange, key []byte
}

func (p *Publisher) mayPublish(exchange []byte, keys [][]byte) error {
	c, last := p.c, &p.permit
	if !c.s.broker.RequiresLogin() {
		return nil
	}
	byName, users, revision := routesByName(string(exchange)), c.s.catalog.Users(), c.s.catalog.Revision()
	if last.under == users && last.revision == revision && string(exchange) == string(last.exchange) &&
		(!byName || len(keys) == 1 && string(keys[0]) == string(last.key)) {
		return asDenial(c.caller.LoggedIn())
	}
	err := c.mayPublish(exchange, keys)
	if err == nil {
		*last = permit{users, revision, append(last.exchange[:0], exchange...), append(last.key[:0], keys[0]...)}
	}
	return err
}

// mayReachLogs is for the topics of queues that a routing key has named. A dead letter has no
// publisher to ask about, so on a broker that requires a login it does not reach those.
func (p *Publisher) mayReachLogs(to *route) error {
	for _, topic := range to.namedLogs {
		if err := p.c.caller.MayOnTopic(auth.Write, topic); err != nil {
			return asDenial(err)
		}
	}
	return nil
}

// refused records a change that was denied.
func (c *Conn) refused(err error, what string, attributes ...any) error {
	if err == nil {
		return nil
	}
	return c.audited(err, what, attributes...)
}

func (c *Conn) audited(err error, what string, attributes ...any) error {
	return c.caller.Audited(err, what, append(attributes, "vhost", c.host.Name)...)
}

// stored records a change that was tried, unless it is about to be tried again.
func (c *Conn) stored(err error, what string, attributes ...any) error {
	if errors.Is(err, errOvertaken) || errors.Is(err, broker.ErrUnavailable) {
		return err
	}
	return c.audited(err, what, attributes...)
}
