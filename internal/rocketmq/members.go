package rocketmq

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/filter"
	"github.com/plaitmq/plaitmq/internal/presence"
)

// membership is what a connection's last heartbeat said about one group. It is immutable.
type membership struct {
	group, clientID string
	push, broadcast bool
	from            startChoice
	subscriptions   map[string]subscription // by topic
	joinedAt        time.Time
}

// subscription may be called on nil.
func (m *membership) subscription(topic string) (s subscription, ok bool) {
	if m != nil {
		s, ok = m.subscriptions[topic]
	}
	return s, ok
}

// membership returns nil if the connection is not in the group.
func (c *conn) membership(group string) *membership {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.groups[group]
}

func (c *conn) isPushMember(group string) bool {
	member := c.membership(group)
	return member != nil && member.push
}

// intent is membership, or else what a client at the same address has said on another
// lane or node. After a change of route it asks for positions before its next heartbeat.
func (c *conn) intent(group string) *membership {
	if own := c.membership(group); own != nil {
		return own
	}
	for _, m := range c.server.options.Presence.Elsewhere(group, int(c.lane)) {
		if remote, err := netip.ParseAddrPort(m.Remote); err == nil && remote.Addr() == c.remote.Addr() && m.Protocol == protocol {
			told := &membership{group: group, push: m.Push, broadcast: m.Broadcast, from: parseStart(m.Start), subscriptions: map[string]subscription{}}
			for topic := range m.Subscriptions {
				told.subscriptions[topic] = subscription{}
			}
			return told
		}
	}
	return nil
}

func (c *conn) setMembership(m *membership) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.groups == nil {
		c.groups = map[string]*membership{}
	}
	c.groups[m.group] = m
}

func (c *conn) groupNames() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.groups))
}

func (c *conn) leave(groups ...string) {
	if len(groups) == 0 {
		return
	}
	c.endPops(func(group string) bool { return slices.Contains(groups, group) })
	// Whoever inherits a queue may ask another node for the member's last commit.
	ctx, cancel := context.WithTimeout(c.server.ctx, c.server.limits.hold)
	defer cancel()
	c.session.Settle(ctx)
	for _, group := range groups {
		c.mu.Lock()
		delete(c.groups, group)
		c.mu.Unlock()
		c.server.options.Presence.Leave(group, c)
		c.server.noteDisagreement(group)
	}
}

func (c *conn) setProducerGroups(groups map[string]struct{}) {
	for group := range c.producers {
		if _, kept := groups[group]; !kept {
			c.server.options.Presence.LeaveProducers(group, c)
		}
	}
	c.producers = groups
}

func (c *conn) leaveAll() {
	c.leave(c.groupNames()...)
	c.setProducerGroups(nil)
	c.server.budgets.state.Give(c.stateBytes)
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, timer := range []*time.Timer{c.probe, c.nudge} {
		if timer != nil {
			timer.Stop()
		}
	}
}

func (c *conn) unregister(_ context.Context, r *request) (response, error) {
	if group := r.fields["producerGroup"]; group != "" {
		delete(c.producers, group)
		c.server.options.Presence.LeaveProducers(group, c)
	}
	if group := r.fields["consumerGroup"]; group != "" {
		c.leave(group)
	}
	return response{}, nil
}

// checkActive refuses a connection that waits for its client id to be free.
func (c *conn) checkActive(group string) error {
	if c.server.options.Presence.OnStandby(group, c) {
		return fmt.Errorf("%w: another connection reads for group %q under this id; give each consumer its own instance name",
			errDuplicateID, group)
	}
	return nil
}

func (c *conn) consumerList(ctx context.Context, r *request) (response, error) {
	group := r.text("consumerGroup")
	if r.err != nil {
		return response{}, r.err
	}
	ids, err := c.clientIDs(ctx, group)
	if err != nil {
		return response{}, err
	}
	return jsonResponse(object{"consumerIdList": ids})
}

