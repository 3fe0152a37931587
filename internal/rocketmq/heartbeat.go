package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/plaitmq/plaitmq/internal/filter"
	"github.com/plaitmq/plaitmq/internal/presence"
	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting"
)

const (
	protocol          = "rocketmq"
	maxGroupNameBytes = 255
)

type heartbeatBody struct {
	ClientID  string `json:"clientID"`
	Producers []struct {
		Group string `json:"groupName"`
	} `json:"producerDataSet"`
	Consumers []consumerData `json:"consumerDataSet"`
}

type consumerData struct {
	Group         string             `json:"groupName"`
	ConsumeType   string             `json:"consumeType"`
	MessageModel  string             `json:"messageModel"`
	From          string             `json:"consumeFromWhere"`
	Subscriptions []subscriptionData `json:"subscriptionDataSet"`
}

type subscriptionData struct {
	Topic      string `json:"topic"`
	Expression string `json:"subString"`
	Kind       string `json:"expressionType"`
	Version    int64  `json:"subVersion"`
}

// fingerprint tells processes with one client id apart. A subscription's version is a
// time that the client chose, and it sends every lane the same heartbeat.
func (d *consumerData) fingerprint() (sum uint64) {
	for _, s := range d.Subscriptions {
		sum += uint64(s.Version)
	}
	return sum
}

func (d *consumerData) topics(yield func(string) bool) {
	for _, s := range d.Subscriptions {
		if !yield(s.Topic) {
			return
		}
	}
}

func (b *heartbeatBody) sqlBytes() (sum int) {
	for _, consumer := range b.Consumers {
		for _, s := range consumer.Subscriptions {
			if s.Kind == filter.KindSQL && len(s.Expression) <= filter.MaxBytes {
				sum += len(s.Expression)
			}
		}
	}
	return sum
}

func decodeHeartbeat(r *request) (*heartbeatBody, error) {
	var body heartbeatBody
	if err := r.decodeBody(&body); err != nil {
		return nil, err
	}
	if body.ClientID == "" || len(body.ClientID) > maxClientIDBytes {
		return nil, fmt.Errorf("%w: a clientID has 1 to %d bytes", errBadRequest, maxClientIDBytes)
	}
	if groups := len(body.Producers) + len(body.Consumers); groups > maxGroupsPerConn {
		return nil, fmt.Errorf("%w: %d groups on one connection, limit %d", errBadRequest, groups, maxGroupsPerConn)
	}
	for _, consumer := range body.Consumers {
		if len(consumer.Subscriptions) > maxSubscriptions {
			return nil, fmt.Errorf("%w: group %q has %d subscriptions, limit %d",
				errBadRequest, consumer.Group, len(consumer.Subscriptions), maxSubscriptions)
		}
	}
	return &body, nil
}

// heartbeat makes the connection's groups those that the client lists. The Go
// client never unregisters, so leaving one out is how it leaves.
func (c *conn) heartbeat(ctx context.Context, r *request) (response, error) {
	body, err := decodeHeartbeat(r)
	if err != nil {
		return response{}, err
	}
	// What is kept of a heartbeat, here and in presence, is a few times its text.
	if err := c.resizeState(4*len(r.body) + compiledGrowth*body.sqlBytes()); err != nil {
		return response{}, err
	}
	c.mu.Lock()
	c.client = r.Header
	c.mu.Unlock()
	self := presence.Member{
		Peer: c, ClientID: body.ClientID, Remote: c.remote.String(), Protocol: protocol, Lane: int(c.lane),
		Language: r.Language.String(), Version: strconv.Itoa(int(r.Version)),
	}

	producers, consumers := map[string]struct{}{}, map[string]struct{}{}
	for _, producer := range body.Producers {
		if c.mayBeAsked(producer.Group) {
			producers[producer.Group] = struct{}{}
			c.server.options.Presence.JoinProducers(producer.Group, self)
		}
	}
	c.setProducerGroups(producers)
	for _, consumer := range body.Consumers {
		consumers[consumer.Group] = struct{}{}
		err = errors.Join(err, c.join(ctx, self, consumer))
	}
	for _, group := range c.groupNames() {
		if _, listed := consumers[group]; !listed {
			c.leave(group)
		}
	}
	return response{}, err
}

