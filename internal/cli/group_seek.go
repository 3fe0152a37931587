package cli

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
)

func (p *program) seekGroupCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "seek GROUP [TOPIC] --to first|last|TIME",
		Aliases: []string{"reset"},
		Short:   "Move a group's cursors, to read messages again or skip them",
		Long: `Move a group's cursors, to read messages again or skip them, and print the command that
undoes it. Without a topic it moves all that the group reads. A queue without a cursor counts from
its start. RocketMQ and AMQP members and ` + "`plaitmq consume`" + ` follow the move; with Kafka members it is refused.`,
		Example: "  plaitmq group seek billing orders --to 2h --preview\n  plaitmq group seek billing orders --to first --yes",
		Args:    arguments(1, 2),
	}
	var to pointFlag
	var offsets positionsFlag
	command.Flags().Var(&to, "to", "where the group reads next")
	command.Flags().Var(&offsets, "offsets", "instead of --to, move only these queues, each to its offset")
	agreed := askConsent(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		if (to.point == nil) == (offsets == nil) {
			return usagef("say where to, with one of --to first, --to last, --to TIME and --offsets")
		}
		group, topics, err := p.seekTargets(command.Context(), args)
		if err != nil {
			return err
		} else if len(topics) > 1 && offsets != nil {
			return usagef("--offsets is for one topic; name it")
		}
		for i, topic := range topics {
			if len(args) == 1 && !p.json {
				p.sentence("topic %s", topic)
			}
			err := p.seek(command.Context(), &pb.ResetOffsetsRequest{Group: group, Topic: topic, To: to.point, Positions: offsets, Preview: !agreed.given()})
			if err != nil && i > 0 && agreed.given() && exitCode(err) != exitUnknown {
				return partialError{fmt.Errorf("%s\nit was moved in %s, and not in %s", explain(err), formatCell(topics[:i]), formatCell(topics[i:]))}
			} else if err != nil {
				return err
			}
		}
		return p.conclude(agreed)
	}
	return command
}

// seekTargets takes an AMQP queue's name too. A group's retries are not among all its topics, as they would be tried again.
func (p *program) seekTargets(ctx context.Context, args []string) (group string, topics []string, _ error) {
	if len(args) == 2 {
		return args[0], args[1:], nil
	}
	found, err := p.groups.GetGroup(ctx, &pb.GetGroupRequest{Name: args[0]})
	if connect.CodeOf(err) == connect.CodeNotFound {
		if q, _ := p.amqp.GetQueue(ctx, &pb.GetQueueRequest{Name: args[0]}); q.GetGroup() != "" {
			return q.GetGroup(), []string{q.GetTopic()}, nil
		} else if q != nil {
			return "", nil, connect.NewError(connect.CodeFailedPrecondition, fmt.Errorf(
				"AMQP queue %q keeps no message once it is acknowledged, so it cannot be moved back; `plaitmq queue purge` skips what waits", args[0]))
		}
	}
	for _, q := range found.GetQueues() {
		if q.GetTopic() != "%RETRY%"+args[0] && !slices.Contains(topics, q.GetTopic()) {
			topics = append(topics, q.GetTopic())
		}
	}
	if err == nil && len(topics) == 0 {
		err = usagef("group %q reads no topic yet; name one", args[0])
	}
	return args[0], topics, err
}

func (p *program) seek(ctx context.Context, request *pb.ResetOffsetsRequest) error {
	response, err := p.groups.ResetOffsets(ctx, request)
	if err != nil {
		return err
	}
	p.show(response, func() { p.showMoves(response.GetMoves()) })
	if undo := "to undo: " + p.undoSeek([]string{request.GetGroup(), request.GetTopic()}, response.GetUndo()); response.GetApplied() && p.json {
		p.note("%s", undo)
	} else if response.GetApplied() {
		p.sentence("%s", undo)
	}
	return nil
}

func (p *program) showMoves(moves []*pb.CursorMove) {
	rows := [][]string{{"QUEUE", "FROM", "TO", "REPLAYED", "SKIPPED"}}
	var replayed, skipped int64
	for _, move := range moves {
		rows = append(rows, row(move.GetQueue(), move.From, move.GetTo(), move.GetReplayed(), move.GetSkipped()))
		replayed, skipped = replayed+move.GetReplayed(), skipped+move.GetSkipped()
	}
	p.table(append(rows, row("all", "", "", replayed, skipped)))
}

// undoSeek returns a command for a POSIX shell.
func (p *program) undoSeek(groupAndTopic []string, positions positionsFlag) string {
	names := shellWord(groupAndTopic[0]) + " " + shellWord(groupAndTopic[1])
	flags := "--offsets " + positions.String() + " --yes"
	if p.server != "" {
		flags += " --server " + shellWord(p.server)
	}
	if strings.HasPrefix(groupAndTopic[0], "-") || strings.HasPrefix(groupAndTopic[1], "-") {
		return "plaitmq group seek " + flags + " -- " + names
	}
	return "plaitmq group seek " + names + " " + flags
}

var plainWord = regexp.MustCompile(`^[\w%.:/@+-]+$`)

func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// positionsFlag is a flag that takes offsets in queues.
type positionsFlag []*pb.Position

func (*positionsFlag) Type() string { return "QUEUE=OFFSET,..." }

func (f *positionsFlag) String() string {
	pairs := make([]string, len(*f))
	for i, at := range *f {
		pairs[i] = fmt.Sprintf("%d=%d", at.GetQueue(), at.GetOffset())
	}
	return strings.Join(pairs, ",")
}

func (f *positionsFlag) Set(text string) error {
	for pair := range strings.SplitSeq(text, ",") {
		left, right, _ := strings.Cut(pair, "=")
		queue, queueErr := strconv.ParseInt(strings.TrimSpace(left), 10, 32)
		offset, offsetErr := strconv.ParseInt(strings.TrimSpace(right), 10, 64)
		if queueErr != nil || offsetErr != nil {
			return fmt.Errorf("%q is not valid; use QUEUE=OFFSET, such as 0=41,1=17", pair)
		}
		*f = append(*f, &pb.Position{Queue: int32(queue), Offset: offset})
	}
	return nil
}
