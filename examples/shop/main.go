// Shop takes orders, and keeps its books right whichever of its parts is killed. See README.md.
package main

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/plaitmq/plaitmq/client"
	"github.com/plaitmq/plaitmq/embedded"
)

// roles can share a process or have one each. Each runs until ctx ends or its work is done, and is started again if it fails.
var roles = map[string]func(*shop, context.Context) error{
	"customers": (*shop).placeOrders,
	"relay":     (*shop).relay,
	"payment":   (*shop).takePayments,
	"closing":   (*shop).closeUnpaid,
	"stream":    (*shop).readStream,
	"notices":   (*shop).sendNotices,
}

type settings struct {
	dir, role          string
	nodes, kafka, amqp string // addresses, with commas between
	orders             int
	pace, payWithin    time.Duration
}

type shop struct {
	settings
	db     *sql.DB
	client *client.Client
	out    io.Writer
}

func main() {
	var s settings
	flag.StringVar(&s.dir, "dir", "", "where the database and the embedded broker keep their files (default: a temporary directory)")
	flag.StringVar(&s.role, "role", "", "run only one of "+strings.Join(slices.Sorted(maps.Keys(roles)), ", ")+", or books")
	flag.StringVar(&s.nodes, "nodes", "", "native API addresses of a cluster (default: an embedded broker)")
	flag.StringVar(&s.kafka, "kafka", "127.0.0.1:9092", "with -nodes, its Kafka addresses")
	flag.StringVar(&s.amqp, "amqp", "127.0.0.1:5672", "with -nodes, its AMQP addresses")
	flag.IntVar(&s.orders, "orders", 10, "how many orders are placed")
	flag.DurationVar(&s.pace, "pace", 100*time.Millisecond, "time between orders")
	flag.DurationVar(&s.payWithin, "pay-within", time.Second, "time after which an unpaid order is closed")
	flag.Parse()

	slog.SetLogLoggerLevel(slog.LevelWarn)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, s, os.Stdout)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "shop:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, given settings, out io.Writer) (err error) {
	s := &shop{settings: given, out: out}
	switch {
	case s.role != "" && s.role != "books" && roles[s.role] == nil:
		return fmt.Errorf("no role is called %q; -help lists them", s.role)
	case s.role != "" && s.nodes == "", s.nodes != "" && s.dir == "":
		return errors.New("-role needs -nodes, and -nodes needs -dir, since a database and its topics belong together")
	case s.dir == "":
		if s.dir, err = os.MkdirTemp("", "shop"); err != nil {
			return err
		}
		defer os.RemoveAll(s.dir)
	}
	if s.db, err = openDatabase(ctx, s.dir); err != nil {
		return fmt.Errorf("open the database in %s: %w", s.dir, err)
	}
	defer s.db.Close()
	if s.nodes == "" {
		broker, err := embedded.Start(ctx, embedded.Options{Dir: filepath.Join(s.dir, "broker")})
		if err != nil {
			return err
		}
		defer broker.Close()
		s.nodes, s.kafka, s.amqp = broker.Address(), broker.KafkaAddress(), broker.AMQPAddress()
	}
	if s.client, err = client.New(client.Options{Nodes: strings.Split(s.nodes, ",")}); err != nil {
		return err
	}
	defer s.client.Close()
	return s.runRoles(ctx)
}

func (s *shop) runRoles(ctx context.Context) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	for name := range roles {
		if s.role == "" || s.role == name {
			running.Go(func() { s.keepRunning(ctx, name) })
		}
	}
	if s.role == "" || s.role == "books" {
		return s.checkBooks(ctx)
	}
	running.Wait()
	return nil
}

func (s *shop) keepRunning(ctx context.Context, role string) {
	for {
		err := roles[role](s, ctx)
		if err == nil || ctx.Err() != nil {
			return
		}
		slog.Warn("a role has failed, and starts again", "role", role, "error", err)
		sleep(ctx, 250*time.Millisecond)
	}
}

// say tells what a role has done, once that is committed.
func (s *shop) say(role string, order int, what string) {
	fmt.Fprintf(s.out, "%-9s  order %d %s\n", role, order, what)
}

// sleep reports false if ctx ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
