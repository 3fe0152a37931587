package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
)

// LEADER_NOT_AVAILABLE has clients ask again, where UNKNOWN_TOPIC_OR_PARTITION can fail sends.
var metadataCodes = errorCodes{
	{broker.ErrUnavailable, kerr.LeaderNotAvailable},
	{broker.ErrOutcomeUnknown, kerr.LeaderNotAvailable},
}

var topicName = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

// checkNewTopicName is Kafka's rule. Topics that other protocols made are served under any name.
func checkNewTopicName(name string) error {
	switch {
	case !topicName.MatchString(name) || name == "." || name == "..":
		return fmt.Errorf("%w: use 1 to 249 letters, digits and . _ - characters, not %.300q", kerr.InvalidTopicException, name)
	case isKafkasOwn(name):
		return fmt.Errorf("%w: %s is reserved; plaitmq keeps that state in no topic", kerr.InvalidTopicException, name)
	}
	return nil
}

func isKafkasOwn(name string) bool {
	return name == "__transaction_state" || name == "__share_group_state"
}

func (c *conn) metadata(ctx context.Context, request *kmsg.MetadataRequest) *kmsg.MetadataResponse {
	_ = c.syncCatalog() // what this node knows is still of use without a quorum
	d := describer{nodes: c.viewNodes(), server: c.server, shards: map[catalog.ShardID]kmsg.MetadataResponseTopicPartition{}}
	response := kmsg.NewPtrMetadataResponse()
	response.ClusterID, response.ControllerID = new(c.server.clusterID()), d.nodes.self // any node takes admin calls
	if request.IncludeClusterAuthorizedOperations {
		response.AuthorizedOperations = c.clusterOperations()
	}
	for _, at := range d.nodes.brokers {
		response.Brokers = append(response.Brokers, kmsg.MetadataResponseBroker{NodeID: at.number, Host: at.host, Port: at.port})
	}
	add := func(described kmsg.MetadataResponseTopic) {
		if request.IncludeTopicAuthorizedOperations && described.ErrorCode == 0 {
			described.AuthorizedOperations = c.topicOperations(*described.Topic)
		}
		response.Topics = append(response.Topics, described)
	}
	if request.Topics == nil || request.Version == 0 && len(request.Topics) == 0 {
		for _, topic := range c.listedTopics() {
			// Consumers leave internal topics out of a pattern, and could not read an AMQP queue's. A producer
			// asks for it by name, and kafka-python's would not send to it if it were internal there too.
			described := d.describe(topic)
			described.IsInternal = described.IsInternal || topic.Work != nil
			add(described)
		}
	}
	seen := map[string]bool{}
	for _, wanted := range request.Topics {
		topic, err := c.topicForMetadata(ctx, wanted, request.Version < 4 || request.AllowAutoTopicCreation)
		if err != nil {
			missing := kmsg.NewMetadataResponseTopic()
			missing.ErrorCode, missing.Topic, missing.TopicID = c.loggedCode(metadataCodes.of(err), err), wanted.Topic, wanted.TopicID
			add(missing)
		} else if !seen[topic.Name] {
			seen[topic.Name] = true
			add(d.describe(topic))
		}
	}
	c.noteSentHere(d.nodes, response)
	return response
}

func (c *conn) topicForMetadata(ctx context.Context, wanted kmsg.MetadataRequestTopic, mayCreate bool) (*catalog.Topic, error) {
	if wanted.Topic == nil || wanted.TopicID != [16]byte{} {
		return c.topicWithID(wanted.TopicID)
	}
	name := *wanted.Topic
	topic, err := c.topicNamed(name)
	// A group's retry or dead-letter topic may yet come, and Java gives up on a name that is invalid.
	if !errors.Is(err, kerr.UnknownTopicOrPartition) || isKafkasOwn(name) || strings.HasPrefix(name, catalog.RetryPrefix) || strings.HasPrefix(name, catalog.DeadLetterPrefix) {
		return topic, err
	} else if invalid := checkNewTopicName(name); invalid != nil {
		return nil, invalid
	} else if !mayCreate || !c.server.broker.AutoCreateTopics() {
		return nil, err
	} else if ctx.Err() != nil {
		return nil, broker.ErrUnavailable
	}
	return c.session.TopicForSend(ctx, name, c.server.options.DefaultPartitions)
}

// describer looks at each shard once, however many partitions it has.
type describer struct {
	server *Server
	nodes  nodeView
	shards map[catalog.ShardID]kmsg.MetadataResponseTopicPartition
}

func (d *describer) describe(topic *catalog.Topic) kmsg.MetadataResponseTopic {
	described := kmsg.NewMetadataResponseTopic()
	described.Topic, described.TopicID = &topic.Name, d.server.topicID(topic)
	described.IsInternal = topic.Name == broker.OffsetsTopicName
	described.Partitions = make([]kmsg.MetadataResponseTopicPartition, partitionCount(topic))
	for number := range described.Partitions {
		described.Partitions[number] = d.partition(broker.Queue{Topic: topic, Number: number})
	}
	return described
}

func (d *describer) partition(q broker.Queue) kmsg.MetadataResponseTopicPartition {
	p, known := d.shards[q.Topic.Shards[q.Number]]
	if !known {
		leadership := d.server.broker.Leadership(q)
		p.Leader, p.LeaderEpoch, p.ErrorCode = -1, int32(leadership.Term), kerr.LeaderNotAvailable.Code
		if leader, up := d.nodes.up[leadership.Leader]; up {
			p.Leader, p.ErrorCode = leader.number, 0
		}
		for _, voter := range leadership.Voters {
			number, member := d.nodes.numbers[voter]
			if _, up := d.nodes.up[voter]; up {
				p.ISR = append(p.ISR, number)
			} else if member {
				p.OfflineReplicas = append(p.OfflineReplicas, number)
			}
		}
		// Tools take the first replica for the preferred leader.
		if at := slices.Index(p.ISR, p.Leader); at > 0 {
			p.ISR[0], p.ISR[at] = p.ISR[at], p.ISR[0]
		}
		p.Replicas = slices.Concat(p.ISR, p.OfflineReplicas)
		d.shards[q.Topic.Shards[q.Number]] = p
	}
	if assigned := d.server.broker.AssignedNodes(q); assigned != nil {
		p.Replicas, p.ISR = inOrderOf(assigned, p.Replicas), inOrderOf(assigned, p.ISR)
	}
	p.Partition = int32(q.Number)
	return p
}

// inOrderOf returns a copy of brokers, with those that are not in order last.
func inOrderOf(order []uint32, brokers []int32) []int32 {
	rank := func(id int32) uint { return uint(slices.Index(order, uint32(id))) } // -1 is the largest
	return slices.SortedStableFunc(slices.Values(brokers), func(a, b int32) int { return cmp.Compare(rank(a), rank(b)) })
}
