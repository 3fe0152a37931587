package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
)

func (p *program) auditCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "audit [TEXT]", Short: "Show who changed what, in any protocol", Args: arguments(0, 1),
		Long:    "Show the latest admin changes in any protocol, and the attempts that were refused. TEXT picks those that mention it.",
		Example: "  plaitmq audit orders\n  plaitmq audit --by ops --since 2h\n  plaitmq audit --outcome denied",
	}
	var since timeFlag
	flags, limit := command.Flags(), countFlag(command, "entries")
	flags.Var(&since, "since", "only from this time on")
	by := flags.String("by", "", "only what this `USER` did")
	outcome := flags.String("outcome", "", "only those with this `OUTCOME`: done, denied, failed or unknown")
	before := flags.Uint64("before", 0, "only entries below this `NUMBER`")
	command.RunE = func(command *cobra.Command, args []string) error {
		if err := noEmptyFlags(command, "by", "outcome"); err != nil {
			return err
		}
		response, err := p.users.ListAudit(command.Context(), &pb.ListAuditRequest{
			Count: *limit, Before: *before, Since: since.time, User: *by, Outcome: *outcome, Contains: strings.Join(args, ""),
		})
		if err != nil {
			return err
		}
		entries := response.GetEntries()
		p.show(response, func() { p.printAudit(entries) })
		if response.GetMore() {
			p.note("there are older ones; add --before %d", entries[len(entries)-1].GetNumber())
		}
		if response.GetStale() {
			p.note("the cluster has no quorum, so the latest may be missing")
		}
		return nil
	}
	return command
}

// printAudit ends with the newest, as a log does.
func (p *program) printAudit(entries []*pb.AuditEntry) {
	rows := [][]string{row("TIME", "USER", "FROM", "OUTCOME", "WHAT")}
	for _, e := range slices.Backward(entries) {
		what := []string{e.GetWhat()}
		for _, name := range slices.Sorted(maps.Keys(e.GetDetails())) {
			value := e.GetDetails()[name]
			if value == "" || strings.ContainsAny(value, ` "=`) {
				value = fmt.Sprintf("%#q", value)
			}
			what = append(what, name+"="+value)
		}
		if e.GetOutcome() == "failed" {
			what = append(what, "("+e.GetError()+")")
		}
		rows = append(rows, row(e.GetAt(), e.GetUser(), e.GetRemote(), e.GetOutcome(), strings.Join(what, " ")))
	}
	p.table(rows)
}
