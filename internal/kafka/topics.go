package kafka

import (
	"cmp"
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
)

// useDefault stands for a count of partitions or replicas that the broker chooses.
const useDefault = -1

func (c *conn) createTopics(ctx context.Context, request *kmsg.CreateTopicsRequest) *kmsg.CreateTopicsResponse {
	syncErr := c.session.Sync(ctx)
	held := c.server.broker.Guarantees()
	response := &kmsg.CreateTopicsResponse{Topics: make([]kmsg.CreateTopicsResponseTopic, len(request.Topics))}
	nameOf := func(wanted kmsg.CreateTopicsRequestTopic) string { return wanted.Topic }
	for at, err := range changeEach(request.Topics, nameOf, func(at int) error {
		if err := cmp.Or(c.mayManage("topic set", auth.Topic(request.Topics[at].Topic)), syncErr); err != nil {
			return err
		}
		spec, err := c.specOfNewTopic(request.Topics[at], held)
		if err != nil {
			return err
		}
		created := &response.Topics[at]
		if !request.ValidateOnly {
			topic, err := c.session.CreateTopic(ctx, spec)
			if err != nil {
				return err
			}
			created.TopicID = c.server.topicID(topic)
		}
		created.NumPartitions, created.ReplicationFactor = int32(spec.WriteQueues), int16(held.Replicas)
		for _, config := range topicSettings.describe(spec.Attributes, held) {
			created.Configs = append(created.Configs, kmsg.CreateTopicsResponseTopicConfig{Name: config.Name, Value: config.Value, Source: int8(config.Source)})
		}
		return nil
	}) {
		created := &response.Topics[at]
		if err != nil {
			*created = kmsg.NewCreateTopicsResponseTopic()
		}
		created.Topic, created.ErrorCode, created.ErrorMessage = request.Topics[at].Topic, topicAdminCodes.of(err), messageOf(err)
	}
	return response
}

func (c *conn) specOfNewTopic(wanted kmsg.CreateTopicsRequestTopic, held broker.Guarantees) (spec broker.TopicSpec, err error) {
	if c.listedTopic(wanted.Topic) != nil {
		// Some clients look for these very words.
		return spec, explained(kerr.TopicAlreadyExists, "Topic '%s' already exists.", wanted.Topic)
	} else if err := checkNewTopicName(wanted.Topic); err != nil {
		return spec, err
	}
	partitions := int(wanted.NumPartitions)
	switch replicas := int(wanted.ReplicationFactor); {
	case len(wanted.ReplicaAssignment) > 0 && (partitions != useDefault || replicas != useDefault):
		return spec, explained(kerr.InvalidRequest, "with a replica assignment, leave the partition count and the replication factor at -1")
	case len(wanted.ReplicaAssignment) > 0:
		partitions = len(wanted.ReplicaAssignment)
	case replicas != useDefault && (replicas < 1 || replicas > held.Replicas):
		return spec, explained(kerr.InvalidReplicationFactor, "replication factor %d: this cluster keeps every topic on %d node(s); ask for 1 to that many, or -1", replicas, held.Replicas)
	case partitions == useDefault:
		partitions = c.server.options.DefaultPartitions
	}
	spec = broker.NewTopicSpec(wanted.Topic, partitions)
	edits := make([]configEdit, len(wanted.Configs))
	for at, config := range wanted.Configs {
		edits[at] = configEdit{Name: config.Name, Value: config.Value}
	}
	if err := checkPartitionCount(partitions); err != nil {
		return spec, err
	}
	_, err = topicSettings.apply(spec.Attributes, configChange{edits: edits, held: held})
	return spec, cmp.Or(c.assignNewTopic(&spec, wanted.ReplicaAssignment), err, spec.Check())
}

func checkPartitionCount(count int) error {
	if count < 1 || count > broker.MaxQueuesPerTopic {
		return explained(kerr.InvalidPartitions, "%d partitions: a topic has 1 to %d", count, broker.MaxQueuesPerTopic)
	}
	return nil
}

func (c *conn) assignNewTopic(spec *broker.TopicSpec, assignment []kmsg.CreateTopicsRequestTopicReplicaAssignment) error {
	nodes := make([][]uint32, len(assignment))
	for _, p := range assignment {
		if p.Partition < 0 || int(p.Partition) >= len(nodes) || nodes[p.Partition] != nil {
			return explained(kerr.InvalidReplicaAssignment, "number the partitions from 0, each once and without gaps")
		}
		nodes[p.Partition] = nodeNumbers(p.Replicas)
	}
	return c.server.broker.AssignQueues(spec, 0, nodes)
}

// nodeNumbers never returns nil. A negative id becomes a number that no node has.
func nodeNumbers(brokers []int32) []uint32 {
	numbers := make([]uint32, len(brokers))
	for at, id := range brokers {
		numbers[at] = uint32(id)
	}
	return numbers
}

