// Bench measures plaitmq beside other brokers. docs/performance.md gives the method.
//
//	go run ./bench [flags]                 measure; a run by the published method also publishes its rows
//	go run ./bench report                  remake the page and the chart from bench/results.json
//	go run ./bench timers [flags]          plaitmq alone, with millions of timers pending
//	go run ./bench backlog [flags]         one node with hundreds of millions of messages stored
//	go run ./bench drain [flags]           one node with an AMQP queue of millions of messages
//	go run ./bench wide [flags]            one node with 100,000 queues, and with 10,000 connections
//	go run ./bench outbox [flags]          the relay, from PostgreSQL to one node
//	go run ./bench peer rocketmq [flags]   run a real RocketMQ until interrupted
//	go run ./bench peer kafka [flags]      run a real Kafka until interrupted
//	go run ./bench peer rabbitmq [flags]   run a real RabbitMQ until interrupted
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/plaitmq/plaitmq/bench/peers"
	"github.com/plaitmq/plaitmq/bench/process"
	"github.com/plaitmq/plaitmq/bench/report"
	"github.com/plaitmq/plaitmq/bench/suite"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:])
	if err != nil && ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	switch {
	case len(args) > 0 && args[0] == "peer":
		return servePeer(ctx, args[1:])
	case len(args) == 2 && args[0] == "ceiling": // the benchmark starts this itself
		return serveCeiling(ctx, args[1])
	}
	root, err := process.Run(exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/plaitmq/plaitmq"))
	if err != nil {
		return fmt.Errorf("run this inside the repository: %w", err)
	}
	if len(args) == 1 && args[0] == "report" {
		return report.Publish(root)
	}
	o := suite.Defaults()
	o.Root, o.Progress = root, os.Stderr
	if len(args) > 0 && commands[args[0]] != nil {
		return commands[args[0]](ctx, o, args[1:])
	}
	return measure(ctx, o, args)
}

var commands = map[string]func(context.Context, suite.Options, []string) error{
	"timers": measureTimers, "backlog": measureBacklog, "drain": measureDrain, "wide": measureWide, "outbox": measureOutbox,
}

func measure(ctx context.Context, o suite.Options, args []string) error {
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	flags.Func("rows", "comma-separated `rows` to measure, or patterns such as 'kafka-*': "+strings.Join(suite.RowIDs(), ", "), splitInto(&o.Rows))
	flags.Func("systems", "comma-separated `systems` to run: "+strings.Join(suite.SystemNames(), ", "), splitInto(&o.Systems))
	flags.IntVar(&o.Rounds, "rounds", o.Rounds, "runs of each workload on each system")
	flags.DurationVar(&o.Duration, "duration", o.Duration, "least length of a run")
	flags.DurationVar(&o.Warmup, "warmup", o.Warmup, "how long each new JVM is warmed up")
	flags.Float64Var(&o.Rate, "rate", 0, "messages a second for the end-to-end rows (default half the peer's peak)")
	flags.Func("rocketmq-setting", "a further `key=value` for RocketMQ's broker.conf; may be repeated", appendTo(&o.RocketMQSettings))
	flags.Func("kafka-setting", "a further `key=value` for Kafka's server.properties; may be repeated", appendTo(&o.KafkaSettings))
	flags.Func("rabbitmq-setting", "a further `key=value` for rabbitmq.conf; may be repeated", appendTo(&o.RabbitMQSettings))
	flags.IntVar(&o.Producers, "producers", o.Producers, "Kafka producers in the generator")
	out := flags.String("out", "", "write the rows to this `file`, and publish nothing")
	if err := parseWithCommon(flags, &o, args); err != nil {
		return err
	}
	results, err := suite.Run(ctx, o)
	if err != nil {
		return err
	}
	fmt.Print("\n", report.CostTable(results.Sides))
	if len(results.Rows) > 0 {
		fmt.Print("\n", report.RatioTable(results.Rows))
	}
	return keep(o.Root, results.Rows, *out, o.Publishable())
}

// keep saves rows to the file out if there is one, and otherwise publishes them if it may.
func keep(root string, rows []report.Row, out string, publishable bool) error {
	switch {
	case out != "":
		return report.Save(out, rows)
	case !publishable:
		fmt.Printf("\nThis run did not follow the published method, so %s is unchanged. --out saves the rows elsewhere.\n", report.ResultsPath)
		return nil
	}
	if err := report.Merge(root, rows, suite.PublishedIDs()); err != nil {
		return err
	}
	return report.Publish(root)
}

