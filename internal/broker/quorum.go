package broker

import (
	"slices"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/replica"
)

// Quorum is the catalog's Raft group, as this node last heard of it.
type Quorum struct {
	Leader uint32 // a node's number; 0 if there is none
	Term   uint64
	// Committed is the last entry that any member is known to have applied.
	Committed int64
	Members   []QuorumMember
}

// QuorumMember is a node with its replica of the catalog.
type QuorumMember struct {
	Node
	Votes   bool
	Applied int64 // -1 if the node is down
}

// CatalogQuorum works without a quorum.
func (s *Session) CatalogQuorum() Quorum {
	if s.May(auth.Read, auth.Cluster) != nil {
		return Quorum{}
	}
	status, nodes := s.b.cluster.Status().Groups[0], s.b.Nodes()
	quorum := Quorum{Term: status.Term}
	for _, r := range status.Replicas {
		quorum.Committed = max(quorum.Committed, int64(r.Applied))
	}
	for _, r := range status.Replicas {
		// A node that lost its disk shares an address with its successor for a while.
		at := slices.IndexFunc(nodes, func(n Node) bool { return n.Address == r.Address && n.Up == r.Up })
		if at < 0 {
			at = slices.IndexFunc(nodes, func(n Node) bool { return n.Address == r.Address })
		}
		if at < 0 {
			continue // it has been removed
		}
		member := QuorumMember{Node: nodes[at], Votes: r.Role == replica.Voter, Applied: int64(r.Applied)}
		if !r.Up {
			member.Applied = -1
		} else if status.Tolerates >= 0 && r.Address == status.Leader {
			// The leader has all that is committed, though its last report may be older.
			quorum.Leader, member.Applied = member.Number, quorum.Committed
		}
		quorum.Members = append(quorum.Members, member)
	}
	return quorum
}
