package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/config"
)

const previewSamples = 10

type progressStream = connect.ServerStreamForClient[pb.DeadLetterProgress]

func (p *program) dlqCommand() *cobra.Command {
	return parent("dlq", "List, redrive and drop the dead letters of a group or an AMQP queue",
		p.listDeadLettersCommand(), p.redriveCommand(), p.dropCommand(), p.addDeadLetterCommand())
}

// deadLetterFlags adds the flags of a filter, and returns what reads them.
func deadLetterFlags(command *cobra.Command) func(group string) (*pb.DeadLetterFilter, error) {
	flags, filter := command.Flags(), &pb.DeadLetterFilter{}
	var since, until timeFlag
	flags.Var(&since, "since", "only those that became dead letters at or after this time")
	flags.Var(&until, "until", "only those that became dead letters at or before this time")
	flags.StringVarP(&filter.Key, "key", "k", "", "only those with this `KEY` or producer's message id")
	flags.Var(config.Choice(&filter.Reason, "retries-exhausted", "rejected", "unsubscribed", "expired", "maxlen", "delivery_limit"), "reason",
		"only those that failed every try, that a consumer rejected, or whose filter the group gave up; the last three are AMQP's")
	flags.StringVar(&filter.FromQueue, "from", "", "the `QUEUE` that holds an AMQP queue's dead letters, where its bindings lead to several")
	vhost := vhostFlag(command)
	command.Long = cmp.Or(command.Long, command.Short+".") + "\n\n" + readerNames
	flags.StringVar(&filter.Topic, "topic", "", "only those that were first sent to `TOPIC`")
	flags.StringVar(&filter.Where, "where", "", "only those whose properties meet an SQL92 `CONDITION`")
	flags.Int32Var(&filter.Limit, "limit", 0, "only the first `N` that match")
	return func(group string) (*pb.DeadLetterFilter, error) {
		if flags.Changed("limit") && filter.Limit < 1 {
			return nil, usagef("flag --limit: give 1 or more, not %d", filter.Limit)
		}
		filter.Group, filter.Vhost, filter.Since, filter.Until = group, *vhost, since.time, until.time
		return filter, noEmptyFlags(command, "key", "topic", "where", "vhost", "from")
	}
}

func (p *program) listDeadLettersCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "list NAME", Short: "Count dead letters, and show the first", Args: arguments(1, 1),
		Example: `  plaitmq dlq list billing --since 2h --where "region = 'eu'"`,
	}
	readFilter, limit := deadLetterFlags(command), countFlag(command, "samples")
	command.RunE = func(command *cobra.Command, args []string) error {
		filter, err := readFilter(args[0])
		if err == nil {
			_, err = p.listDeadLetters(command.Context(), filter, *limit)
		}
		return err
	}
	return command
}

func (p *program) listDeadLetters(ctx context.Context, filter *pb.DeadLetterFilter, samples int32) (total int64, _ error) {
	response, err := p.deadLetters.ListDeadLetters(ctx, &pb.ListDeadLettersRequest{Filter: filter, MaxSamples: samples})
	if err != nil {
		return 0, err
	}
	p.show(response, func() {
		rows := [][]string{{"QUEUE", "OFFSET", "SINCE", "TOPIC", "REASON", "TRIES", "ID", "KEYS", "BODY"}}
		for _, d := range response.GetSamples() {
			m := d.GetMessage()
			rows = append(rows, row(d.GetQueue(), d.GetOffset(), d.GetStoredAt(), d.GetTopic(), d.GetReason(), d.GetTries(), m.GetId(), m.GetKeys(), excerpt(m)))
		}
		if len(rows) > 1 {
			p.table(append(rows, nil))
		}
		p.printf("%s\n", count(response.GetTotal(), "dead letter"))
	})
	return response.GetTotal(), nil
}

func (p *program) redriveCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "redrive NAME", Short: "Give dead letters to their group or queue again", Args: arguments(1, 1),
		Long: `Give dead letters to their group or queue again, and to no other, with all their tries.
It prints an outcome for each. An interrupt stops it, and running it again sends nothing twice.`,
		Example: "  plaitmq dlq redrive billing --since 2h --preview\n  plaitmq dlq redrive billing --since 2h --rate 50 --yes",
	}
	rate := command.Flags().Float64("rate", 0, "send at most `N` messages a second")
	change := p.deadLetterChange(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		if command.Flags().Changed("rate") && (*rate <= 0 || math.IsNaN(*rate) || math.IsInf(*rate, 0)) {
			return usagef("flag --rate: give a number above 0, not %v", *rate)
		}
		return change(args[0], func(ctx context.Context, filter *pb.DeadLetterFilter) (*progressStream, error) {
			return p.deadLetters.RedriveDeadLetters(ctx, &pb.RedriveDeadLettersRequest{Filter: filter, Rate: *rate})
		})
	}
	return command
}