func measureBacklog(ctx context.Context, o suite.Options, args []string) error {
	b := suite.BacklogDefaults()
	flags := flag.NewFlagSet("bench backlog", flag.ExitOnError)
	flags.Int64Var(&b.Count, "count", b.Count, "messages to store")
	flags.Int64Var(&b.PeerCount, "peer-count", b.PeerCount, "messages on each side of the comparison with RocketMQ")
	flags.Int64Var(&b.Queues, "queues", b.Queues, "queues that they are spread over")
	flags.Int64Var(&b.Batch, "batch", b.Batch, "messages that go to a queue together")
	flags.StringVar(&b.Protocol, "protocol", b.Protocol, "what sends the --count: kafka or rocketmq")
	flags.Float64Var(&b.LiveRate, "live-rate", b.LiveRate, "live sends a second")
	flags.Func("steps", "comma-separated `steps` to run: "+strings.Join(suite.BacklogSteps, ", "), splitInto(&b.Steps))
	flags.IntVar(&o.Rounds, "rounds", o.Rounds, "runs of each measurement")
	flags.DurationVar(&o.Duration, "duration", 4*time.Second, "length of a run of live sends")
	flags.DurationVar(&o.Warmup, "warmup", o.Warmup, "how long RocketMQ serves pulls before it is measured")
	flags.Func("rocketmq-setting", "a further `key=value` for RocketMQ's broker.conf; may be repeated", appendTo(&o.RocketMQSettings))
	out := flags.String("out", "", "write the rows to this `file`, and publish nothing")
	if err := parseWithCommon(flags, &o, args); err != nil {
		return err
	}
	rows, err := suite.RunBacklog(ctx, o, b)
	if len(rows) == 0 {
		return err
	}
	fmt.Print(report.BacklogTables(rows))
	return errors.Join(err, keep(o.Root, rows, *out, o.Publishable() && b.Publishable()))
}

func measureDrain(ctx context.Context, o suite.Options, args []string) error {
	flags := flag.NewFlagSet("bench drain", flag.ExitOnError)
	count := flags.Int64("count", suite.DrainCount, "messages in the long queue")
	flags.IntVar(&o.Rounds, "rounds", o.Rounds, "parts in which it is drained")
	out := flags.String("out", "", "write the rows to this `file`, and publish nothing")
	if err := parseWithCommon(flags, &o, args); err != nil {
		return err
	}
	rows, err := suite.RunDrain(ctx, o, *count)
	if err != nil {
		return err
	}
	fmt.Print(report.BacklogTables(rows))
	return keep(o.Root, rows, *out, o.Publishable() && *count >= suite.DrainCount)
}

func measureWide(ctx context.Context, o suite.Options, args []string) error {
	var sizes suite.WideSizes
	flags := flag.NewFlagSet("bench wide", flag.ExitOnError)
	flags.IntVar(&sizes.Queues, "queues", 100_000, "queues, in topics of 1,000 and then in topics of 4; 0 for none")
	flags.IntVar(&sizes.Connections, "connections", 10_000, "connections, half in each protocol; 0 for none")
	if err := parseWithCommon(flags, &o, args); err != nil {
		return err
	}
	figures, err := suite.RunWide(ctx, o, sizes)
	if len(figures) > 0 {
		fmt.Print("\n", report.FigureTable(figures))
	}
	return err
}

func measureTimers(ctx context.Context, o suite.Options, args []string) error {
	var sizes suite.TimerSizes
	flags := flag.NewFlagSet("bench timers", flag.ExitOnError)
	flags.Int64Var(&sizes.Pending, "count", 10_000_000, "timers that stay pending")
	flags.Int64Var(&sizes.Burst, "burst", 200_000, "timers that fall due in one second")
	flags.DurationVar(&o.Duration, "duration", 20*time.Second, "how long lateness is measured")
	if err := parseWithCommon(flags, &o, args); err != nil {
		return err
	}
	figures, err := suite.RunTimers(ctx, o, sizes)
	if len(figures) > 0 {
		fmt.Print("\n", report.FigureTable(figures))
	}
	return err
}

func measureOutbox(ctx context.Context, o suite.Options, args []string) error {
	var sizes suite.OutboxSizes
	flags := flag.NewFlagSet("bench outbox", flag.ExitOnError)
	flags.IntVar(&sizes.Rows, "count", 200_000, "rows that the relay finds in the table")
	flags.IntVar(&sizes.Singles, "singles", 100, "rows that are then committed one at a time")
	flags.IntVar(&sizes.Blocked, "blocked", 200_000, "failed and blocked rows, beside which it is all measured again")
	flags.IntVar(&o.Rounds, "rounds", o.Rounds, "times that the table is filled and drained")
	if os.Getuid() == 0 { // PostgreSQL then has its own account, which cannot reach root's cache directory
		args = append([]string{"--data", "/var/tmp"}, args...)
	}
	if err := parseWithCommon(flags, &o, args); err != nil {
		return err
	}
	figures, err := suite.RunOutbox(ctx, o, sizes)
	if len(figures) > 0 {
		fmt.Print("\n", report.FigureTable(figures))
	}
	return err
}

// parseWithCommon adds the flags that every measurement has.
func parseWithCommon(flags *flag.FlagSet, o *suite.Options, args []string) error {
	flags.Func("plaitmq-flag", "a further `--flag=value` for plaitmq serve; may be repeated", appendTo(&o.PlaitmqFlags))
	flags.StringVar(&o.ProfileDir, "profiles", "", "`directory` for CPU profiles of plaitmq and the generator")
	flags.StringVar(&o.DataDir, "data", "", "`directory` on the disk to measure (default in the user's cache directory)")
	err := parse(flags, args)
	if err == nil && o.DataDir == "" {
		o.DataDir, err = peers.CacheDir("data")
	}
	return err
}

func appendTo(list *[]string) func(string) error {
	return func(value string) error {
		*list = append(*list, value)
		return nil
	}
}

func splitInto(list *[]string) func(string) error {
	return func(value string) error {
		*list = append(*list, strings.Split(value, ",")...)
		return nil
	}
}

func parse(flags *flag.FlagSet, args []string) error {
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q; see --help", flags.Arg(0))
	}
	return nil
}
