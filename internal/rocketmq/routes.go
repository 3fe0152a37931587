package rocketmq

import (
	"context"
	"fmt"
	"strings"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
)

const (
	// A producer borrows templateTopic's route to send to a topic that does not exist yet.
	templateTopic  = "TBW102"
	templateQueues = 8

	clusterName = "DefaultCluster"
	// traceTopic is where clients send traces unless they name another. Its first send creates it.
	traceTopic = "RMQ_SYS_TRACE_TOPIC"
)

// Bits of a topic's perm.
const (
	permInherit = 1
	permWrite   = 2
	permRead    = 4
)

func permOf(topic *catalog.Topic) int {
	perm := 0
	if topic.Readable {
		perm |= permRead
	}
	if topic.Writable {
		perm |= permWrite
	}
	return perm
}

func brokerData(l lane, address string) object {
	return object{"cluster": clusterName, "brokerName": l.name(), "brokerAddrs": object{"0": address}}
}

func (c *conn) route(ctx context.Context, r *request) (response, error) {
	return c.routeAs(ctx, c.session, r)
}

// routeAs lists lanes in the order of their numbers, and whether or not they have a
// leader, since producers choose a queue by its place in the list.
func (c *conn) routeAs(ctx context.Context, session *broker.Session, r *request) (response, error) {
	name := r.text("topic")
	if r.err != nil {
		return response{}, r.err
	}
	behind := c.sync(ctx)
	topic, lanes := session.KnownTopic(name), c.server.options.Broker.Lanes()
	denied := session.May(auth.See, auth.Topic(name))
	if denied != nil {
		topic = nil // the names that need no topic still have their routes
	}
	var brokers, queues []object
	var here string
	for l := range lane(len(lanes)) {
		offer := c.offer(l, name, topic)
		if offer == nil {
			continue
		}
		address, err := c.laneAddress(l, lanes)
		if err != nil {
			return response{}, err
		} else if lanes[l].Self {
			here = address
		}
		brokers, queues = append(brokers, brokerData(l, address)), append(queues, offer)
	}
	switch {
	case denied != nil && brokers == nil:
		return response{}, denied
	case behind != nil && (brokers == nil || topic == nil && (strings.HasPrefix(name, retryPrefix) || name == traceTopic)):
		return response{}, behind
	case brokers == nil:
		return response{}, fmt.Errorf("%w: %.300q", broker.ErrNoTopic, name)
	case here != "" && topic != nil:
		c.noteSentHere(here)
	}
	return jsonResponse(object{"brokerDatas": brokers, "queueDatas": queues, "filterServerTable": object{}})
}

// offer is a lane's part in the route of a name, or nil. topic is nil if the name is of none.
func (c *conn) offer(l lane, name string, topic *catalog.Topic) object {
	read, write, perm := templateQueues, templateQueues, permRead|permWrite|permInherit
	switch {
	// Tools find all of a group's brokers by its retry topic, even one that is older than a lane.
	case topic != nil && (len(topic.Lanes[l]) > 0 || strings.HasPrefix(name, retryPrefix)):
		read, write, perm = l.readQueues(topic), l.writeQueues(topic), permOf(topic)
	case topic != nil:
		return nil
	// A consumer asks just before the heartbeat that creates its group's, and then not for 30 s.
	// The Go client sends traces only where it has a route, and never borrows the template's.
	case strings.HasPrefix(name, retryPrefix), name == traceTopic:
		read, write, perm = 1, 1, permRead|permWrite
	case name == templateTopic && c.server.options.Broker.AutoCreateTopics():
	case name == replyTopic:
	case name == clusterName, name == l.name(): // which is how tools find brokers
	default:
		return nil
	}
	return object{"brokerName": l.name(), "readQueueNums": read, "writeQueueNums": write, "perm": perm, "topicSysFlag": 0}
}

func (c *conn) clusterInfo(context.Context, *request) (response, error) {
	lanes, brokers := c.server.options.Broker.Lanes(), object{}
	var names []string
	for l := range lane(len(lanes)) {
		address, err := c.laneAddress(l, lanes)
		if err != nil {
			return response{}, err
		}
		names, brokers[l.name()] = append(names, l.name()), brokerData(l, address)
	}
	return jsonResponse(object{"brokerAddrTable": brokers, "clusterAddrTable": object{clusterName: names}})
}

func (c *conn) topicList(context.Context, *request) (response, error) {
	names := []string{}
	for _, topic := range c.session.Topics() {
		names = append(names, topic.Name)
	}
	return jsonResponse(object{"topicList": names})
}

func (c *conn) clusterTopicList(ctx context.Context, r *request) (response, error) {
	if r.fields["cluster"] != clusterName {
		return jsonResponse(object{"topicList": []string{}})
	}
	return c.topicList(ctx, r)
}

// systemTopics lists the names that have a route without anyone having made a topic.
func (c *conn) systemTopics(context.Context, *request) (response, error) {
	names := []string{clusterName, replyTopic, traceTopic}
	if c.server.options.Broker.AutoCreateTopics() {
		names = append(names, templateTopic)
	}
	for l := range lane(len(c.server.options.Broker.Lanes())) {
		names = append(names, l.name())
	}
	return jsonResponse(object{"topicList": names})
}
