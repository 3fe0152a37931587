package kafka

import (
	"context"
	"net"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/broker"
)

const (
	// quorumTopic is what Kafka calls the log that is our catalog's.
	quorumTopic    = "__cluster_metadata"
	quorumListener = "CLUSTER"
)

func (c *conn) describeQuorum(_ context.Context, request *kmsg.DescribeQuorumRequest) *kmsg.DescribeQuorumResponse {
	if err := c.mayMonitor(); err != nil {
		return &kmsg.DescribeQuorumResponse{ErrorCode: commonCodes.of(err), ErrorMessage: messageOf(err)}
	} else if asked := request.Topics; len(asked) != 1 || asked[0].Topic != quorumTopic || len(asked[0].Partitions) != 1 || asked[0].Partitions[0].Partition != 0 {
		return &kmsg.DescribeQuorumResponse{
			ErrorCode: kerr.UnknownTopicOrPartition.Code, ErrorMessage: new("ask for partition 0 of " + quorumTopic + " alone"),
		}
	}
	return quorumResponse(c.session.CatalogQuorum())
}

func quorumResponse(quorum broker.Quorum) *kmsg.DescribeQuorumResponse {
	response := kmsg.NewPtrDescribeQuorumResponse()
	p := kmsg.DescribeQuorumResponseTopicPartition{LeaderID: int32(quorum.Leader), LeaderEpoch: int32(quorum.Term), HighWatermark: quorum.Committed}
	if quorum.Leader == 0 {
		p.LeaderID, p.ErrorCode, p.ErrorMessage = -1, kerr.NotLeaderForPartition.Code, new("the catalog has no leader that this node can reach")
	}
	for _, member := range quorum.Members {
		state := kmsg.DescribeQuorumResponseTopicPartitionReplicaState{
			ReplicaID: int32(member.Number), LogEndOffset: member.Applied, LastFetchTimestamp: -1, LastCaughtUpTimestamp: -1,
		}
		if !member.Votes {
			p.Observers = append(p.Observers, state)
			continue
		}
		p.CurrentVoters = append(p.CurrentVoters, state)
		response.Nodes = append(response.Nodes, kmsg.DescribeQuorumResponseNode{NodeID: state.ReplicaID, Listeners: listenersAt(member.Address)})
	}
	response.Topics = []kmsg.DescribeQuorumResponseTopic{{Topic: quorumTopic, Partitions: []kmsg.DescribeQuorumResponseTopicPartition{p}}}
	return response
}

// listenersAt returns none for a node without a node-to-node port.
func listenersAt(address string) []kmsg.DescribeQuorumResponseNodeListener {
	host, portText, _ := net.SplitHostPort(address)
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return nil
	}
	return []kmsg.DescribeQuorumResponseNodeListener{{Name: quorumListener, Host: host, Port: uint16(port)}}
}
