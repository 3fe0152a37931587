// Package cli is the plaitmq command. `serve` starts a node, package backup works on files,
// and `outbox` runs the Go SDK. Every other command reaches a broker through package api alone, and takes from
// package config only the way that values and mistakes are spelt.
package cli

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/plaitmq/plaitmq/internal/config"
)

// program is one run of the command.
type program struct {
	stdin  io.Reader
	stdout *bufio.Writer // keeps its first error, so checking Flush checks every write
	stderr io.Writer

	server  string
	timeout time.Duration
	json    bool
	vhost   string
	login   credentials
	client
	trust
}

// Main runs the command with the arguments after its name, and returns the exit code.
func Main(args []string) int {
	p := &program{stdin: os.Stdin, stdout: bufio.NewWriterSize(os.Stdout, 64<<10), stderr: os.Stderr}
	root := p.rootCommand()
	root.SetArgs(append([]string{}, args...)) // cobra reads os.Args when given nil
	err := root.Execute()
	if flushErr := p.stdout.Flush(); err == nil {
		err = flushErr
	}
	if err == nil {
		return exitOK
	}
	for line := range strings.SplitSeq(withoutPasswords(explain(err), args), "\n") {
		p.note("plaitmq: %s", line)
	}
	return exitCode(err)
}

// note writes a line for the user that is no part of the command's output.
func (p *program) note(format string, arguments ...any) {
	_ = p.stdout.Flush() // keeps the order on a terminal; Main reports a failure
	_, _ = fmt.Fprintln(p.stderr, escape(fmt.Sprintf(format, arguments...)))
}

func (p *program) rootCommand() *cobra.Command {
	root := parent("plaitmq", "A message broker that RocketMQ, Kafka and RabbitMQ clients connect to", p.serveCommand(), p.versionCommand(), p.keyCommand())
	for _, command := range []*cobra.Command{
		p.topicCommand(), p.groupCommand(), p.sendCommand(), p.consumeCommand(), p.queryCommand(), p.statusCommand(), p.diskCommand(),
		p.traceCommand(), p.timerCommand(), p.txnCommand(), p.dlqCommand(), p.limitCommand(), p.nodeCommand(), p.clusterCommand(),
		p.vhostCommand(), p.exchangeCommand(), p.queueCommand(), p.bindingCommand(), p.importCommand(),
		p.userCommand(), p.tokenCommand(), p.whoAmICommand(), p.auditCommand(),
		p.whyCommand(), p.doctorCommand(),
	} {
		root.AddCommand(p.asClient(command))
	}
	root.AddCommand(p.asClient(p.backupCommand()), p.restoreCommand(), p.verifyCommand(), p.outboxCommand(), p.inboxCommand())
	root.AddCommand(p.completionCommand())
	p.addCompletions(root)
	root.Version = version()
	root.SetVersionTemplate("plaitmq {{.Version}}\n")
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetFlagErrorFunc(explainFlagError)
	return root
}

// asClient gives command, and those below it, the flags and connection of a client.
func (p *program) asClient(command *cobra.Command) *cobra.Command {
	p.timeout = 30 * time.Second
	flags := command.PersistentFlags()
	flags.StringVarP(&p.server, "server", "s", "",
		fmt.Sprintf("`HOST:PORT` of the broker's HTTP port (default $%s, or %s)", config.ServerVariable, defaultServer()))
	p.addCAFlag(flags)
	addLoginFlags(command)
	flags.Var(config.Duration(&p.timeout, time.Millisecond), "timeout", "how long to wait for each answer of the broker")
	flags.BoolVar(&p.json, "json", false, "print JSON, one value to a line")
	command.PersistentPreRunE = func(command *cobra.Command, _ []string) (err error) {
		if err := config.CheckEnvironment(os.Environ()); err != nil {
			return usageError{err}
		}
		if err := p.loadCA(); err != nil {
			return err
		}
		if p.login, err = p.credentials(command); err != nil {
			return err
		}
		address, origin := p.serverAddress(command)
		if p.named, err = p.urlOf(address); err != nil {
			return usagef("%s: %w", origin, err)
		}
		p.client = p.newClient(p.named)
		return nil
	}
	return command
}

func (p *program) serverAddress(command *cobra.Command) (address, origin string) {
	if command.Flags().Changed("server") {
		return p.server, "flag --server"
	}
	return cmp.Or(os.Getenv(config.ServerVariable), defaultServer()), "environment variable " + config.ServerVariable
}
