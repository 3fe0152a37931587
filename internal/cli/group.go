package cli

import (
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
)

func (p *program) groupCommand() *cobra.Command {
	return parent("group", "Manage consumer groups and see their lag",
		&cobra.Command{Use: "list", Short: "List the groups with their lag", Args: arguments(0, 0), RunE: p.listGroups},
		&cobra.Command{
			Use: "get GROUP", Aliases: []string{"show"}, Short: "Show a group, its lag in each queue, its members and where they disagree",
			Args: arguments(1, 1), RunE: p.getGroup,
		},
		p.createGroupCommand(), p.updateGroupCommand(), p.deleteGroupCommand(),
		p.pauseGroupCommand(), p.resumeGroupCommand(), p.seekGroupCommand(),
	)
}

func (p *program) listGroups(command *cobra.Command, _ []string) error {
	response, err := p.groups.ListGroups(command.Context(), &pb.ListGroupsRequest{})
	if err != nil {
		return err
	}
	p.show(response, func() { p.groupTable(response.GetGroups()...) })
	return nil
}

func (p *program) getGroup(command *cobra.Command, args []string) error {
	response, err := p.groups.GetGroup(command.Context(), &pb.GetGroupRequest{Name: args[0]})
	if err != nil {
		return err
	}
	p.show(response, func() {
		p.groupTable(response.GetGroup())
		if len(response.GetQueues()) > 0 {
			rows := [][]string{nil, {"TOPIC", "QUEUE", "CURSOR", "END", "LAG", "LAG AGE", "LEASED"}}
			for _, q := range response.GetQueues() {
				rows = append(rows, row(q.GetTopic(), q.GetQueue(), q.Cursor, q.GetEnd(), q.GetLag(), q.GetLagAge(), q.GetLeased()))
			}
			p.table(rows)
		}
		p.memberTables(response.GetMembers())
		for _, disagreement := range response.GetGroup().GetDisagreements() {
			p.showDisagreement(disagreement)
		}
	})
	return nil
}

func (p *program) showDisagreement(d *pb.Disagreement) {
	if len(d.GetChoices()) > 1 {
		p.printf("\n")
		p.sentence("members disagree on the filter of %s; each queue waits at the first message that only another member wants", d.GetTopic())
		rows := [][]string{{"KIND", "FILTER", "MEMBERS"}}
		for _, choice := range d.GetChoices() {
			members := formatCell(choice.GetMembers())
			if until := choice.GetCountsUntil(); until != nil {
				members += " (left, counts until " + formatCell(until) + ")"
			}
			rows = append(rows, row(choice.GetKind(), choice.GetExpression(), members))
		}
		p.table(rows)
	}
	if len(d.GetUnsubscribed()) > 0 {
		p.printf("\n")
		p.sentence("these members do not subscribe to %s, so their share of its queues is not read: %s", d.GetTopic(), formatCell(d.GetUnsubscribed()))
	}
}

// memberTables has one table for the members that share queues out among themselves,
// and one for those that a coordinator knows.
func (p *program) memberTables(members []*pb.Member) {
	connected := [][]string{nil, {"MEMBER", "ADDRESS", "PROTOCOL", "LANGUAGE", "VERSION", "BROADCAST", "STANDBY", "SUBSCRIPTIONS"}}
	coordinated := [][]string{nil, {"MEMBER", "INSTANCE", "CLIENT", "ADDRESS", "PROTOCOL", "AWAITED", "QUEUES"}}
	for _, m := range members {
		if m.GetMemberId() == "" {
			connected = append(connected, row(m.GetClientId(), m.GetAddress(), m.GetProtocol(), m.GetLanguage(), m.GetVersion(),
				m.GetBroadcast(), m.GetStandby(), m.GetSubscriptions()))
			continue
		}
		var queues []string
		for _, assignment := range m.GetAssignments() {
			queues = append(queues, fmt.Sprint(assignment.GetTopic(), assignment.GetQueues()))
		}
		coordinated = append(coordinated, row(m.GetMemberId(), m.GetInstanceId(), m.GetClientId(), m.GetAddress(), m.GetProtocol(), m.GetAwaitedFor(), queues))
	}
	for _, rows := range [][][]string{connected, coordinated} {
		if len(rows) > 2 {
			p.table(rows)
		}
	}
}

