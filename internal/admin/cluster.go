package admin

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
)

func (*service) GetClusterStatus(ctx context.Context, _ *pb.GetClusterStatusRequest) (*pb.GetClusterStatusResponse, error) {
	if err := mayMonitor(ctx); err != nil {
		return nil, err
	}
	status := describeCluster(sessionOf(ctx).ClusterStatus())
	status.Problems = problemsOf(status)
	status.Healthy = len(status.GetProblems()) == 0
	return status, nil
}

func (*service) RemoveNode(ctx context.Context, request *pb.RemoveNodeRequest) (*pb.RemoveNodeResponse, error) {
	if request.GetPreview() {
		return &pb.RemoveNodeResponse{}, sessionOf(ctx).CheckRemoveNode(ctx, request.GetAddress())
	}
	return &pb.RemoveNodeResponse{}, sessionOf(ctx).RemoveNode(ctx, request.GetAddress())
}

func (*service) DrainNode(ctx context.Context, request *pb.DrainNodeRequest) (*pb.DrainNodeResponse, error) {
	if request.GetPreview() {
		return &pb.DrainNodeResponse{}, sessionOf(ctx).CheckDrainNode(ctx, request.GetAddress())
	}
	return &pb.DrainNodeResponse{}, sessionOf(ctx).DrainNode(ctx, request.GetAddress())
}

func (*service) ResumeNode(ctx context.Context, request *pb.ResumeNodeRequest) (*pb.ResumeNodeResponse, error) {
	return &pb.ResumeNodeResponse{}, sessionOf(ctx).ResumeNode(ctx, request.GetAddress())
}

func (*service) AddShards(ctx context.Context, request *pb.AddShardsRequest) (*pb.AddShardsResponse, error) {
	return &pb.AddShardsResponse{}, sessionOf(ctx).AddShards(ctx, int(request.GetCount()))
}

func (*service) AcceptLoss(ctx context.Context, request *pb.AcceptLossRequest) (*pb.AcceptLossResponse, error) {
	if !request.GetLoseData() {
		return nil, invalid("this can lose acknowledged messages for good; set loseData to do it")
	}
	groups, err := sessionOf(ctx).AcceptLoss(ctx)
	return &pb.AcceptLossResponse{Groups: groups}, err
}

func hex64(n uint64) string { return fmt.Sprintf("%016x", n) }

func describeCluster(status *broker.ClusterStatus) *pb.GetClusterStatusResponse {
	described := &pb.GetClusterStatusResponse{ClusterId: hex64(status.ClusterID), Version: status.Version, Settled: status.Settled}
	for _, n := range status.Nodes {
		described.Nodes = append(described.Nodes, &pb.Node{
			Id: hex64(n.ID), Address: text(n.Address), State: n.State, Self: n.Self, Up: n.Up,
			SupportedVersion: n.SupportedVersion, ClockOffset: durationpb.New(n.ClockOffset), Endpoints: textMap(n.Endpoints),
			Replicas: int32(n.Replicas), Leads: int32(n.Leads),
		})
	}
	for i, g := range status.Groups {
		group := &pb.ReplicaGroup{
			Name: g.Name, Leader: text(g.Leader), Term: g.Term, Tolerates: int32(g.Tolerates),
			Settled: g.Settled, Agreed: g.Agreed, Diverged: g.Diverged,
		}
		for _, r := range g.Replicas {
			replica := &pb.Replica{Address: text(r.Address), Role: r.Role.String(), Up: r.Up, Doubtful: r.Doubtful}
			if r.Up {
				replica.Applied, replica.Checkpoint, replica.CheckpointHash = r.Applied, r.Checkpoint.Index, hex64(r.Checkpoint.Hash)
			}
			if r.Copying != nil {
				replica.Copying = describeCopying(r.Copying.Done, r.Copying.Total, r.Copying.Elapsed)
			}
			group.Replicas = append(group.Replicas, replica)
		}
		if i == 0 || group.GetTolerates() < described.GetTolerates() {
			described.Tolerates = group.GetTolerates()
		}
		described.Groups = append(described.Groups, group)
	}
	return described
}

func describeCopying(done, total int, elapsed time.Duration) *pb.Copying {
	copying := &pb.Copying{DoneSegments: int32(done), TotalSegments: int32(total), Elapsed: durationpb.New(elapsed)}
	if done > 0 {
		copying.TimeLeft = durationpb.New(elapsed / time.Duration(done) * time.Duration(total-done))
	}
	return copying
}
