package cli

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
)

const readerNames = `NAME is a group or, if there is none of that name, an AMQP queue. With --vhost it is a queue.`

// vhostFlag is for a command whose NAME may be a group's or a queue's.
func vhostFlag(command *cobra.Command) *string {
	return command.Flags().String("vhost", "", "take the name for that of an AMQP queue in virtual host `VHOST`")
}

func patienceFlag(command *cobra.Command) *durationFlag {
	patience := &durationFlag{}
	command.Flags().Var(patience, "patience", "how long a reader may stand still before that is a stall (default 30s)")
	return patience
}

func (p *program) whyCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "why NAME", Short: "Say why a group or an AMQP queue is behind, and what would mend it", Args: arguments(1, 1),
		Long: `Say why a group or an AMQP queue is behind, which member and message are involved, how long it
needs to catch up, and what would mend it. It changes nothing. Exits with 8 if it is stalled.

` + readerNames,
		Example: "  plaitmq why billing\n  plaitmq why mail --vhost shop --json",
	}
	vhost, patience := vhostFlag(command), patienceFlag(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		if err := noEmptyFlags(command, "vhost"); err != nil {
			return err
		}
		answer, err := p.diagnosis.Why(command.Context(), &pb.WhyRequest{Name: args[0], Vhost: *vhost, Patience: patience.duration})
		if err != nil {
			return err
		}
		if p.show(answer, func() { p.showWhy(answer) }); answer.GetStalled() {
			return unhealthyError{errors.New("it is stalled")}
		}
		return nil
	}
	return command
}

func (p *program) showWhy(answer *pb.WhyResponse) {
	for i, cause := range answer.GetCauses() {
		if i > 0 {
			p.printf("\nalso: ")
		}
		p.sentence("%s", cause.GetSentence())
		rows := [][]string{row("member", involvedMember(cause.GetMember())), row("message", involvedMessage(cause.GetMessage()))}
		if i == 0 {
			rows = append(rows, paceRows(answer)...)
			p.printf("\n")
		}
		if p.details(nil, rows...); len(cause.GetRemedies()) > 0 {
			p.printf("\nREMEDIES\n")
		}
		p.showRemedies("", cause.GetRemedies())
	}
}

func paceRows(answer *pb.WhyResponse) [][]string {
	lag, drain := count(answer.GetLag(), "message"), ""
	if left := answer.GetTimeToDrain(); answer.GetLag() > 0 {
		lag += ", the oldest " + roughDuration(answer.GetLagAge().AsDuration()) + " old"
		if drain = "never, at this pace"; left != nil {
			drain = roughDuration(max(left.AsDuration(), time.Second))
		}
	}
	return [][]string{
		row("lag", lag), row("consumers", answer.GetMembers()),
		row("pace", fmt.Sprintf("%.1f finished and %.1f arriving a second", answer.GetDonePerSecond(), answer.GetArrivedPerSecond())), row("drains in", drain),
	}
}

func involvedMember(m *pb.InvolvedMember) string {
	described := strings.Trim(m.GetName()+" at "+m.GetAddress(), " ")
	if m.GetAddress() == "" {
		described = m.GetName()
	}
	if m.GetProtocol() != "" {
		described += " (" + m.GetProtocol() + ")"
	}
	return described
}

func involvedMessage(m *pb.InvolvedMessage) string {
	if m == nil {
		return ""
	}
	parts := []string{fmt.Sprintf("topic %s, queue %d, offset %d", m.GetTopic(), m.GetQueue(), m.GetOffset())}
	for _, part := range [][]string{row("key", m.GetKey()), row("id", m.GetId()), row("stored", m.GetStoredAt())} {
		if part[1] != "" {
			parts = append(parts, part[0]+" "+part[1])
		}
	}
	return strings.Join(parts, ", ")
}

// showRemedies puts what a command does beneath it.
func (p *program) showRemedies(indent string, remedies []*pb.Remedy) {
	for _, remedy := range remedies {
		if len(remedy.GetCommand()) == 0 {
			p.sentence("%s%s", indent, remedy.GetEffect())
			continue
		}
		frees := ""
		if remedy.GetFreesBytes() > 0 {
			frees = "frees " + roughSize(remedy.GetFreesBytes()) + "; "
		}
		p.sentence("%s%s", indent, p.shellCommand(remedy.GetCommand()))
		p.sentence("%s    %s%s", indent, frees, remedy.GetEffect())
	}
}
