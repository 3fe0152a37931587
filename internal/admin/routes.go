package admin

import (
	"context"
	"net"
	"net/netip"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/advertise"
	"github.com/plaitmq/plaitmq/internal/broker"
)

// Endpoint is the key under which a node publishes this port to the others.
const Endpoint = "http"

func (s *service) ListNodes(ctx context.Context, _ *pb.ListNodesRequest) (*pb.ListNodesResponse, error) {
	client, _ := netip.ParseAddrPort(callOf(ctx).remote) // it is TCP
	response := &pb.ListNodesResponse{Cluster: s.broker.ClusterID(), Ready: s.broker.Ready() == nil, Addresses: map[uint32]string{}}
	response.Tls = tlsOf(ctx) != nil
	for _, node := range s.broker.Nodes() {
		if node.Self {
			response.Self = node.Number
		}
		host, port, err := net.SplitHostPort(node.Endpoints[Endpoint])
		if err != nil {
			continue // it has yet to say
		}
		advertised, _ := advertise.Parse(node.Endpoints[advertise.Endpoint]) // its node has checked it
		if entry, covered := advertised.For(client.Addr()); covered {
			host = entry.Host
		} else if advertise.IsWildcard(host) {
			host, _, _ = net.SplitHostPort(node.Address)
		}
		response.Addresses[node.Number] = net.JoinHostPort(host, port)
	}
	return response, nil
}

func (s *service) Route(ctx context.Context, request *pb.RouteRequest) (*pb.RouteResponse, error) {
	session := sessionOf(ctx)
	if err := session.Sync(ctx); err != nil {
		return nil, err
	}
	topic, err := session.TopicForSend(ctx, request.GetTopic(), 0)
	if err != nil {
		return nil, err
	}
	response := &pb.RouteResponse{
		Shards: make([]uint32, topic.WriteQueues), Leaders: map[uint32]uint32{}, NeedsKey: topic.Compacts(), TopicId: topicID(topic),
		MaxMessageBytes: int64(s.broker.MaxMessageBytes()), MaxBatchBytes: int64(s.broker.MaxRecordBytes()),
	}
	if topic.MaxRecordBytes > 0 {
		response.MaxBatchBytes = min(response.MaxBatchBytes, int64(topic.MaxRecordBytes))
	}
	numbers := map[uint64]uint32{}
	for _, node := range s.broker.Nodes() {
		numbers[node.ID] = node.Number
	}
	for number := range response.Shards {
		q := broker.Queue{Topic: topic, Number: number}
		if response.Shards[number] = q.Shard(); response.Leaders[q.Shard()] == 0 {
			if leader, known := numbers[s.broker.Leadership(q).Leader]; known {
				response.Leaders[q.Shard()] = leader
			}
		}
	}
	return response, nil
}