// groupTable is followed by what does not fit into it.
func (p *program) groupTable(groups ...*pb.Group) {
	rows := [][]string{{"GROUP", "MEMBERS", "LAG", "LAG AGE", "PAUSED", "STRICT LAST", "TOPICS"}}
	var remarks []string
	for _, g := range groups {
		rows = append(rows, row(g.GetName(), g.GetMemberCount(), g.GetLag(), g.GetLagAge(), g.GetPaused(), g.GetStrictLast(), g.GetTopics()))
		remark := func(present bool, text string) {
			if present {
				remarks = append(remarks, fmt.Sprintf("group %q %s", g.GetName(), text))
			}
		}
		remark(g.Pause != nil, "is "+describePause(g.GetPause()))
		remark(g.GetFifo(), "is lent the messages of each key in order")
		remark(g.GetLeased() > 0, "has "+count(g.GetLeased(), "message")+" on lease")
		remark(g.RetryMax != nil, "retries a message at most "+count(g.GetRetryMax(), "time"))
		remark(g.RetryDelays != nil, "retries after "+g.GetRetryDelays())
		for _, topic := range slices.Sorted(maps.Keys(g.GetLost())) {
			remark(true, fmt.Sprintf("has lost %s of %s, deleted before it had read them", count(g.GetLost()[topic], "message"), topic))
		}
		for _, disagreement := range g.GetDisagreements() {
			remark(true, "has members that disagree on their subscription to "+disagreement.GetTopic())
		}
	}
	if p.table(rows); len(remarks) > 0 {
		p.printf("\n")
	}
	for _, remark := range remarks {
		p.sentence("%s", remark)
	}
}

// groupFlags adds the flags of a group's settings, and returns what reads them.
func groupFlags(command *cobra.Command) func() *pb.GroupSettings {
	flags := command.Flags()
	strictLast := flags.Bool("strict-last", false, "starting from last never reads a young topic from its start; =false undoes it")
	paused := flags.Bool("paused", false, "pause the group, with no reason or end; =false resumes it")
	retryMax := flags.Int32("retry-max", 0, "retry a message `N` times before it becomes a dead letter, whatever its consumers ask for; -1 undoes it")
	retryDelays := flags.String("retry-delays", "", "wait for each of a `LIST` such as 1s,10s,5m before a retry, and then for the last; '' undoes it")
	fifo := flags.Bool("fifo", false, "lend the messages of each key in order, to RocketMQ 5, POP and Kafka share consumers; =false undoes it")
	return func() *pb.GroupSettings {
		return &pb.GroupSettings{
			StrictLast: given(command, "strict-last", *strictLast), Paused: given(command, "paused", *paused),
			RetryMax: given(command, "retry-max", *retryMax), RetryDelays: given(command, "retry-delays", *retryDelays),
			Fifo: given(command, "fifo", *fifo),
		}
	}
}

func (p *program) createGroupCommand() *cobra.Command {
	command := &cobra.Command{Use: "create GROUP", Short: "Create a group", Args: arguments(1, 1)}
	settings := groupFlags(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		response, err := p.groups.CreateGroup(command.Context(), &pb.CreateGroupRequest{Name: args[0], Settings: settings()})
		if err != nil {
			return err
		}
		p.show(response, func() { p.groupTable(response.GetGroup()) })
		return nil
	}
	return command
}

func (p *program) updateGroupCommand() *cobra.Command {
	command := &cobra.Command{Use: "update GROUP", Aliases: []string{"set"}, Short: "Change the given settings of a group", Args: arguments(1, 1)}
	settings := groupFlags(command)
	unban := command.Flags().String("unban", "", "let it read `TOPIC` again, after one of RocketMQ's tools has banned that")
	command.RunE = func(command *cobra.Command, args []string) error {
		response, err := p.groups.UpdateGroup(command.Context(), &pb.UpdateGroupRequest{Name: args[0], Settings: settings(), Unban: *unban})
		if err != nil {
			return err
		}
		p.show(response, func() { p.groupTable(response.GetGroup()) })
		return nil
	}
	return command
}

func (p *program) deleteGroupCommand() *cobra.Command {
	command := &cobra.Command{Use: "delete GROUP", Short: "Delete a group and its cursors", Args: arguments(1, 1)}
	yes := command.Flags().Bool("yes", false, "delete it; without this, only say what would be lost")
	command.RunE = func(command *cobra.Command, args []string) error {
		if !*yes {
			found, err := p.groups.GetGroup(command.Context(), &pb.GetGroupRequest{Name: args[0]})
			if err != nil {
				return err
			}
			return usagef("this would delete the cursors of group %q, which has %s and %s; add --yes to do it",
				args[0], count(found.GetGroup().GetMemberCount(), "member"), count(found.GetGroup().GetLag(), "unread message"))
		}
		response, err := p.groups.DeleteGroup(command.Context(), &pb.DeleteGroupRequest{Name: args[0]})
		if err != nil {
			return err
		}
		p.show(response, func() { p.printf("deleted group %q\n", args[0]) })
		return nil
	}
	return command
}
