package kafka

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
)

// The kinds of endpoint that DescribeCluster can ask for.
const brokerEndpoints, controllerEndpoints = 1, 2

func (c *conn) describeCluster(_ context.Context, request *kmsg.DescribeClusterRequest) *kmsg.DescribeClusterResponse {
	response := kmsg.NewPtrDescribeClusterResponse()
	if request.EndpointType != brokerEndpoints {
		response.ErrorCode, response.ErrorMessage = kerr.UnsupportedEndpointType.Code, new("plaitmq has no controllers; use --bootstrap-server")
		if request.EndpointType == controllerEndpoints {
			response.ErrorCode = kerr.MismatchedEndpointType.Code
		}
		return response
	}
	_ = c.syncCatalog() // what this node knows is still of use without a quorum
	nodes := c.server.broker.Nodes()
	response.ClusterID = c.server.clusterID()
	if request.IncludeClusterAuthorizedOperations {
		response.ClusterAuthorizedOperations = c.clusterOperations()
	}
	for _, node := range nodes {
		if node.Self {
			response.ControllerID = int32(node.Number)
		}
		if at, ok := c.addressOf(node, len(nodes) == 1); ok && (node.Up || request.IncludeFencedBrokers) {
			response.Brokers = append(response.Brokers, kmsg.DescribeClusterResponseBroker{NodeID: at.number, Host: at.host, Port: at.port, IsFenced: !node.Up})
		}
	}
	return response
}

// chosenQueues are some queues of one topic.
type chosenQueues struct {
	topic   *catalog.Topic
	numbers []int32
}

// chooseQueues returns those of the named partitions that exist, each once, or all for nil.
func (c *conn) chooseQueues(named map[string][]int32) (chosen []chosenQueues) {
	for _, topic := range c.listedTopics() {
		wanted, numbers := named[topic.Name], []int32(nil)
		if named != nil && len(wanted) == 0 {
			continue
		}
		slices.Sort(wanted)
		for number := range int32(partitionCount(topic)) {
			if _, found := slices.BinarySearch(wanted, number); found || named == nil {
				numbers = append(numbers, number)
			}
		}
		chosen = append(chosen, chosenQueues{topic, numbers})
	}
	return chosen
}

// partitionsByTopic returns nil for nil, which asks for every partition.
func partitionsByTopic[T any](topics []T, parts func(T) (string, []int32)) map[string][]int32 {
	if topics == nil {
		return nil
	}
	named := map[string][]int32{}
	for _, topic := range topics {
		name, partitions := parts(topic)
		named[name] = append(named[name], partitions...)
	}
	return named
}

var logDirCodes = errorCodes{
	{broker.ErrUnavailable, kerr.RequestTimedOut},
	{context.DeadlineExceeded, kerr.RequestTimedOut},
	{broker.ErrDamaged, kerr.KafkaStorageError},
}

func (c *conn) describeLogDirs(ctx context.Context, request *kmsg.DescribeLogDirsRequest) *kmsg.DescribeLogDirsResponse {
	if err := c.mayMonitor(); err != nil {
		return &kmsg.DescribeLogDirsResponse{ErrorCode: logDirCodes.of(err)} // before version 3 it is just empty, as on Kafka
	}
	_ = c.syncCatalog() // the question is about this node alone
	volume, err := c.session.Volume()
	dir := kmsg.NewDescribeLogDirsResponseDir()
	if dir.Dir = volume.Dir; err == nil {
		dir.TotalBytes, dir.UsableBytes = volume.TotalBytes, volume.FreeBytes
		named := partitionsByTopic(request.Topics, func(t kmsg.DescribeLogDirsRequestTopic) (string, []int32) { return t.Topic, t.Partitions })
		dir.Topics, err = c.sizesOf(ctx, c.chooseQueues(named))
	}
	dir.ErrorCode = logDirCodes.of(err)
	return &kmsg.DescribeLogDirsResponse{Dirs: []kmsg.DescribeLogDirsResponseDir{dir}}
}

func (c *conn) sizesOf(ctx context.Context, chosen []chosenQueues) (topics []kmsg.DescribeLogDirsResponseDirTopic, _ error) {
	for _, some := range chosen {
		described := kmsg.DescribeLogDirsResponseDirTopic{Topic: some.topic.Name}
		for _, number := range some.numbers {
			if err := ctx.Err(); err != nil {
				return nil, err
			}
			bytes, held, err := c.session.LocalBytes(broker.Queue{Topic: some.topic, Number: int(number)})
			if err != nil {
				return nil, err
			} else if held {
				described.Partitions = append(described.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: number, Size: bytes})
			}
		}
		if len(described.Partitions) > 0 {
			topics = append(topics, described)
		}
	}
	return topics, nil
}

// listPartitionReassignments shows the partitions whose shard the cluster is moving.
func (c *conn) listPartitionReassignments(ctx context.Context, request *kmsg.ListPartitionReassignmentsRequest) *kmsg.ListPartitionReassignmentsResponse {
	response := kmsg.NewPtrListPartitionReassignmentsResponse()
	if err := cmp.Or(c.mayMonitor(), c.session.Sync(ctx)); err != nil {
		response.ErrorCode, response.ErrorMessage = topicAdminCodes.of(err), messageOf(err)
		return response
	}
	named := partitionsByTopic(request.Topics, func(t kmsg.ListPartitionReassignmentsRequestTopic) (string, []int32) { return t.Topic, t.Partitions })
	b, numbers := c.server.broker, c.viewNodes().numbers
	moves := map[catalog.ShardID]kmsg.ListPartitionReassignmentsResponseTopicPartition{}
	for _, some := range c.chooseQueues(named) {
		moving := kmsg.ListPartitionReassignmentsResponseTopic{Topic: some.topic.Name}
		for _, number := range some.numbers {
			move, known := moves[some.topic.Shards[number]]
			if q := (broker.Queue{Topic: some.topic, Number: int(number)}); !known {
				move = moveBetween(b.Leadership(q).Voters, b.PlannedVoters(q), numbers)
				moves[some.topic.Shards[number]] = move
			}
			if move.Partition = number; len(move.AddingReplicas)+len(move.RemovingReplicas) > 0 {
				moving.Partitions = append(moving.Partitions, move)
			}
		}
		if len(moving.Partitions) > 0 {
			response.Topics = append(response.Topics, moving)
		}
	}
	return response
}

func moveBetween(present, planned []uint64, numbers map[uint64]int32) (move kmsg.ListPartitionReassignmentsResponseTopicPartition) {
	for _, node := range planned {
		if move.Replicas = append(move.Replicas, numbers[node]); !slices.Contains(present, node) {
			move.AddingReplicas = append(move.AddingReplicas, numbers[node])
		}
	}
	for _, node := range present {
		if number, member := numbers[node]; member && !slices.Contains(planned, node) {
			move.Replicas, move.RemovingReplicas = append(move.Replicas, number), append(move.RemovingReplicas, number)
		}
	}
	return move
}
