package broker

import (
	"context"
	"strconv"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog/catalogpb"
	"github.com/plaitmq/plaitmq/internal/cluster"
)

// What front ends see of the cluster.
type (
	// ClusterStatus describes the nodes and the Raft groups.
	ClusterStatus = cluster.Status
	// NodeStatus is one node in that.
	NodeStatus = cluster.NodeStatus
	// GroupStatus is one Raft group in that.
	GroupStatus = cluster.GroupStatus
	// Lane says which node clients should use for some of the queues.
	Lane = cluster.Lane
	// Node is a member of the cluster.
	Node = cluster.Node
	// Leadership is who leads a shard.
	Leadership = cluster.Leadership
)

// Lanes lists the lanes by number: one on a single node, and up to three on a cluster.
func (b *Broker) Lanes() []Lane { return b.cluster.Lanes() }

// LaneName is the brokerName under which RocketMQ's clients know a lane.
func LaneName(lane int) string { return "plaitmq-" + strconv.Itoa(lane) }

// Nodes lists the cluster's members by number.
func (b *Broker) Nodes() []Node { return b.cluster.Nodes() }

// ClusterID is the cluster's random id.
func (b *Broker) ClusterID() uint64 { return b.cluster.ID() }

// Leadership is who leads a queue, which must exist. It does not block.
func (b *Broker) Leadership(q Queue) Leadership { return b.shardOf(q).Leadership() }

// ClusterStatus is this node's view. It works without a quorum.
func (s *Session) ClusterStatus() *ClusterStatus {
	if s.May(auth.Read, auth.Cluster) != nil {
		return &ClusterStatus{}
	}
	return s.b.cluster.Status()
}

// RemoveNode starts moving a node's replicas away, after which it is no member.
func (s *Session) RemoveNode(ctx context.Context, address string) error {
	if err := s.mayChange("node is being removed", auth.Manage, auth.Cluster); err != nil {
		return err
	}
	return s.Audited(s.b.cluster.RemoveNode(ctx, address), "node is being removed", "node", address)
}

// DrainNode starts moving leadership off a node, and its replicas where others can take them.
func (s *Session) DrainNode(ctx context.Context, address string) error {
	if err := s.mayChange("node is being drained", auth.Manage, auth.Cluster); err != nil {
		return err
	}
	return s.Audited(s.b.cluster.DrainNode(ctx, address), "node is being drained", "node", address)
}

// CheckRemoveNode returns why RemoveNode would be refused now.
func (s *Session) CheckRemoveNode(ctx context.Context, address string) error {
	return s.checkNodeState(ctx, address, catalogpb.Node_REMOVING)
}

// CheckDrainNode returns why DrainNode would be refused now.
func (s *Session) CheckDrainNode(ctx context.Context, address string) error {
	return s.checkNodeState(ctx, address, catalogpb.Node_DRAINING)
}

func (s *Session) checkNodeState(ctx context.Context, address string, state catalogpb.Node_State) error {
	if err := s.May(auth.Manage, auth.Cluster); err != nil {
		return err
	}
	return s.b.cluster.CheckState(ctx, address, state)
}

// ResumeNode undoes a drain, or a removal that has not finished.
func (s *Session) ResumeNode(ctx context.Context, address string) error {
	if err := s.mayChange("node resumed", auth.Manage, auth.Cluster); err != nil {
		return err
	}
	return s.Audited(s.b.cluster.ResumeNode(ctx, address), "node resumed", "node", address)
}

// AddShards adds shards, which take new queues.
func (s *Session) AddShards(ctx context.Context, count int) error {
	if err := s.mayChange("shards added", auth.Manage, auth.Cluster); err != nil {
		return err
	}
	return s.Audited(s.b.cluster.AddShards(ctx, count), "shards added", "count", count)
}

// AcceptLoss lets groups that wait for a silent voter go on without what only it
// holds, and returns their names.
func (s *Session) AcceptLoss(ctx context.Context) ([]string, error) {
	if err := s.mayChange("loss accepted", auth.Manage, auth.Cluster); err != nil {
		return nil, err
	}
	groups, err := s.b.cluster.AcceptLoss(ctx)
	return groups, s.Audited(err, "loss accepted", "groups", groups)
}
