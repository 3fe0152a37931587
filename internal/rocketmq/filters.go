package rocketmq

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/plaitmq/plaitmq/internal/filter"
	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting"
)

// About how many bytes a filter takes for each of its text, by tag and in SQL92.
const tagsGrowth, compiledGrowth = 16, 64

// subscription is what a heartbeat said about one topic.
type subscription struct {
	kind, expression string
	filter           filter.Filter
	refusal          error // a filter that is refused stays on record, so that its pulls are refused too
	sinceMs          int64 // when this connection first asked
}

// newSubscription takes over what has not changed since previous, which may be nil.
func newSubscription(data subscriptionData, previous *membership) (s subscription, changed bool) {
	s, known := previous.subscription(data.Topic)
	if !known {
		s.sinceMs = time.Now().UnixMilli()
	} else if s.kind == data.Kind && s.expression == data.Expression {
		return s, false
	}
	s.kind, s.expression = data.Kind, data.Expression
	s.filter, s.refusal = parseFilter(data.Kind, data.Expression)
	return s, true
}

// badFilter gives an error of package filter its response code.
type badFilter struct{ error }

func (badFilter) Is(target error) bool { return target == errBadFilter }

func parseFilter(kind, expression string) (filter.Filter, error) {
	f, err := filter.Parse(kind, expression)
	if err != nil {
		return nil, badFilter{err}
	}
	return f, nil
}

func (c *conn) checkFilter(_ context.Context, r *request) (response, error) {
	var body struct {
		Subscription subscriptionData `json:"subscriptionData"`
	}
	if err := r.decodeBody(&body); err != nil {
		return response{}, err
	}
	_, err := parseFilter(body.Subscription.Kind, body.Subscription.Expression)
	return response{}, err
}

func (c *conn) chooseFilter(h *pullHeader, member *membership, p *pull) error {
	if h.sysFlag&pullClassFilter != 0 {
		return fmt.Errorf("%w: class filters are not supported; filter by tag or with SQL92", errBadFilter)
	}
	if p.readsOwnRetries() {
		p.ownFilter = true // each message there was delivered once already, whatever the filter is now
		return nil
	}
	subscribed, isSubscribed := member.subscription(p.queue.Topic.Name)
	kind, inline := borrow(h.expressionType), h.sysFlag&pullHasFilter != 0
	// The Go client says TAG of most pulls, so only its heartbeat tells the truth.
	isGo, saysSQL := p.header.Language == remoting.Go, kind == filter.KindSQL
	if isGo && !saysSQL && (subscribed.kind == filter.KindSQL || !isSubscribed && c.interest().NeedsFilters(p.groupName)) {
		inline = false
	}
	switch {
	case inline:
		if p.ownFilter = true; saysSQL || string(h.expression) != "*" {
			return p.setFilter(kind, string(h.expression))
		}
		return nil
	case isSubscribed && (!saysSQL || subscribed.kind == filter.KindSQL):
		p.filter = subscribed.filter
		return subscribed.refusal
	case saysSQL || c.interest().NeedsFilters(p.groupName):
		return c.borrowFilter(p, saysSQL)
	case isGo && !c.hasSubscribed(p.groupName, p.queue.Topic.Name):
		return p.subscriptionUnknown()
	}
	// A consumer that has reconnected may not send a heartbeat for 30 s. Until then
	// it gets every message, and drops those with other tags itself, as it always does.
	return nil
}

func (p *pull) setFilter(kind, expression string) (err error) {
	p.filter, err = parseFilter(kind, expression)
	p.filterBytes = filterBytes(kind, expression)
	return err
}

func filterBytes(kind, expression string) int {
	if kind == filter.KindSQL {
		return compiledGrowth * len(expression)
	}
	return tagsGrowth * len(expression)
}

func (p *pull) readsOwnRetries() bool {
	group, isRetry := strings.CutPrefix(p.queue.Topic.Name, retryPrefix)
	return isRetry && group == p.groupName
}

func (p *pull) subscriptionUnknown() error {
	return fmt.Errorf("%w: group %q, topic %q; send a heartbeat first", errNoSubscription, p.groupName, p.queue.Topic.Name)
}

// borrowFilter spares a consumer that has turned to another lane or node the wait for its
// next heartbeat, if the whole group has one filter and somebody at its address is in it.
func (c *conn) borrowFilter(p *pull, mustBeSQL bool) error {
	topic := p.queue.Topic.Name
	if _, nearby := c.intent(p.groupName).subscription(topic); !nearby || c.interest().MayDisagree(p.groupName) {
		return p.subscriptionUnknown()
	}
	type text struct{ kind, expression string }
	var only *text
	for _, m := range c.server.options.Presence.Members(p.groupName) {
		if own := (text{m.FilterKinds[topic], m.Subscriptions[topic]}); only == nil {
			only = &own
		} else if own != *only {
			return p.subscriptionUnknown()
		}
	}
	if only == nil || mustBeSQL && only.kind != filter.KindSQL {
		return p.subscriptionUnknown()
	}
	return p.setFilter(only.kind, only.expression)
}

// refreshFilter follows a subscription that has changed while p waited.
func (c *conn) refreshFilter(p *pull) error {
	subscribed, ok := c.membership(p.groupName).subscription(p.queue.Topic.Name)
	if !ok || p.ownFilter {
		return nil
	}
	p.filter = subscribed.filter
	return subscribed.refusal
}

func (c *conn) hasSubscribed(groupName, topic string) bool {
	group := c.session.KnownGroup(groupName)
	if group == nil {
		return false
	}
	_, ok := group.Subscriptions[topic]
	return ok
}
