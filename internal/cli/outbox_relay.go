package cli

import (
	"context"
	"database/sql"
	"fmt"
	"net"
	"net/http"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"

	sdk "github.com/plaitmq/plaitmq/client"
	"github.com/plaitmq/plaitmq/client/outbox"
	"github.com/plaitmq/plaitmq/internal/config"
)

func (p *program) relayCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "relay", Short: "Move the outbox's rows to the broker", Args: arguments(0, 0),
		Long: `Move the outbox's rows to the broker until interrupted. It prints "ready" once it has found
the tables, and logs to standard error. From then on it outlasts any failure of the database
or the broker. Several may run: one works, and another takes over when that one stops.`,
		Example: "  plaitmq outbox relay --db postgres://app@localhost/shop --metrics 127.0.0.1:9464",
	}
	flags, settings, relay := command.Flags(), config.Default(), outbox.Relay{Poll: outbox.DefaultPoll, Stats: new(outbox.Stats)}
	flags.StringVarP(&p.server, "server", "s", "",
		fmt.Sprintf("`HOST:PORT` of a node's HTTP port, or several with commas (default $%s, or %s)", config.ServerVariable, defaultServer()))
	p.addCAFlag(flags)
	addLoginFlags(command)
	flags.Var(config.Duration(&relay.Poll, time.Millisecond), "poll", "how often to look for rows while there are none")
	metrics := flags.String("metrics", "", "serve Prometheus's /metrics at `HOST:PORT`")
	flags.Var(config.Choice(&settings.LogFormat, "text", "json"), "log-format", "the form of the log")
	return withOutbox(command, func(ctx context.Context, db *sql.DB, d outbox.Dialect, _ []string) (err error) {
		if relay.Logger, err = p.newLogger(settings); err != nil {
			return err
		}
		if relay.Client, err = p.newSDK(command, sdk.Options{Name: "outbox-relay", Logger: relay.Logger}); err != nil {
			return err
		}
		defer func() { _ = relay.Client.Close() }() // it has no sends of its own to flush
		signal.Ignore(syscall.SIGPIPE)
		if *metrics != "" {
			stop, err := p.serveRelayMetrics(*metrics, relay.Stats)
			if err != nil {
				return err
			}
			defer stop()
		}
		p.printf("ready\n")
		if err := p.stdout.Flush(); err != nil {
			return err
		}
		relay.DB, relay.Dialect = db, d
		return relay.Run(ctx)
	})
}

func (p *program) newSDK(command *cobra.Command, options sdk.Options) (*sdk.Client, error) {
	addresses, origin := p.serverAddress(command)
	if strings.Contains(addresses, "@") {
		return nil, usagef("%s: use HOST:PORT, such as %s", origin, defaultServer())
	}
	if err := p.loadCA(); err != nil {
		return nil, err
	}
	login, err := p.credentials(command)
	if err != nil {
		return nil, err
	}
	p.login = login
	options.CAFile, options.User, options.Password, options.Token = p.caFile, login.user, login.password, login.token
	for address := range strings.SplitSeq(addresses, ",") {
		base, err := p.urlOf(address)
		if err != nil {
			return nil, usagef("%s: %w", origin, err)
		}
		options.Nodes = append(options.Nodes, base.String())
	}
	return sdk.New(options)
}

func (p *program) serveRelayMetrics(address string, stats *outbox.Stats) (stop func(), _ error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("flag --metrics: %w", err)
	}
	registry, routes := prometheus.NewRegistry(), http.NewServeMux()
	registry.MustRegister(relayCollector{stats})
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	server := &http.Server{Handler: routes, ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) }) // it ends with Close
	p.printf("listening metrics %s\n", listener.Addr())
	return func() {
		_ = server.Close()
		serving.Wait()
	}, nil
}

type relayCollector struct{ *outbox.Stats }

// Describe names nothing, as a relay that stands by has fewer metrics.
func (relayCollector) Describe(chan<- *prometheus.Desc) {}

func (c relayCollector) Collect(metrics chan<- prometheus.Metric) {
	add := func(kind prometheus.ValueType, name, help string, value float64) {
		metrics <- prometheus.MustNewConstMetric(prometheus.NewDesc("plaitmq_outbox_"+name, help, nil, nil), kind, value)
	}
	active := 0.0
	if c.Active.Load() {
		active = 1
	}
	add(prometheus.GaugeValue, "active", "1 while this relay is the one at work.", active)
	add(prometheus.CounterValue, "sent_total", "Rows that this relay deleted because the broker has them.", float64(c.Sent.Load()))
	add(prometheus.CounterValue, "refused_total", "Rows that this relay marked with an error.", float64(c.Refused.Load()))
	add(prometheus.CounterValue, "errors_total", "Failures of the database or the broker, after which it tried again.", float64(c.Errors.Load()))
	if b := c.Backlog.Load(); b != nil {
		add(prometheus.GaugeValue, "pending_rows", "Rows that wait to be sent.", float64(b.Pending))
		add(prometheus.GaugeValue, "failed_rows", "Rows that have an error.", float64(b.Failed))
		add(prometheus.GaugeValue, "blocked_rows", "Rows behind a failed one with their key.", float64(b.Blocked))
		add(prometheus.GaugeValue, "oldest_pending_seconds", "The age of the oldest row that waits to be sent.", b.Oldest.Seconds())
	}
}