func (c *conn) deleteTopics(ctx context.Context, request *kmsg.DeleteTopicsRequest) *kmsg.DeleteTopicsResponse {
	syncErr := c.session.Sync(ctx)
	c.synced, c.syncErr = true, syncErr // so that the lookups only read the connection
	response := kmsg.NewPtrDeleteTopicsResponse()
	for _, name := range request.TopicNames {
		response.Topics = append(response.Topics, kmsg.DeleteTopicsResponseTopic{Topic: &name})
	}
	for _, wanted := range request.Topics {
		response.Topics = append(response.Topics, kmsg.DeleteTopicsResponseTopic{Topic: wanted.Topic, TopicID: wanted.TopicID})
	}
	keyOf := func(t kmsg.DeleteTopicsResponseTopic) string { return string(t.TopicID[:]) + *cmp.Or(t.Topic, new("")) }
	for at, err := range changeEach(response.Topics, keyOf, func(at int) error {
		deleted := &response.Topics[at]
		topic, err := c.topicToDelete(deleted.Topic, deleted.TopicID)
		if err = cmp.Or(syncErr, err); err != nil {
			return err
		}
		deleted.Topic, deleted.TopicID = &topic.Name, c.server.topicID(topic)
		return c.session.DeleteKnownTopic(ctx, topic)
	}) {
		response.Topics[at].ErrorCode, response.Topics[at].ErrorMessage = topicAdminCodes.of(err), messageOf(err)
	}
	return response
}

func (c *conn) topicToDelete(name *string, id [16]byte) (*catalog.Topic, error) {
	switch hasID := id != [16]byte{}; {
	case hasID == (name != nil):
		return nil, explained(kerr.InvalidRequest, "give a topic's name or its id, and not both")
	case hasID:
		return c.topicWithID(id)
	}
	if err := c.mayManage("topic deleted", auth.Topic(*name)); err != nil {
		return nil, err
	}
	return c.topicNamed(*name)
}

func (c *conn) createPartitions(ctx context.Context, request *kmsg.CreatePartitionsRequest) *kmsg.CreatePartitionsResponse {
	response := kmsg.NewPtrCreatePartitionsResponse()
	nameOf := func(wanted kmsg.CreatePartitionsRequestTopic) string { return wanted.Topic }
	for at, err := range changeEach(request.Topics, nameOf, func(at int) error {
		wanted := request.Topics[at]
		return c.changeTopic(ctx, wanted.Topic, request.ValidateOnly, func(spec *broker.TopicSpec) error {
			return c.addPartitions(spec, wanted)
		})
	}) {
		response.Topics = append(response.Topics, kmsg.CreatePartitionsResponseTopic{
			Topic: request.Topics[at].Topic, ErrorCode: topicAdminCodes.of(err), ErrorMessage: messageOf(err),
		})
	}
	return response
}

func (c *conn) addPartitions(spec *broker.TopicSpec, wanted kmsg.CreatePartitionsRequestTopic) error {
	present, count := max(spec.ReadQueues, spec.WriteQueues), int(wanted.Count)
	if count <= present {
		return explained(kerr.InvalidPartitions, "the topic already has %d partitions; ask for more, as none can be removed", present)
	} else if len(wanted.Assignment) > 0 && len(wanted.Assignment) != count-present {
		return explained(kerr.InvalidReplicaAssignment, "%d assignments for %d new partitions", len(wanted.Assignment), count-present)
	} else if err := checkPartitionCount(count); err != nil {
		return err
	} else if topic := c.session.KnownTopic(spec.Name); len(wanted.Assignment) > 0 && topic != nil && len(topic.Queues) > present {
		return explained(kerr.InvalidReplicaAssignment, "partition %d was closed and is placed already; leave the assignment out", present)
	}
	var nodes [][]uint32
	for _, assigned := range wanted.Assignment {
		nodes = append(nodes, nodeNumbers(assigned.Replicas))
	}
	spec.ReadQueues, spec.WriteQueues = count, count
	return c.server.broker.AssignQueues(spec, present, nodes)
}

func (c *conn) changeTopic(ctx context.Context, name string, validateOnly bool, edit func(*broker.TopicSpec) error) error {
	if err := c.mayManage("topic set", auth.Topic(name)); err != nil {
		return err
	} else if name == broker.OffsetsTopicName {
		return errOffsetsTopic
	} else if !validateOnly {
		_, err := c.session.ChangeTopic(ctx, name, edit)
		return err
	} else if err := c.session.Sync(ctx); err != nil {
		return err
	}
	topic := c.session.KnownTopic(name)
	if topic == nil {
		return fmt.Errorf("%w: %.300q", broker.ErrNoTopic, name)
	}
	spec := broker.SpecOf(topic)
	return cmp.Or(edit(&spec), spec.Check())
}
