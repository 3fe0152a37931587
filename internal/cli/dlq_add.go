package cli

import (
	"github.com/spf13/cobra"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
)

func (p *program) addDeadLetterCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "add NAME --offset N", Short: "Make a dead letter of the message that a reader is stuck on", Args: arguments(1, 1),
		Long: `Make a dead letter of the first message that a reader has not finished in a queue, so that it can go
on. ` + "`plaitmq why`" + ` prints this command with its flags. If the reader has moved since, it is refused.

` + readerNames,
		Example: "  plaitmq dlq add billing --topic orders --queue 2 --offset 41 --yes",
	}
	request, flags := &pb.AddDeadLetterRequest{}, command.Flags()
	flags.StringVar(&request.Topic, "topic", "", "the `TOPIC` that it is in, unless it is in an AMQP queue's own")
	flags.Int32Var(&request.Queue, "queue", 0, "the `NUMBER` of its queue")
	flags.Int64Var(&request.Offset, "offset", 0, "its offset, `N`")
	vhost, agreed := vhostFlag(command), askConsent(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		if !flags.Changed("offset") {
			return usagef("say which message, with --offset; `plaitmq why` names it")
		} else if err := noEmptyFlags(command, "vhost"); err != nil {
			return err
		}
		request.Name, request.Vhost, request.Preview = args[0], *vhost, !agreed.given()
		response, err := p.deadLetters.AddDeadLetter(command.Context(), request)
		if err != nil {
			return err
		}
		p.show(response, func() {
			p.sentence("this message %s a dead letter of %q", agreed.verb("would be", "is now"), args[0])
			p.details(response.GetMessage())
		})
		return p.conclude(agreed)
	}
	return command
}
