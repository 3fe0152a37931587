package rocketmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	format "github.com/plaitmq/plaitmq/internal/format/rocketmq"
)

var errLongTopic = fmt.Errorf("%w topic name: RocketMQ clients can read none above %d characters", broker.ErrInvalid, format.MaxTopicBytes)

// orderAttribute keeps a topic's order flag, which only tools look at.
const orderAttribute = "rocketmq.order"

func isOrdered(topic *catalog.Topic) bool { return topic.Attributes[orderAttribute] == "true" }

// topicConfig is a topic as one broker has it.
type topicConfig struct {
	Name        string `json:"topicName"`
	ReadQueues  int64  `json:"readQueueNums"`
	WriteQueues int64  `json:"writeQueueNums"`
	Perm        int64  `json:"perm"`
	Ordered     bool   `json:"order"`
	// In a request, "-name" removes an attribute, and "+name" or the name alone sets it.
	Attributes map[string]string `json:"attributes"`
}

func (c *conn) putTopic(ctx context.Context, r *request) (response, error) {
	config := topicConfig{
		ReadQueues: r.number("readQueueNums"), WriteQueues: r.number("writeQueueNums"),
		Name: r.text("topic"), Perm: r.numberOr("perm", permRead|permWrite), Ordered: r.fields["order"] == "true",
	}
	if r.err != nil {
		return response{}, r.err
	}
	var err error
	if config.Attributes, err = parseAttributeChanges(r.fields["attributes"]); err != nil {
		return response{}, err
	}
	return response{}, c.storeTopic(ctx, config)
}

// storeTopic gives every lane the counts, whichever one is asked.
func (c *conn) storeTopic(ctx context.Context, config topicConfig) error {
	_, err := c.session.CreateOrChangeTopic(ctx, config.Name, func(old *catalog.Topic, spec *broker.TopicSpec) error {
		// Read here, where the catalog is current: counts from too few lanes would take queues away.
		return config.applyTo(old, spec, len(c.server.options.Broker.Lanes()))
	})
	return err
}

func (t *topicConfig) applyTo(old *catalog.Topic, spec *broker.TopicSpec, lanes int) error {
	switch most := int64(broker.MaxQueuesPerTopic / lanes); {
	case t.Name == templateTopic:
		return fmt.Errorf("%w: the name %s is reserved", errBadRequest, templateTopic)
	case min(t.ReadQueues, t.WriteQueues) < 1 || max(t.ReadQueues, t.WriteQueues) > most:
		return fmt.Errorf("%w: %d read and %d write queues; a topic has 1 to %d on each broker", errBadRequest, t.ReadQueues, t.WriteQueues, most)
	case t.Perm&^(permRead|permWrite|permInherit) != 0:
		return fmt.Errorf("%w: perm %d; give 2 to write, 4 to read, 6 for both or 0 for neither", errBadRequest, t.Perm)
	case old == nil && len(t.Name) > format.MaxTopicBytes:
		return errLongTopic
	}
	spec.ReadQueues, spec.WriteQueues = queuesFor(old, int(t.ReadQueues), lanes), queuesFor(old, int(t.WriteQueues), lanes)
	// updateTopicPerm repeats the counts of the route's first broker. Another may have more, and must keep them.
	if old != nil {
		if first := firstLane(old); int(t.ReadQueues) == first.readQueues(old) && int(t.WriteQueues) == first.writeQueues(old) {
			spec.ReadQueues, spec.WriteQueues = max(spec.ReadQueues, old.ReadQueues), max(spec.WriteQueues, old.WriteQueues)
		}
	}
	spec.Readable, spec.Writable = t.Perm&permRead != 0, t.Perm&permWrite != 0
	for _, change := range slices.Sorted(maps.Keys(t.Attributes)) {
		if name, removes := strings.CutPrefix(change, "-"); removes {
			delete(spec.Attributes, name)
		} else if name, value := strings.TrimPrefix(change, "+"), t.Attributes[change]; name != "" {
			spec.Attributes[name] = cmp.Or(ownSpellings[name+"="+value], value)
		}
	}
	if delete(spec.Attributes, orderAttribute); t.Ordered {
		spec.Attributes[orderAttribute] = "true"
	}
	return nil
}

