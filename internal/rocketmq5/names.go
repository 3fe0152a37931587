package rocketmq5

import (
	"errors"
	"fmt"
	"strings"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	pb "github.com/plaitmq/plaitmq/internal/rocketmq5/messagingpb"
)

// qualified puts a namespace before a name, as the remoting clients do themselves.
func qualified(namespace, name string) string {
	if namespace == "" || name == "" {
		return name
	}
	for _, prefix := range []string{catalog.RetryPrefix, catalog.DeadLetterPrefix} {
		if group, found := strings.CutPrefix(name, prefix); found {
			return prefix + namespace + "%" + group
		}
	}
	return namespace + "%" + name
}

func nameOf(r *pb.Resource) string { return qualified(r.GetResourceNamespace(), r.GetName()) }

// topic never creates one. An SDK asks for the route of each topic that it is configured
// with, and counts on failing to start if one is misspelt.
func (c *call) topic(name string) (*catalog.Topic, error) {
	if name == "" {
		return nil, refuse(pb.Code_ILLEGAL_TOPIC, "the request names no topic")
	}
	topic, err := c.session.Topic(name)
	if errors.Is(err, broker.ErrNoTopic) {
		err = fmt.Errorf("%w; make it with `plaitmq topic create`", err)
	}
	return topic, err
}

func groupName(group *pb.Resource) (string, error) {
	if group.GetName() == "" {
		return "", refuse(pb.Code_ILLEGAL_CONSUMER_GROUP, "the request names no group")
	}
	return nameOf(group), nil
}

// unqualified is a topic as a client in a namespace knows it.
func unqualified(namespace, topic string) *pb.Resource {
	if name, found := strings.CutPrefix(topic, namespace+"%"); found && namespace != "" {
		return &pb.Resource{ResourceNamespace: namespace, Name: name}
	}
	return &pb.Resource{Name: topic}
}