func (c *conn) resizeState(bytes int) error {
	if bytes <= c.stateBytes {
		c.server.budgets.state.Give(c.stateBytes - bytes)
	} else if !c.takeState(c.stateBytes, bytes-c.stateBytes) {
		return fmt.Errorf("%w: this node has no room for more subscriptions", errBusy)
	}
	c.stateBytes = bytes
	return nil
}

// join records the subscriptions durably before anyone hears of the member, so
// that whatever is sent after its heartbeat is answered is kept for it.
func (c *conn) join(ctx context.Context, self presence.Member, data consumerData) error {
	previous := c.membership(data.Group)
	data.Subscriptions = slices.DeleteFunc(data.Subscriptions, func(s subscriptionData) bool { return c.isForeignRetryTopic(s.Topic) })
	if err := c.mayJoin(data.Group, data.topics); err != nil {
		if previous != nil {
			c.leave(data.Group)
		}
		return err
	}
	member := &membership{
		group:         data.Group,
		clientID:      self.ClientID,
		push:          data.ConsumeType != "CONSUME_ACTIVELY",
		broadcast:     data.MessageModel == "BROADCASTING",
		from:          parseStart(data.From),
		subscriptions: make(map[string]subscription, len(data.Subscriptions)),
		joinedAt:      time.Now(),
	}
	if previous != nil {
		member.joinedAt = previous.joinedAt
	}
	self.Broadcast, self.Subscriptions = member.broadcast, make(map[string]string, len(data.Subscriptions))
	self.Push, self.Start, self.Fingerprint = member.push, string(member.from), data.fingerprint()
	self.FilterKinds = make(map[string]string, len(data.Subscriptions))
	var retained []string
	var warned bool
	for _, s := range data.Subscriptions {
		added, changed := newSubscription(s, previous)
		if added.refusal == nil && !member.broadcast {
			retained = append(retained, s.Topic)
		} else if added.refusal != nil && changed && !warned {
			warned = true
			c.server.options.Logger.Warn("a consumer reads nothing of a topic until its filter is mended",
				"group", data.Group, "client_id", self.ClientID, "topic", fmt.Sprintf("%.255s", s.Topic), "error", added.refusal)
		}
		member.subscriptions[s.Topic], self.Subscriptions[s.Topic], self.FilterKinds[s.Topic] = added, s.Expression, s.Kind
	}
	if _, err := c.session.Subscribe(ctx, data.Group, retained...); err != nil {
		return err
	}
	if err := c.ensureRetryTopic(ctx, data.Group); err != nil {
		return err
	}

	c.setMembership(member)
	holder, standby := c.server.options.Presence.Join(data.Group, self)
	if !standby {
		return c.interest().Mark(ctx, member.group, member.joinedAt)
	}
	c.server.options.Logger.Warn("two connections use one client id; the later one reads nothing until the earlier one leaves",
		"group", data.Group, "client_id", self.ClientID, "earlier", holder.Remote, "later", self.Remote)
	if other, ok := holder.Peer.(*conn); ok {
		other.checkAlive()
	}
	return fmt.Errorf("%w: %s already reads for group %q as %q; give each consumer its own instance name",
		errDuplicateID, holder.Remote, data.Group, self.ClientID)
}

// checkAlive closes the connection unless the client shows life soon. The second
// holder of a client id is often the same process, whose old socket is dead.
func (c *conn) checkAlive() {
	c.mu.Lock()
	if c.probe != nil || c.finishing {
		c.mu.Unlock()
		return
	}
	reads := c.in.Reads.Load()
	c.probe = time.AfterFunc(c.server.limits.probe, func() {
		if c.in.Reads.Load() == reads {
			c.abort(errors.New("it did not answer, and another connection has its client id"))
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.probe = nil
	})
	c.mu.Unlock()
	// Every client answers this; naming no real group keeps the answer short.
	c.ask(requestClientInfo, 0, response{fields: map[string]string{"consumerGroup": "-", "clientId": "-", "jstackEnable": "false"}})
}

// GroupChanged tells the client to divide the group's queues again now.
func (c *conn) GroupChanged(group string) {
	c.server.noteDisagreement(group)
	c.ask(requestRebalance, remoting.FlagOneWay, response{fields: map[string]string{"consumerGroup": group}})
}