// ownSpellings has the values that RocketMQ spells differently.
var ownSpellings = map[string]string{
	catalog.CleanupPolicyAttribute + "=COMPACTION": catalog.CompactPolicy, catalog.CleanupPolicyAttribute + "=DELETE": catalog.DeletePolicy,
}

// parseAttributeChanges reads text such as "+a=1,-b".
func parseAttributeChanges(text string) (map[string]string, error) {
	changes := map[string]string{}
	for change := range strings.SplitSeq(text, ",") {
		switch name, value, hasValue := strings.Cut(change, "="); {
		case change == "":
		case len(name) > 1 && (name[0] == '+' && hasValue || name[0] == '-' && !hasValue):
			delete(changes, "-"+name[1:]) // the later change counts, and a removal is applied last
			changes[name] = value
		default:
			return nil, fmt.Errorf("%w: attribute change %q; write +name=value or -name", errBadRequest, change)
		}
	}
	return changes, nil
}

func (c *conn) deleteTopic(ctx context.Context, r *request) (response, error) {
	name := r.text("topic")
	if r.err != nil {
		return response{}, r.err
	}
	if cluster := r.fields["clusterName"]; cluster != "" && cluster != clusterName {
		return response{}, fmt.Errorf("%w: no cluster %q; this one is %s", errBadRequest, cluster, clusterName)
	}
	return response{}, c.dropTopic(ctx, name)
}

// dropTopic accepts a topic that is already gone, since tools ask on every port.
func (c *conn) dropTopic(ctx context.Context, name string) error {
	if err := c.session.DeleteTopic(ctx, name); !errors.Is(err, broker.ErrNoTopic) {
		return err
	}
	return nil
}

func (c *conn) namedTopic(r *request) (*catalog.Topic, error) {
	name := r.text("topic")
	if r.err != nil {
		return nil, r.err
	}
	return c.session.Topic(name)
}

func (l lane) describeTopic(topic *catalog.Topic) topicConfig {
	attributes := map[string]string{}
	maps.Copy(attributes, topic.Attributes)
	delete(attributes, orderAttribute)
	return topicConfig{
		Name: topic.Name, ReadQueues: int64(l.readQueues(topic)), WriteQueues: int64(l.writeQueues(topic)), Perm: int64(permOf(topic)),
		Ordered: isOrdered(topic), Attributes: attributes,
	}
}

func (c *conn) topicConfig(_ context.Context, r *request) (response, error) {
	topic, err := c.namedTopic(r)
	if err != nil {
		return response{}, err
	}
	return jsonResponse(c.lane.describeTopic(topic))
}

func (c *conn) topicConfigs(context.Context, *request) (response, error) {
	table := object{}
	for _, topic := range c.session.Topics() {
		if len(topic.Lanes[c.lane]) > 0 {
			table[topic.Name] = c.lane.describeTopic(topic)
		}
	}
	return jsonResponse(object{"topicConfigTable": table})
}

func (c *conn) topicStatus(ctx context.Context, r *request) (response, error) {
	topic, err := c.namedTopic(r)
	if err != nil {
		return response{}, err
	}
	var table oddObject
	for _, number := range topic.Lanes[c.lane] {
		q := broker.Queue{Topic: topic, Number: number}
		status, err := c.session.Status(ctx, q)
		if err != nil {
			return response{}, err
		}
		table.add(nameOf(q), object{
			"minOffset": status.Start, "maxOffset": status.End, "lastUpdateTimestamp": status.LastStoredAtMs,
		})
	}
	arrived, err := c.session.Arrived(ctx, topic, int(c.lane), broker.LastMinute)
	if err != nil {
		return response{}, err
	}
	return table.as("offsetTable").add("topicPutTps", arrived.PerSecond).response()
}

func (c *conn) topicGroups(_ context.Context, r *request) (response, error) {
	topic := r.text("topic")
	if r.err != nil {
		return response{}, r.err
	} else if err := c.session.May(auth.See, auth.Topic(topic)); err != nil {
		return response{}, err
	}
	names := []string{}
	for _, group := range c.session.Groups() {
		_, reads := group.Subscriptions[topic]
		for _, member := range c.server.options.Presence.Members(group.Name) {
			_, subscribed := member.Subscriptions[topic]
			reads = reads || subscribed
		}
		if reads {
			names = append(names, group.Name)
		}
	}
	return jsonResponse(object{"groupList": names})
}
