package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
)

func (p *program) nodeCommand() *cobra.Command {
	remove := &cobra.Command{
		Use:   "remove ADDR",
		Short: "Move a node's replicas to the others, and take it out of the cluster",
		Long: `Move a node's replicas to the others, and take it out of the cluster. The node
may be dead; if it runs, it stops at the end. Start its successor first, or a
cluster of three is left with two replicas. ADDR is as in "node list"; the port
may be left out.`,
		Example: `  plaitmq serve --host 10.0.0.4 --peers 10.0.0.1   # on the successor
  plaitmq node remove 10.0.0.3`,
	}
	drain := &cobra.Command{
		Use: "drain ADDR", Short: "Move leadership off a node, and its replicas where others can take them",
	}
	return parent("node", "Manage the cluster's nodes",
		&cobra.Command{Use: "list", Short: "List the nodes", Args: arguments(0, 0), RunE: p.listNodes},
		p.asMove(remove, removing, func(ctx context.Context, address string, preview bool) (proto.Message, error) {
			return p.cluster.RemoveNode(ctx, &pb.RemoveNodeRequest{Address: address, Preview: preview})
		}),
		p.asMove(drain, draining, func(ctx context.Context, address string, preview bool) (proto.Message, error) {
			return p.cluster.DrainNode(ctx, &pb.DrainNodeRequest{Address: address, Preview: preview})
		}),
		p.replaceNodeCommand(),
		&cobra.Command{Use: "resume ADDR", Short: "Undo a drain, or a removal that has not finished", Args: arguments(1, 1), RunE: p.resumeNode},
	)
}

func (p *program) listNodes(command *cobra.Command, _ []string) error {
	status, err := p.cluster.GetClusterStatus(command.Context(), &pb.GetClusterStatusRequest{})
	if err != nil {
		return err
	}
	p.show(status, func() {
		rows := [][]string{{"NODE", "STATE", "UP", "SHARDS", "LEADS", "VERSION", "CLOCK OFFSET", "ID"}}
		for _, n := range status.GetNodes() {
			offset := ""
			if n.GetUp() && !n.GetSelf() {
				offset = n.GetClockOffset().AsDuration().Round(time.Millisecond).String()
			}
			rows = append(rows, row(n.GetAddress(), n.GetState(), n.GetUp(), n.GetReplicas(), n.GetLeads(), n.GetSupportedVersion(), offset, n.GetId()))
		}
		p.table(rows)
	})
	return nil
}

// asMove makes command begin to put a node in a state, and follow what that moves.
func (p *program) asMove(command *cobra.Command, state string, begin func(context.Context, string, bool) (proto.Message, error)) *cobra.Command {
	command.Args = arguments(1, 1)
	agreed := askPreview(command)
	noWait := command.Flags().Bool("no-wait", false, "return at once, without following the move until the replicas agree")
	command.RunE = func(command *cobra.Command, args []string) error {
		ctx := command.Context()
		// Asked first, since a node that is removed may stop before it answers again.
		before, err := p.cluster.GetClusterStatus(ctx, &pb.GetClusterStatusRequest{})
		if err != nil {
			return err
		}
		response, err := begin(ctx, args[0], !agreed.given())
		if err != nil {
			return err
		} else if !agreed.given() {
			p.previewMove(newMove(before, args[0], state))
			return p.conclude(agreed)
		}
		if *noWait {
			p.show(response, func() { p.printf("%s %s; see `plaitmq cluster status`\n", state, escape(args[0])) })
			return nil
		}
		p.note("%s %s; the move goes on if this command is interrupted", state, args[0])
		return p.followMove(ctx, newMove(before, args[0], state))
	}
	return command
}

func (p *program) resumeNode(command *cobra.Command, args []string) error {
	response, err := p.cluster.ResumeNode(command.Context(), &pb.ResumeNodeRequest{Address: args[0]})
	if err != nil {
		return err
	}
	p.show(response, func() { p.printf("resumed %s\n", escape(args[0])) })
	return nil
}
