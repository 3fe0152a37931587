package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/api/plaitmq/v1/plaitmqv1connect"
)

// The states that a move puts a node in.
const (
	removing = "removing"
	draining = "draining"
)

const (
	movePollInterval = 100 * time.Millisecond
	moveNoteInterval = time.Second
	// A node that is silent for this long is passed over for another.
	moveAnswerTimeout = 3 * time.Second
)

// move is what is known of a removal or a drain.
type move struct {
	state  string
	node   *pb.Node
	status *pb.GetClusterStatusResponse // the latest
	// successor is the address of the node that takes its place, if one was named.
	successor string

	// Once all is in place, goals has the entry that each group's replicas must reach.
	// Under load the groups seldom agree all at one moment, so each need do so only once.
	goals     map[string]uint64
	confirmed map[string]bool
}

func newMove(before *pb.GetClusterStatusResponse, address, state string) *move {
	m := &move{state: state, status: before, node: &pb.Node{Address: address}, goals: map[string]uint64{}, confirmed: map[string]bool{}}
	for _, node := range before.GetNodes() {
		if isAt(node, address) {
			m.node = node // the last, as the broker takes a successor at the same address
		}
	}
	return m
}

// advance takes in a status, and returns what the move still waits for.
func (m *move) advance(status *pb.GetClusterStatusResponse) (waits []string, err error) {
	m.status = status
	var state string
	for _, node := range status.GetNodes() {
		if node.GetId() == m.node.GetId() {
			state = node.GetState()
		}
	}
	if state == "active" {
		return nil, fmt.Errorf("node %s was resumed before the move ended", m.node.GetAddress())
	}
	placed := status.GetSettled() && state != removing
	for _, group := range status.GetGroups() {
		if group.GetDiverged() {
			return nil, fmt.Errorf("the replicas of %s differ; see `plaitmq cluster status`", group.GetName())
		}
		for _, replica := range group.GetReplicas() {
			if replica.GetCopying() != nil {
				waits = append(waits, fmt.Sprintf("%s to %s: %s", group.GetName(), replica.GetAddress(), replicaState(replica)))
			}
		}
		if placed && !m.confirm(group) {
			waits = append(waits, "comparing the replicas of "+group.GetName())
		}
	}
	if !placed && len(waits) == 0 {
		waits = []string{"moving replicas and leaders"}
	}
	return waits, nil
}

func (m *move) confirm(group *pb.ReplicaGroup) bool {
	name := group.GetName()
	var applied []uint64
	for _, replica := range group.GetReplicas() {
		applied = append(applied, replica.GetApplied())
	}
	if group.GetAgreed() && len(applied) > 0 {
		if _, set := m.goals[name]; !set {
			m.goals[name] = slices.Max(applied)
		}
		m.confirmed[name] = m.confirmed[name] || slices.Min(applied) >= m.goals[name]
	}
	return m.confirmed[name]
}

// blocked reports whether nothing is being copied while something that the move needs is away.
func (m *move) blocked() bool {
	blocked := m.status.GetTolerates() < 0
	for _, node := range m.status.GetNodes() {
		blocked = blocked || !node.GetUp() && (node.GetId() != m.node.GetId() || m.state == draining)
	}
	return blocked && !slices.ContainsFunc(m.status.GetGroups(), func(group *pb.ReplicaGroup) bool {
		return slices.ContainsFunc(group.GetReplicas(), func(replica *pb.Replica) bool { return replica.GetCopying() != nil })
	})
}

// followMove reports progress until the replicas agree. It gives up when, for as
// long as --timeout, no node answers or the move is blocked.
func (p *program) followMove(ctx context.Context, m *move) error {
	var noted string
	var notedAt time.Time
	for hopefulAt := time.Now(); ; time.Sleep(movePollInterval) {
		status, trouble := p.askAnyNode(ctx, m.status)
		if trouble == nil {
			waits, err := m.advance(status)
			if err != nil {
				return err
			} else if len(waits) == 0 {
				p.showMoved(m)
				return nil
			}
			progress := fmt.Sprintf("%s (can take: %s)", strings.Join(waits, "; "), failures(status.GetTolerates()))
			if progress != noted && time.Since(notedAt) >= moveNoteInterval {
				noted, notedAt = progress, time.Now()
				p.note("%s", progress)
			}
			if m.blocked() {
				trouble = errors.New(strings.Join(status.GetProblems(), "\n"))
			}
		}
		if trouble == nil {
			hopefulAt = time.Now()
		} else if time.Since(hopefulAt) > p.timeout {
			return unhealthyError{fmt.Errorf("%s\nthe change is stored, but its end cannot be confirmed; see `plaitmq cluster status`", explain(trouble))}
		}
	}
}

func (p *program) showMoved(m *move) {
	p.show(m.status, func() {
		done := map[string]string{removing: "removed", draining: "drained"}[m.state] + " " + m.node.GetAddress()
		if m.successor != "" {
			done = "replaced " + m.node.GetAddress() + " with " + m.successor
		}
		p.sentence("%s; the replicas agree, and the cluster can take %s", done, failures(m.status.GetTolerates()))
	})
}

// askAnyNode turns to the other nodes of the cluster when the one in use falls
// silent, and stays with the first that answers.
func (p *program) askAnyNode(ctx context.Context, last *pb.GetClusterStatusResponse) (*pb.GetClusterStatusResponse, error) {
	candidates := []plaitmqv1connect.ClusterServiceClient{p.cluster}
	for _, node := range last.GetNodes() {
		if base, err := p.urlOf(httpAddress(node)); err == nil && !node.GetSelf() {
			candidates = append(candidates, p.newClient(base).cluster)
		}
	}
	for _, candidate := range candidates {
		ctx, cancel := context.WithTimeout(ctx, moveAnswerTimeout)
		status, err := candidate.GetClusterStatus(ctx, &pb.GetClusterStatusRequest{})
		cancel()
		if err == nil && status.GetClusterId() == last.GetClusterId() {
			p.cluster = candidate
			return status, nil
		}
	}
	return nil, errors.New("no node of the cluster answers")
}

// httpAddress takes the host from the node's address, since it may listen on a wildcard.
func httpAddress(node *pb.Node) string {
	host, _, _ := net.SplitHostPort(node.GetAddress())
	_, port, err := net.SplitHostPort(node.GetEndpoints()["http"])
	if err != nil {
		return ""
	}
	return net.JoinHostPort(host, port)
}
