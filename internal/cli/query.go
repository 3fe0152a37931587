package cli

import (
	"errors"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
)

func (p *program) queryCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "query [TOPIC]",
		Short: "Find messages by key, id, offset or time",
		Long: `Find messages without moving any cursor. A key, an id or --newest lists the newest
first; with only --since and --until, or nothing, the oldest come first. Only
--offset-id needs no topic.`,
		Example: "  plaitmq query orders --key 17\n  plaitmq query orders --queue 0 --offset 41 --raw > body\n  plaitmq query orders --since 2h --until 1h",
		Args:    arguments(0, 1),
	}
	printer := p.newMessagePrinter(command)
	printer.asTable = true
	var since, until timeFlag
	flags := command.Flags()
	key := flags.StringP("key", "k", "", "messages with this `KEY`")
	id := flags.String("id", "", "messages with this producer's `ID`, RocketMQ's msgId")
	offsetID := flags.String("offset-id", "", "the message with this `ID`, RocketMQ's offsetMsgId")
	queue := flags.Int32("queue", 0, "with --offset, the message in queue `N`")
	offset := flags.Int64("offset", 0, "with --queue, the message at offset `N`")
	newest := flags.Bool("newest", false, "the newest messages, newest first")
	flags.Var(&since, "since", "only messages stored at or after this time")
	flags.Var(&until, "until", "only messages stored at or before this time")
	limit := flags.Int32P("count", "n", 100, "at most `N` messages, up to 1000")

	command.RunE = func(command *cobra.Command, args []string) error {
		if err := errors.Join(printer.checkFlags(command), exclusive(command, "key", "id", "offset-id", "offset", "newest")); err != nil {
			return err
		}
		request := &pb.QueryRequest{Since: since.time, Until: until.time, MaxMessages: *limit}
		if len(args) > 0 {
			request.Topic = args[0]
		}
		switch {
		case *limit < 1:
			return usagef("flag --count: give 1 or more, not %d", *limit)
		case flags.Changed("queue") != flags.Changed("offset"):
			return usagef("--queue and --offset go together")
		case flags.Changed("key"):
			request.By = &pb.QueryRequest_Key{Key: *key}
		case flags.Changed("id"):
			request.By = &pb.QueryRequest_Id{Id: *id}
		case flags.Changed("offset-id"):
			request.By = &pb.QueryRequest_OffsetMessageId{OffsetMessageId: *offsetID}
		case flags.Changed("offset"):
			request.By = &pb.QueryRequest_Position{Position: &pb.Position{Queue: *queue, Offset: *offset}}
		case *newest:
			request.By = &pb.QueryRequest_Newest{Newest: &pb.Newest{}}
		}
		response, err := p.messages.Query(command.Context(), request)
		if err != nil {
			return err
		}
		if err := printer.print(response.GetMessages()); err != nil {
			return err
		}
		if response.GetTruncated() {
			p.note("more messages may match; raise --count, or narrow --since and --until")
		}
		if len(response.GetMessages()) == 0 {
			return connect.NewError(connect.CodeNotFound, errors.New("no message matches"))
		}
		return nil
	}
	return command
}
