package cli

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/config"
)

func (p *program) limitCommand() *cobra.Command {
	return parent("limit", "Limit how fast a topic, a client or a user sends and reads", p.setLimitCommand(), p.listLimitsCommand(), p.removeLimitCommand())
}

func (p *program) setLimitCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "set topic|client|user NAME", Short: "Set rates, and keep those that are not given", Args: arguments(2, 2),
		Long: `Set rates per second, for the cluster as a whole, and keep those that are not given. 0 removes one.

A client's name is its client.id in Kafka, and its producer or consumer group in RocketMQ.
The client or user '*' stands for each one that has no such rate of its own.`,
		Example: "  plaitmq limit set topic logs --send 10MiB --read 50MiB\n  plaitmq limit set client '*' --send-messages 5000",
	}
	var send, read int64
	flags := command.Flags()
	flags.Var(config.Size(&send, 0, 1<<40), "send", "bytes sent per second")
	flags.Var(config.Size(&read, 0, 1<<40), "read", "bytes read per second")
	sendMessages := flags.Int64("send-messages", 0, "messages sent per second")
	readMessages := flags.Int64("read-messages", 0, "messages read per second")
	agreed := askPreview(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		given := func(flag string, value *int64) *int64 {
			if flags.Changed(flag) {
				return value
			}
			return nil
		}
		rates := &pb.Rates{
			SendBytes: given("send", &send), SendMessages: given("send-messages", sendMessages),
			ReadBytes: given("read", &read), ReadMessages: given("read-messages", readMessages),
		}
		response, err := p.limits.SetLimit(command.Context(), &pb.SetLimitRequest{Kind: args[0], Name: args[1], Rates: rates, Preview: !agreed.given()})
		return p.showLimitChange(args, response, agreed, err)
	}
	return command
}

func (p *program) removeLimitCommand() *cobra.Command {
	command := &cobra.Command{Use: "remove topic|client|user NAME", Short: "Remove all rates of a topic, a client or a user", Args: arguments(2, 2)}
	agreed := askPreview(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		response, err := p.limits.RemoveLimit(command.Context(), &pb.RemoveLimitRequest{Kind: args[0], Name: args[1], Preview: !agreed.given()})
		return p.showLimitChange(args, response, agreed, err)
	}
	return command
}

func (p *program) showLimitChange(args []string, change *pb.ChangeLimitResponse, agreed *consent, err error) error {
	if err != nil {
		return err
	}
	p.show(change, func() {
		p.sentence("%s %q %s %s", args[0], args[1], tense(agreed, "has", "would have"), describeLimit(change.GetAfter()))
		p.sentence("before this it had %s", describeLimit(change.GetBefore()))
	})
	return p.conclude(agreed)
}

func describeLimit(rates *pb.Rates) string {
	var parts []string
	if send := formatRates(rates.GetSendBytes(), rates.GetSendMessages()); send != "" {
		parts = append(parts, "a send limit of "+send)
	}
	if read := formatRates(rates.GetReadBytes(), rates.GetReadMessages()); read != "" {
		parts = append(parts, "a read limit of "+read)
	}
	if len(parts) == 0 {
		return "no limit"
	}
	return strings.Join(parts, " and ")
}

// formatRates leaves out what is 0.
func formatRates(bytes, messages int64) string {
	var parts []string
	if bytes > 0 {
		parts = append(parts, roughSize(bytes)+"/s")
	}
	if messages > 0 {
		parts = append(parts, fmt.Sprintf("%d msg/s", messages))
	}
	return strings.Join(parts, ", ")
}

func trafficCells(traffic *pb.Traffic) []string {
	send, read := traffic.GetSend(), traffic.GetRead()
	var slowed []string
	if send.GetSlowed() {
		slowed = append(slowed, "send")
	}
	if read.GetSlowed() {
		slowed = append(slowed, "read")
	}
	return row(formatRates(send.GetBytesPerSecond(), send.GetMessagesPerSecond()), formatRates(read.GetBytesPerSecond(), read.GetMessagesPerSecond()), slowed)
}

func (p *program) listLimitsCommand() *cobra.Command {
	command := &cobra.Command{Use: "list", Short: "Show the limits, the busiest clients, and who is being slowed", Args: arguments(0, 0)}
	command.RunE = func(command *cobra.Command, _ []string) error {
		response, err := p.limits.ListLimits(command.Context(), &pb.ListLimitsRequest{})
		if err == nil {
			p.show(response, func() { p.printLimits(response) })
		}
		return err
	}
	return command
}

func (p *program) printLimits(list *pb.ListLimitsResponse) {
	const busiest = 10
	rows := [][]string{row("KIND", "NAME", "SEND LIMIT", "READ LIMIT", "SENDING", "READING", "SLOWED")}
	for _, limit := range list.GetLimits() {
		rates := limit.GetRates()
		rows = append(rows, append(row(limit.GetKind(), limit.GetName(), formatRates(rates.GetSendBytes(), rates.GetSendMessages()),
			formatRates(rates.GetReadBytes(), rates.GetReadMessages())), trafficCells(limit.GetTraffic())...))
	}
	if len(rows) == 1 {
		p.sentence("there are no limits")
	} else {
		p.table(rows)
	}
	rows = [][]string{row("CLIENT", "SENDING", "READING", "SLOWED")}
	for i, client := range list.GetClients() {
		if traffic := client.GetTraffic(); i < busiest || traffic.GetSend().GetSlowed() || traffic.GetRead().GetSlowed() {
			rows = append(rows, append(row(client.GetName()), trafficCells(traffic)...))
		}
	}
	if len(rows) > 1 {
		p.printf("\n")
		p.table(rows)
	}
}

// obeyLimits repeats a call that a rate limit refused, when the broker says to.
func obeyLimits(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
		for {
			response, err := next(ctx, request)
			failure, failed := errors.AsType[*connect.Error](err)
			if !failed || failure.Code() != connect.CodeResourceExhausted {
				return response, err
			}
			seconds, _ := strconv.Atoi(failure.Meta().Get("Retry-After")) // other refusals have none
			if seconds <= 0 {
				return response, err
			}
			select {
			case <-time.After(time.Duration(min(seconds, 60)) * time.Second):
			case <-ctx.Done():
				return response, err
			}
		}
	}
}
