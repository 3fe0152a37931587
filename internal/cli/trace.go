package cli

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
)

func (p *program) traceCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "trace NAME", Short: "Show what happened to the messages with a key or id", Args: arguments(1, 1),
		Long: `Show one timeline for the messages with a key or id, in every topic and AMQP queue:
when each was stored, its verdict or timer, and each group's deliveries, retries, and
ack or dead letter. Then where each stands now, and which steps were not recorded.

A NAME is a key, the producer's message id, AMQP's correlation-id, RocketMQ's
offsetMsgId or a timer's id. A time with "+" is the earliest; it may have been
that much later.`,
		Example: "  plaitmq trace order-17\n  plaitmq trace customer-4 --topic payments --since 2h --group billing",
	}
	request, flags := &pb.TraceRequest{}, command.Flags()
	var since, until timeFlag
	flags.StringVar(&request.Topic, "topic", "", "only messages of this `TOPIC` or AMQP queue")
	flags.StringVar(&request.Group, "group", "", "only the steps of `GROUP`")
	flags.Var(&since, "since", "only messages stored at or after this time")
	flags.Var(&until, "until", "only messages stored at or before this time")
	flags.Int32VarP(&request.MaxMessages, "count", "n", 20, "the newest `N` messages, up to 100")
	command.RunE = func(command *cobra.Command, args []string) error {
		if request.MaxMessages < 1 {
			return usagef("flag --count: give 1 or more, not %d", request.MaxMessages)
		} else if err := noEmptyFlags(command, "topic", "group"); err != nil {
			return err
		}
		request.Name, request.Since, request.Until = args[0], since.time, until.time
		response, err := p.traces.Trace(command.Context(), request)
		if err != nil {
			return err
		}
		if p.show(response, func() { p.printTrace(response) }); response.GetTruncated() {
			p.note("older messages may have that name; raise --count, or give --topic or --until")
		}
		if len(response.GetMessages()) == 0 {
			return connect.NewError(connect.CodeNotFound, fmt.Errorf("not found: no message has the id or key %q", args[0]))
		}
		return nil
	}
	return command
}

func (p *program) printTrace(trace *pb.TraceResponse) {
	if len(trace.GetSteps()) > 0 {
		rows := [][]string{{"TIME", "#", "STEP", "GROUP", "DETAIL"}}
		for _, step := range trace.GetSteps() {
			rows = append(rows, row(stepTime(step), step.GetMessage(), step.GetKind(), step.GetGroup(), stepDetail(step, trace.GetMessages()[step.GetMessage()-1])))
		}
		p.table(rows)
	}
	for _, m := range trace.GetMessages() {
		p.printf("\n")
		p.sentence("#%d %s", m.GetNumber(), joinGiven(", ", placeOf(m), labelled("id ", m.GetMessage().GetId()), labelled("body ", excerpt(m.GetMessage()))))
		for _, outcome := range m.GetOutcomes() {
			p.sentence("   %s", joinGiven(": ", outcome.GetGroup(), outcome.GetState()+labelled(" (", outcome.GetDetail(), ")")))
		}
		for _, note := range m.GetNotes() {
			p.sentence("   note: %s", note)
		}
	}
	for i, note := range trace.GetNotes() {
		if i == 0 && len(trace.GetMessages()) > 0 {
			p.printf("\n")
		}
		p.sentence("note: %s", note)
	}
}

func stepTime(step *pb.TraceStep) string {
	if step.GetAtLatest() == nil {
		return cmp.Or(formatCell(step.GetAt()), "not recorded")
	}
	return formatCell(step.GetAt()) + " +" + step.GetAtLatest().AsTime().Sub(step.GetAt().AsTime()).Round(time.Millisecond).String()
}

func stepDetail(step *pb.TraceStep, of *pb.TracedMessage) string {
	var where string
	if kind := step.GetKind(); strings.HasSuffix(kind, "stored") || kind == "timer set" {
		if where = "in " + step.GetTopic(); of.GetAmqpQueue() != "" {
			where = "in queue " + of.GetAmqpQueue()
		}
	} else if step.GetTopic() != of.GetTopic() && (kind == "delivered" || kind == "committed" || kind == "acked") {
		where = "in " + step.GetTopic()
	}
	who := labelled("by ", joinGiven(" at ", step.GetMember(), step.GetAddress()))
	if step.GetKind() == "delivered" {
		who = labelled("to ", strings.TrimPrefix(who, "by "))
	}
	return joinGiven(", ", who, where, step.GetDetail())
}

func placeOf(m *pb.TracedMessage) string {
	if m.GetAmqpQueue() != "" {
		return fmt.Sprintf("queue %s in vhost %s", m.GetAmqpQueue(), m.GetVirtualHost())
	}
	return joinGiven(", ", fmt.Sprintf("topic %s, queue %d", m.GetTopic(), m.GetQueue()), labelled("offset ", formatCell(m.Offset)))
}

// labelled is empty if text is.
func labelled(label, text string, after ...string) string {
	if text == "" {
		return ""
	}
	return label + text + strings.Join(after, "")
}

func joinGiven(separator string, parts ...string) (joined string) {
	for _, part := range parts {
		joined = cmp.Or(labelled("", joined, labelled(separator, part)), part)
	}
	return joined
}
