package cli

import (
	"errors"
	"fmt"
	"net"
	"slices"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
)

func isAt(node *pb.Node, address string) bool {
	host, _, _ := net.SplitHostPort(node.GetAddress())
	return address == node.GetAddress() || address == host
}

func (p *program) replaceNodeCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "replace DEAD SUCCESSOR", Short: "Move a dead node's replicas to its successor, and take it out of the cluster", Args: arguments(2, 2),
		Long: `Check that a node is dead and that its successor has joined, and then do as "node remove" does: show
the copies, their time left and how many failures the cluster can take, until the replicas agree.
The two may have one address. Clients need no new settings, unless the dead node is the only one
that they know.`,
		Example: `  plaitmq serve --host 10.0.0.4 --peers 10.0.0.1   # on the successor
  plaitmq node replace 10.0.0.3 10.0.0.4`,
	}
	agreed := askPreview(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		ctx := command.Context()
		before, err := p.cluster.GetClusterStatus(ctx, &pb.GetClusterStatusRequest{})
		if err != nil {
			return err
		}
		m, inPlace, err := planReplacement(before, args[0], args[1])
		if err == nil && !inPlace { // in place, its joining has begun the removal
			_, err = p.cluster.RemoveNode(ctx, &pb.RemoveNodeRequest{Address: m.node.GetAddress(), Preview: !agreed.given()})
		}
		if err != nil {
			return err
		} else if !agreed.given() {
			p.previewMove(m)
			return p.conclude(agreed)
		}
		p.note("replacing %s with %s; the move goes on if this command is interrupted", args[0], args[1])
		return p.followMove(ctx, m)
	}
	return command
}

func planReplacement(status *pb.GetClusterStatusResponse, dead, successor string) (m *move, inPlace bool, _ error) {
	refuse := func(format string, arguments ...any) (*move, bool, error) {
		return nil, false, connect.NewError(connect.CodeFailedPrecondition, fmt.Errorf(format, arguments...))
	}
	nodes := status.GetNodes()
	heir := slices.IndexFunc(nodes, func(n *pb.Node) bool { return isAt(n, successor) && n.GetUp() && n.GetState() == "active" })
	gone := slices.IndexFunc(nodes, func(n *pb.Node) bool { return isAt(n, dead) && !n.GetUp() })
	switch {
	case !slices.ContainsFunc(nodes, func(n *pb.Node) bool { return isAt(n, dead) }):
		return nil, false, connect.NewError(connect.CodeNotFound, errors.New("no such node: "+dead+"; see `plaitmq node list`"))
	case heir < 0:
		self := nodes[max(slices.IndexFunc(nodes, (*pb.Node).GetSelf), 0)]
		return refuse("no node at %s is up and active; start it first, with an empty data directory, the cluster's key if it has one, and --peers %s", successor, self.GetAddress())
	case gone < 0 && !isAt(nodes[heir], dead):
		return refuse("node %s is up; to take a running node out, use `plaitmq node remove`", dead)
	case slices.ContainsFunc(nodes, func(n *pb.Node) bool {
		return gone >= 0 && isAt(n, dead) && !n.GetUp() && n.GetAddress() != nodes[gone].GetAddress()
	}):
		return refuse("several nodes at %s are down; give the port too", dead)
	}
	m = newMove(status, "", removing)
	if m.node = (&pb.Node{Address: nodes[heir].GetAddress()}); gone >= 0 {
		m.node = nodes[gone]
	}
	m.successor = nodes[heir].GetAddress()
	return m, m.node.GetAddress() == m.successor, nil
}

// previewMove is for a move that the broker would accept.
func (p *program) previewMove(m *move) {
	p.show(m.status, func() {
		var held []string
		for _, group := range m.status.GetGroups() {
			if slices.ContainsFunc(group.GetReplicas(), func(r *pb.Replica) bool { return r.GetAddress() == m.node.GetAddress() }) {
				held = append(held, group.GetName())
			}
		}
		others := len(slices.DeleteFunc(slices.Clone(m.status.GetNodes()), func(n *pb.Node) bool {
			return n.GetId() == m.node.GetId() || !n.GetUp() || n.GetState() != "active"
		}))
		p.sentence("would %s %s, which has %s and leads %s", map[string]string{removing: "remove", draining: "drain"}[m.state],
			m.node.GetAddress(), count(len(held), "replica"), count(m.node.GetLeads(), "shard"))
		p.details(nil, row("replicas", held), row("other nodes that are up", others), row("can take now", failures(m.status.GetTolerates())))
		if m.state == removing && others < 3 {
			p.sentence("with %s left the cluster could take no failure; start a successor first", count(others, "node"))
		}
	})
}
