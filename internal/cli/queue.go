package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
)

func (p *program) queueCommand() *cobra.Command {
	return parent("queue", "Manage AMQP's queues", p.inVirtualHost(
		p.listQueuesCommand(),
		&cobra.Command{Use: "get QUEUE", Aliases: []string{"show"}, Short: "Show a queue, its topic and its bindings", Args: arguments(1, 1), RunE: p.getQueue},
		p.createQueueCommand(), p.purgeQueueCommand(), p.deleteQueueCommand(), p.pauseQueueCommand(), p.resumeQueueCommand(),
	)...)
}

func queueFeatures(q *pb.AmqpQueue) []string {
	return features(map[string]bool{"transient": !q.GetDurable(), "auto-delete": q.GetAutoDelete(), "exclusive": q.GetExclusive(), "paused": q.Pause != nil})
}

func (p *program) listQueuesCommand() *cobra.Command {
	command := &cobra.Command{Use: "list", Short: "List the queues, with their messages and consumers", Args: arguments(0, 0)}
	request := &pb.ListQueuesRequest{}
	command.Flags().StringVar(&request.Prefix, "prefix", "", "only those whose name begins with `TEXT`")
	command.RunE = func(command *cobra.Command, _ []string) error {
		all := &pb.ListQueuesResponse{}
		for request.Vhost = p.vhost; ; {
			page, err := p.amqp.ListQueues(command.Context(), request)
			if err != nil {
				return err
			}
			if all.Queues, request.Page = append(all.Queues, page.GetQueues()...), page.GetNextPage(); len(request.Page) == 0 {
				break
			}
		}
		p.show(all, func() {
			rows := [][]string{{"QUEUE", "TYPE", "READY", "UNACKED", "CONSUMERS", "FEATURES", "TOPIC"}}
			for _, q := range all.GetQueues() {
				rows = append(rows, row(q.GetName(), q.GetType(), q.Ready, q.Unacked, q.Consumers, queueFeatures(q), q.GetTopic()))
			}
			p.table(rows)
		})
		p.noteUncounted(all.GetQueues()...)
		return nil
	}
	return command
}

func (p *program) noteUncounted(queues ...*pb.AmqpQueue) {
	uncounted := slices.DeleteFunc(slices.Clone(queues), func(q *pb.AmqpQueue) bool { return q.GetProblem() == "" })
	if len(uncounted) > 0 {
		p.note("%s could not be counted; %q: %s", count(len(uncounted), "queue"), uncounted[0].GetName(), uncounted[0].GetProblem())
	}
}

func (p *program) getQueue(command *cobra.Command, args []string) error {
	q, err := p.amqp.GetQueue(command.Context(), &pb.GetQueueRequest{Vhost: p.vhost, Name: args[0]})
	if err != nil {
		return err
	}
	p.show(q, func() {
		p.details(nil, row("queue", q.GetName()), row("type", q.GetType()), row("features", queueFeatures(q)),
			row("ready", q.Ready), row("unacked", q.Unacked), row("dead letters waiting", q.Dying), row("consumers", q.Consumers),
			row("topic", q.GetTopic()), row("group", q.GetGroup()), row("arguments", argumentsCell(q.GetArgumentsJson())), row("created", q.GetCreatedAt()))
		if q.Pause != nil {
			p.sentence("it is %s", describePause(q.GetPause()))
		}
	})
	p.noteUncounted(q)
	return p.addBindings(command.Context(), &pb.ListBindingsRequest{Vhost: p.vhost, Queue: args[0]})
}

func (p *program) createQueueCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "create QUEUE", Aliases: []string{"declare"}, Short: "Create a queue, or check that it is as given", Args: arguments(1, 1),
		Example: "  plaitmq queue create mail --argument x-message-ttl=60000 --argument x-dead-letter-exchange=failed",
	}
	request := &pb.DeclareQueueRequest{}
	command.Flags().BoolVar(&request.Transient, "transient", false, "match clients that declare it as not durable; it is replicated even so")
	command.Flags().BoolVar(&request.AutoDelete, "auto-delete", false, "delete it when its last consumer leaves")
	readArguments := argumentsFlag(command)
	command.RunE = func(command *cobra.Command, args []string) (err error) {
		if request.ArgumentsJson, err = readArguments(); err != nil {
			return err
		}
		request.Vhost, request.Name = p.vhost, args[0]
		response, err := p.amqp.DeclareQueue(command.Context(), request)
		return p.showDeclared(response, err, fmt.Sprintf("queue %q", args[0]))
	}
	return command
}

func (p *program) purgeQueueCommand() *cobra.Command {
	command := &cobra.Command{Use: "purge QUEUE", Short: "Drop a queue's ready messages; those that consumers have stay", Args: arguments(1, 1)}
	agreed := askConsent(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		response, err := p.amqp.PurgeQueue(command.Context(), &pb.PurgeQueueRequest{Vhost: p.vhost, Name: args[0], Preview: !agreed.given()})
		if err != nil {
			return err
		}
		p.show(response, func() {
			if q, messages := response.GetQueue(), count(response.GetMessages(), "ready message"); q.GetGroup() != "" {
				p.sentence("group %q %s %s of topic %q", q.GetGroup(), agreed.verb("would skip", "skipped"), messages, q.GetTopic())
			} else {
				p.sentence("%s %s from queue %q", agreed.verb("would drop", "dropped"), messages, args[0])
			}
		})
		return p.conclude(agreed)
	}
	return command
}

func (p *program) deleteQueueCommand() *cobra.Command {
	command := &cobra.Command{Use: "delete QUEUE", Short: "Delete a queue with its messages and bindings, and cancel its consumers", Args: arguments(1, 1)}
	request := &pb.DeleteQueueRequest{}
	command.Flags().BoolVar(&request.IfUnused, "if-unused", false, "refuse if it has a consumer")
	command.Flags().BoolVar(&request.IfEmpty, "if-empty", false, "refuse if it has a ready message, or a dead letter that waits")
	agreed := askConsent(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		request.Vhost, request.Name, request.Preview = p.vhost, args[0], !agreed.given()
		response, err := p.amqp.DeleteQueue(command.Context(), request)
		if err != nil {
			return err
		}
		q, verb := response.GetQueue(), agreed.verb("would delete", "deleted")
		p.show(response, func() {
			switch {
			case q.GetGroup() != "":
				p.sentence("%s queue %q; topic %q and group %q stay", verb, args[0], q.GetTopic(), q.GetGroup())
			case q.Ready == nil:
				p.sentence("%s queue %q and all its messages", verb, args[0])
			default:
				p.sentence("%s queue %q, with %s and %s", verb, args[0], count(q.GetReady()+q.GetUnacked()+q.GetDying(), "message"), count(q.GetConsumers(), "consumer"))
			}
		})
		p.noteUncounted(q)
		return p.conclude(agreed)
	}
	return command
}
