package cli

import (
	"cmp"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
)

func (p *program) pauseGroupCommand() *cobra.Command {
	return p.asPause(new(string), &cobra.Command{
		Use: "pause GROUP", Short: "Stop delivery to a group's members",
		Long: `Stop delivery to a group's members, in every protocol. They stay connected, finish what
they have already fetched, and use up no retries. It replaces an earlier pause.`,
		Example: "  plaitmq group pause billing --reason 'database maintenance' --for 2h",
	})
}

func (p *program) pauseQueueCommand() *cobra.Command {
	return p.asPause(&p.vhost, &cobra.Command{
		Use: "pause QUEUE", Short: "Stop delivery to a queue's consumers",
		Long: `Stop delivery to a queue's consumers. They stay connected, and a get finds nothing. Messages
still arrive, and still expire. It replaces an earlier pause.`,
		Example: "  plaitmq queue pause mail --reason 'the relay is down' --for 30m",
	})
}

func (p *program) asPause(vhost *string, command *cobra.Command) *cobra.Command {
	command.Args = arguments(1, 1)
	var length durationFlag
	reason := command.Flags().String("reason", "", "`TEXT` that everyone who looks at it sees")
	by := command.Flags().String("by", "", "the `NAME` that is recorded beside this machine's address (default $USER)")
	command.Flags().Var(&length, "for", "resume by itself after this long")
	agreed := askPreview(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		response, err := p.groups.PauseGroup(command.Context(), &pb.PauseGroupRequest{
			Name: args[0], Vhost: *vhost, Reason: *reason, By: cmp.Or(*by, os.Getenv("USER")), Duration: length.duration, Preview: !agreed.given(),
		})
		if err != nil {
			return err
		}
		p.show(response, func() {
			p.sentence("%s %q %s %s", response.GetKind(), args[0], tense(agreed, "is", "would be"), describePause(response.GetPause()))
			if replaced := response.GetReplaced(); replaced != nil {
				p.sentence("before this it was %s", describePause(replaced))
			}
		})
		return p.conclude(agreed)
	}
	return command
}

func (p *program) resumeGroupCommand() *cobra.Command {
	return p.asResume(new(string), &cobra.Command{Use: "resume GROUP", Short: "End a group's pause"})
}

func (p *program) resumeQueueCommand() *cobra.Command {
	return p.asResume(&p.vhost, &cobra.Command{Use: "resume QUEUE", Short: "End a queue's pause"})
}

func (p *program) asResume(vhost *string, command *cobra.Command) *cobra.Command {
	command.Args = arguments(1, 1)
	agreed := askPreview(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		response, err := p.groups.ResumeGroup(command.Context(), &pb.ResumeGroupRequest{Name: args[0], Vhost: *vhost, Preview: !agreed.given()})
		if err != nil {
			return err
		}
		p.show(response, func() {
			if ended := response.GetEnded(); ended != nil {
				p.sentence("%s %q %s resumed; it was %s", response.GetKind(), args[0], tense(agreed, "is", "would be"), describePause(ended))
			} else {
				p.sentence("%s %q is not paused", response.GetKind(), args[0])
			}
		})
		return p.conclude(agreed)
	}
	return command
}

func tense(c *consent, done, previewed string) string {
	if c.given() {
		return done
	}
	return previewed
}

func describePause(pause *pb.Pause) string {
	text := "paused"
	if pause.GetSince() != nil {
		text += fmt.Sprintf(" by %s since %s", pause.GetBy(), formatCell(pause.GetSince()))
	}
	text += ", until " + cmp.Or(formatCell(pause.GetUntil()), "it is resumed")
	if pause.GetReason() != "" {
		text += ": " + pause.GetReason()
	}
	return text
}
