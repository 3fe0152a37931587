package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/config"
)

const (
	batchBytes    = 1 << 20
	batchMessages = 8192
)

var errTooLarge = connect.NewError(connect.CodeResourceExhausted,
	fmt.Errorf("larger than %d MiB, which no broker accepts", config.LargestMessageBytes>>20))

func (p *program) sendCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "send TOPIC [BODY...]",
		Short: "Send arguments, a file, or each line of standard input",
		Long: `Send each BODY as a message, or a whole file as one. With neither, send each
line of standard input that is not empty, without its LF or CRLF.

The messages of one run go to one queue, and so keep their order. With --at or --delay,
up to 366 days ahead, each gets a timer's id, and an offset only when it is due.`,
		Example: "  plaitmq send orders 'order 17 paid' --tag paid --key 17\n  plaitmq send images --file logo.png\n  plaitmq send events < events.jsonl\n" +
			"  plaitmq send timeouts 'order 17 unpaid' --key order-17 --delay 30m",
		Args: arguments(1, math.MaxInt),
	}
	template := &pb.NewMessage{}
	flags := command.Flags()
	flags.StringVarP(&template.Tag, "tag", "t", "", "`TAG` that consumers can filter by")
	flags.StringArrayVarP(&template.Keys, "key", "k", nil, "`KEY` that query finds the messages by; may be repeated")
	headers := flags.StringArrayP("header", "H", nil, "attach `NAME=VALUE`; may be repeated")
	queue := flags.Int32("queue", 0, "send to queue `N`")
	orderKey := flags.String("order-key", "", "send to the queue that this `KEY` always picks")
	file := flags.StringP("file", "f", "", "send `FILE` as one message, byte for byte; - is standard input")
	flags.StringVar(&template.Id, "id", "", "the `ID` of a single message, which a topic with a dedup window stores once")
	flags.BoolVar(&template.NullBody, "tombstone", false, "send one message with a null body, which deletes its --key from a compacted topic")
	when := scheduleFlags(command)

	command.RunE = func(command *cobra.Command, args []string) (err error) {
		if err := errors.Join(exclusive(command, "queue", "order-key"), exclusive(command, "at", "delay"), noEmptyFlags(command, "id")); err != nil {
			return err
		} else if template.Id != "" && len(args) != 2 && !flags.Changed("file") && !template.NullBody {
			return usagef("--id is for one message: give one body, or --file")
		}
		if when.at.time != nil {
			template.Schedule = &pb.NewMessage_DeliverAt{DeliverAt: when.at.time}
		} else if when.delay.duration != nil {
			template.Schedule = &pb.NewMessage_Delay{Delay: when.delay.duration}
		}
		if template.Headers, err = parsePairs("header", *headers); err != nil {
			return err
		}
		if flags.Changed("queue") {
			template.Queue = queue
		} else if *orderKey != "" {
			template.OrderKey = *orderKey
		}
		s := newSender(p, args[0], template)
		switch ctx, bodies := command.Context(), args[1:]; {
		case template.NullBody && (flags.Changed("file") || len(bodies) > 0 || len(template.Keys) == 0):
			return usagef("--tombstone needs a --key, and no body")
		case template.NullBody:
			err = s.sendArguments(ctx, []string{""})
		case flags.Changed("file") && len(bodies) > 0:
			return usagef("give a body or --file, not both")
		case flags.Changed("file"):
			err = s.sendFile(ctx, *file)
		case len(bodies) > 0:
			err = s.sendArguments(ctx, bodies)
		default:
			err = s.sendLines(ctx)
		}
		if err == nil && !p.json {
			s.printSummary()
		}
		return err
	}
	return command
}

func (s *sender) sendArguments(ctx context.Context, bodies []string) error {
	for _, body := range bodies {
		s.add([]byte(body))
	}
	return s.flush(ctx)
}

func (s *sender) sendFile(ctx context.Context, path string) error {
	input := s.stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		input = file
	}
	body, err := io.ReadAll(io.LimitReader(input, config.LargestMessageBytes+1))
	if err != nil {
		return err
	}
	if len(body) > config.LargestMessageBytes {
		return fmt.Errorf("file %s: %w", path, errTooLarge)
	}
	s.add(body)
	return s.flush(ctx)
}