// clientIDs hides a standby's own id from it, so that it is assigned no queue.
func (c *conn) clientIDs(ctx context.Context, group string) ([]string, error) {
	if err := c.session.May(auth.See, auth.Group(group)); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, c.server.limits.hold)
	defer cancel()
	if !c.server.options.Presence.AwaitComplete(ctx) {
		return nil, fmt.Errorf("%w: this node may not know all of group %q", broker.ErrUnavailable, group)
	}
	members := c.server.options.Presence.Members(group)
	if len(members) == 0 {
		return nil, fmt.Errorf("group %q: %w", group, errNoMembers)
	}
	holder, standby := c.server.options.Presence.Holder(group, c)
	var ids []string
	for _, m := range members {
		switch {
		case m.Standby:
		case standby && m.ClientID == holder.ClientID:
			ids = append(ids, m.ClientID+"#held-by-"+holder.Remote)
		default:
			ids = append(ids, m.ClientID)
		}
	}
	return slices.Compact(ids), nil
}

func (c *conn) consumerConnections(_ context.Context, r *request) (response, error) {
	group := r.text("consumerGroup")
	if r.err != nil {
		return response{}, r.err
	}
	members, err := c.membersOf(group)
	if err != nil {
		return response{}, err
	}
	body, subscriptions := object{}, object{}
	for _, m := range members {
		if isRocketMQ(m) {
			describeMember(m, body, subscriptions)
		}
	}
	if len(body) == 0 {
		return response{}, fmt.Errorf("%q: %w", group, errNotOnline)
	}
	body["connectionSet"], body["subscriptionTable"] = describeConnections(members), subscriptions
	return jsonResponse(body)
}

func isRocketMQ(m presence.Member) bool {
	return m.Protocol == protocol || m.Protocol == presence.ProtocolGRPC
}

func describeMember(m presence.Member, body, subscriptions object) {
	body["consumeType"], body["messageModel"], body["consumeFromWhere"] = "CONSUME_ACTIVELY", "CLUSTERING", m.Start
	if m.Push {
		body["consumeType"] = "CONSUME_PASSIVELY"
	}
	if m.Broadcast {
		body["messageModel"] = "BROADCASTING"
	}
	for topic, expression := range m.Subscriptions {
		tags, kind := []string{}, m.FilterKinds[topic]
		if kind != filter.KindSQL {
			tags = append(tags, filter.ParseTags(expression).List()...)
		}
		subscriptions[topic] = object{"topic": topic, "subString": expression, "expressionType": kind, "tagsSet": tags, "subVersion": 0}
	}
}

// groupSubscription has no subscriptionData unless a member that subscribes is connected.
func (c *conn) groupSubscription(_ context.Context, r *request) (response, error) {
	group, topic := r.text("group"), r.text("topic")
	if r.err != nil {
		return response{}, r.err
	}
	members, err := c.membersOf(group)
	if err != nil {
		return response{}, err
	}
	subscriptions := object{}
	for _, m := range members {
		if isRocketMQ(m) {
			describeMember(m, object{}, subscriptions)
		}
	}
	return jsonResponse(object{"group": group, "topic": topic, "subscriptionData": subscriptions[topic]})
}

func (c *conn) producerList(context.Context, *request) (response, error) {
	table := object{}
	for _, group := range c.server.options.Presence.ProducerGroups() {
		producers := describeConnections(c.server.options.Presence.Producers(group))
		for _, producer := range producers {
			producer["remoteIP"] = producer["clientAddr"]
			delete(producer, "clientAddr")
		}
		if producers != nil && c.session.May(auth.See, auth.Transaction(group)) == nil {
			table[group] = producers
		}
	}
	return jsonResponse(object{"data": table})
}

func (c *conn) producerConnections(_ context.Context, r *request) (response, error) {
	group := r.text("producerGroup")
	if r.err != nil {
		return response{}, r.err
	} else if err := c.session.May(auth.See, auth.Transaction(group)); err != nil {
		return response{}, err
	}
	members := c.server.options.Presence.Producers(group)
	if len(members) == 0 {
		return response{}, fmt.Errorf("producer group %q: %w", group, errNoMembers)
	}
	return jsonResponse(object{"connectionSet": describeConnections(members)})
}

func describeConnections(members []presence.Member) []object {
	var connections []object
	for _, m := range members {
		version, err := strconv.Atoi(m.Version)
		if err != nil || m.Protocol != protocol {
			version = firstVersion5 // the SDKs' own releases have no place in the tools' list
		}
		if isRocketMQ(m) {
			connections = append(connections, object{
				"clientId": m.ClientID, "clientAddr": m.Remote, "language": m.Language, "version": version,
			})
		}
	}
	return connections
}
