package rocketmq5

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/filter"
	"github.com/plaitmq/plaitmq/internal/interest"
	pb "github.com/plaitmq/plaitmq/internal/rocketmq5/messagingpb"
)

// About how many bytes a filter takes for each of its text, by tag and in SQL92.
const tagsGrowth, compiledGrowth = 16, 64

// membership is a client's place in a group. The client's lock guards it.
type membership struct {
	joinedAt      time.Time
	subscriptions map[string]*subscription // by topic
	stateBytes    int
}

// subscription is immutable.
type subscription struct {
	kind, expression string
	filter           filter.Filter
	refusal          error // a filter that is refused stays on record, and each receive is told why
}

func kindOf(wanted *pb.FilterExpression) string {
	switch wanted.GetType() {
	case pb.FilterType_SQL:
		return filter.KindSQL
	case pb.FilterType_TAG, pb.FilterType_FILTER_TYPE_UNSPECIFIED:
		return filter.KindTags
	}
	return wanted.GetType().String()
}

func newSubscription(wanted *pb.FilterExpression) *subscription {
	s := &subscription{kind: kindOf(wanted), expression: wanted.GetExpression()}
	s.filter, s.refusal = filter.Parse(s.kind, s.expression)
	return s
}

func (s *subscription) bytes() int {
	if s.kind == filter.KindSQL {
		return clientBytes + compiledGrowth*len(s.expression)
	}
	return clientBytes + tagsGrowth*len(s.expression)
}

func (c *call) interest() interest.Groups {
	s := c.server
	return interest.Groups{Session: c.session, Presence: s.options.Presence, Logger: s.options.Logger, Lifetime: s.ctx, Workers: &s.running}
}

// joining is what a client says of its place in a group.
type joining struct {
	group         string
	push          bool
	subscriptions map[string]*subscription
	// whole means that the client has no other subscriptions.
	whole bool
}

// join records the subscriptions durably before anyone hears of the member, so
// that whatever is sent after it is answered is kept for it.
func (c *call) join(caller *client, j joining) (*catalog.Group, error) {
	if err := mayJoin(c.session, j.group, j.subscriptions); err != nil {
		return nil, err
	} else if _, err := c.session.EnsureGroup(c.ctx, j.group); err != nil {
		return nil, invalidAs(pb.Code_ILLEGAL_CONSUMER_GROUP, err)
	}
	topics := slices.DeleteFunc(slices.Collect(maps.Keys(j.subscriptions)), func(topic string) bool { return j.subscriptions[topic].refusal != nil })
	group, err := c.session.Subscribe(c.ctx, j.group, topics...)
	if err != nil {
		return nil, invalidAs(pb.Code_ILLEGAL_TOPIC, err)
	}
	joinedAt, err := caller.join(j)
	if err != nil {
		return nil, err
	}
	return group, c.interest().Mark(c.ctx, j.group, joinedAt)
}

func (c *client) join(j joining) (joinedAt time.Time, _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	m, all := c.groups[j.group], map[string]*subscription{}
	if m == nil {
		m = &membership{joinedAt: time.Now()}
	} else if !j.whole {
		maps.Copy(all, m.subscriptions)
	}
	maps.Copy(all, j.subscriptions)
	if len(all) > maxMembershipsPerPeer || c.groups[j.group] == nil && len(c.groups) == maxMembershipsPerPeer {
		return joinedAt, refuse(pb.Code_BAD_REQUEST, "a client may be in %d groups, with as many subscriptions in each", maxMembershipsPerPeer)
	}
	self, bytes := c.member(), clientBytes
	self.Push, self.Start, self.Subscriptions, self.FilterKinds = j.push, "CONSUME_FROM_LAST_OFFSET", map[string]string{}, map[string]string{}
	for topic, s := range all {
		self.Subscriptions[topic], self.FilterKinds[topic], bytes = s.expression, s.kind, bytes+s.bytes()
	}
	if err := c.resize(bytes - m.stateBytes); err != nil {
		return joinedAt, err
	}
	m.subscriptions, m.stateBytes, c.groups[j.group] = all, bytes, m
	c.server.options.Presence.Join(j.group, self)
	return m.joinedAt, nil
}

// subscribe makes a receive's own filter the client's, since it may come before any settings or after a change.
func (c *call) subscribe(caller *client, request *pb.ReceiveMessageRequest, topic string) (*catalog.Group, *subscription, error) {
	name, err := groupName(request.GetGroup())
	if err != nil {
		return nil, nil, err
	}
	group, s, wanted := c.session.KnownGroup(name), caller.subscription(name, topic), request.GetFilterExpression()
	if s == nil || s.kind != kindOf(wanted) || s.expression != wanted.GetExpression() || group == nil || s.refusal == nil && group.Subscriptions[topic] == 0 {
		s = newSubscription(wanted)
		group, err = c.join(caller, joining{group: name, push: request.GetAutoRenew(), subscriptions: map[string]*subscription{topic: s}})
	}
	return group, s, cmp.Or(err, s.refusal)
}

func (c *client) subscription(group, topic string) *subscription {
	c.mu.Lock()
	defer c.mu.Unlock()
	if m := c.groups[group]; m != nil {
		return m.subscriptions[topic]
	}
	return nil
}