func (p *program) dropCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "drop NAME", Short: "Give up dead letters for good, so that retention can take them", Args: arguments(1, 1),
		Example: "  plaitmq dlq drop billing --until 30d --yes",
	}
	change := p.deadLetterChange(command)
	command.RunE = func(_ *cobra.Command, args []string) error {
		return change(args[0], func(ctx context.Context, filter *pb.DeadLetterFilter) (*progressStream, error) {
			return p.deadLetters.DropDeadLetters(ctx, &pb.DropDeadLettersRequest{Filter: filter})
		})
	}
	return command
}

// beginChange starts work on dead letters.
type beginChange func(context.Context, *pb.DeadLetterFilter) (*progressStream, error)

// deadLetterChange adds the flags that every change has, and returns what previews or makes one.
func (p *program) deadLetterChange(command *cobra.Command) func(group string, begin beginChange) error {
	readFilter, agreed := deadLetterFlags(command), askConsent(command)
	return func(group string, begin beginChange) error {
		filter, err := readFilter(group)
		if err != nil {
			return err
		} else if !agreed.given() {
			if total, err := p.listDeadLetters(command.Context(), filter, previewSamples); err != nil || total == 0 {
				return err
			}
			return p.conclude(agreed)
		}
		ctx, stop := untilInterrupted(command.Context())
		defer stop()
		var done tally
		switch err = p.followDeadLetters(ctx, filter, begin, &done); {
		case err != nil && ctx.Err() != nil:
			return partialError{fmt.Errorf("interrupted, and the last few may have been handled unreported\n%s", soFar(&done))}
		case err != nil && done.ok > 0 && exitCode(err) != exitUnknown:
			return partialError{fmt.Errorf("%s\n%s", explain(err), soFar(&done))}
		case err != nil && done.ok+done.notOK > 0:
			return fmt.Errorf("%w\n%s", err, soFar(&done))
		case err == nil && done.ok+done.notOK == 0:
			p.note("no dead letter matches")
		case err == nil && done.notOK == 0 && !p.json:
			p.printf("%s\n", &done)
		}
		return cmp.Or(err, done.failure())
	}
}

func soFar(done *tally) string {
	if done.ok+done.notOK == 0 {
		return "run the command again for the rest"
	}
	return fmt.Sprintf("so far: %s; run the command again for the rest", done)
}

// followDeadLetters prints outcomes as they come. --timeout bounds a silence, and not the whole.
func (p *program) followDeadLetters(ctx context.Context, filter *pb.DeadLetterFilter, begin beginChange, done *tally) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(p.timeout, func() { cancel(context.DeadlineExceeded) })
	defer silence.Stop()
	ctx, connected := watchConnection(ctx)
	stream, err := begin(ctx, filter)
	if err == nil {
		defer func() { _ = stream.Close() }()
		for ; stream.Receive(); silence.Reset(p.timeout) {
			silence.Stop()
			for _, o := range stream.Msg().GetOutcomes() {
				done.add(o)
				p.showDeadLetterOutcome(o)
			}
			if err := p.stdout.Flush(); err != nil {
				return err
			}
		}
		err = stream.Err()
	}
	if err != nil && errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
		err = connect.NewError(connect.CodeDeadlineExceeded, context.DeadlineExceeded)
	}
	return p.peer.explainSilence(err, filter, connected.Load())
}

func (p *program) showDeadLetterOutcome(o *pb.DeadLetterOutcome) {
	p.show(o, func() {
		d := o.GetLetter()
		line := fmt.Sprintf("%s: queue %d, offset %d, id %s", o.GetOutcome(), d.GetQueue(), d.GetOffset(), d.GetMessage().GetId())
		if keys := d.GetMessage().GetKeys(); len(keys) > 0 {
			line += ", keys " + formatCell(keys)
		}
		p.sentence("%s", line)
	})
}
