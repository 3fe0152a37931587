package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/plaitmq/plaitmq/internal/config"
	"github.com/plaitmq/plaitmq/internal/node"
)

// Raft copies every entry, and little else lives on the heap, so the collector would
// run after every few megabytes sent. The ballast is never touched, and so takes no
// memory itself: it only lets this much more garbage gather.
const ballastBytes = 24 << 20

func (p *program) serveCommand() *cobra.Command {
	sources := config.Sources{Flags: map[string]string{}, Environment: os.Environ()}
	command := &cobra.Command{
		Use:   "serve",
		Short: "Run a broker",
		Long: `Run a broker until it is interrupted. It prints where each protocol listens,
then "ready" once it serves, and logs to standard error.

Each setting is also an environment variable (--http-port is PLAITMQ_HTTP_PORT)
and a key of the config file. A flag beats a variable, which beats the file.`,
		Args: arguments(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			settings, err := config.Load(sources)
			if err != nil {
				return usageError{err}
			}
			return p.serve(command.Context(), settings)
		},
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&sources.File, "config", "", "TOML `FILE` of settings (default $"+config.ConfigVariable+")")
	defaults := config.Default()
	for _, setting := range defaults.Table() {
		flag := flags.VarPF(settingFlag{setting, sources.Flags}, setting.Name, "", setting.Help)
		if setting.Value.Type() != "bool" {
			continue
		}
		flag.NoOptDefVal = "true"
		// Help leaves out a default that is empty.
		flag.DefValue = strings.TrimSuffix(flag.DefValue, "false")
		negation := flags.VarPF(negatedFlag{setting.Name, sources.Flags}, "no-"+setting.Name, "", "turn off --"+setting.Name)
		negation.NoOptDefVal, negation.Hidden = "true", flag.DefValue == ""
	}
	return command
}

// settingFlag only records its text; config.Load judges it with the other sources.
type settingFlag struct {
	setting config.Setting
	given   map[string]string
}

func (f settingFlag) String() string { return f.setting.Value.String() }
func (f settingFlag) Type() string   { return f.setting.Value.Type() }

func (f settingFlag) Set(text string) error {
	f.given[f.setting.Name] = text
	return nil
}

type negatedFlag struct {
	name  string
	given map[string]string
}

func (negatedFlag) String() string { return "" }
func (negatedFlag) Type() string   { return "bool" }

func (f negatedFlag) Set(text string) error {
	if text != "true" {
		return fmt.Errorf("it takes no value; use --%s=true or --%[1]s=false", f.name)
	}
	f.given[f.name] = "false"
	return nil
}

// untilInterrupted ends ctx at the first SIGINT or SIGTERM. A second one kills the process.
func untilInterrupted(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}

func (p *program) serve(ctx context.Context, settings config.Settings) error {
	logger, err := p.newLogger(settings)
	if err != nil {
		return err
	}
	ctx, stop := untilInterrupted(ctx)
	defer stop()
	// A broker outlives a reader of its output, such as `| head`.
	signal.Ignore(syscall.SIGPIPE)
	defer runtime.KeepAlive(make([]byte, ballastBytes))

	running, err := node.Start(ctx, settings, node.Options{Logger: logger, Version: version(), Listening: p.printListeners})
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return nil
	} else if err != nil {
		return err
	}
	p.printf("ready\n")
	if err := p.stdout.Flush(); err != nil {
		return errors.Join(err, running.Close())
	}
	select {
	case <-ctx.Done():
	case err = <-running.Failed():
	}
	return errors.Join(err, running.Close())
}

func (p *program) printListeners(listeners []node.Listener) {
	var rows [][]string
	for _, listener := range listeners {
		rows = append(rows, []string{"listening", listener.Protocol, listener.Address})
	}
	p.table(rows)
	_ = p.stdout.Flush() // an error stays, and the next flush reports it
}

func (p *program) newLogger(settings config.Settings) (*slog.Logger, error) {
	var level slog.Level
	if err := level.UnmarshalText([]byte(settings.LogLevel)); err != nil {
		return nil, err
	}
	options := &slog.HandlerOptions{Level: level}
	if settings.LogFormat == "json" {
		return slog.New(slog.NewJSONHandler(p.stderr, options)), nil
	}
	return slog.New(slog.NewTextHandler(p.stderr, options)), nil
}
