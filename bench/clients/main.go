// Clients measures the Go SDK beside other Go clients, all against one plaitmq. docs/performance.md gives the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path"
	"slices"
	"syscall"
	"time"

	"github.com/plaitmq/plaitmq/bench/peers"
	"github.com/plaitmq/plaitmq/bench/process"
	"github.com/plaitmq/plaitmq/bench/report"
)

var (
	rounds   = flag.Int("rounds", 5, "runs of each workload with each client")
	duration = flag.Duration("duration", time.Second, "how long each run sends")
	only     = flag.String("workloads", "*", "`pattern` of the workloads to run")
	profiles = flag.String("profiles", "", "`directory` for CPU profiles of the SDK's runs")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := compare(ctx)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "clients:", err)
		os.Exit(1)
	}
}

func compare(ctx context.Context) error {
	root, err := process.Run(exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/plaitmq/plaitmq"))
	if err != nil {
		return fmt.Errorf("run this inside the repository: %w", err)
	}
	installed := &peers.Plaitmq{Root: root}
	dir, err := peers.CacheDir("data")
	if _, failure := installed.Install(ctx); err != nil || failure != nil {
		return errors.Join(err, failure)
	}
	fmt.Print("| Workload | Client | Its msg/s | SDK's msg/s | Ratio (range) |\n|---|---|---|---|---|\n")
	for _, w := range workloads {
		if wanted, _ := path.Match(*only, w.name); !wanted {
			continue
		}
		rates := make([][]float64, len(w.clients))
		for round := range *rounds {
			for turn := range w.clients {
				at := (round + turn) % len(w.clients)
				server, err := peers.Start(ctx, installed, dir)
				if err != nil {
					return err
				}
				rate, err := w.run(ctx, server, w.clients[at])
				if err = errors.Join(err, server.Stop()); err != nil {
					return fmt.Errorf("%s with %s: %w", w.name, w.clients[at].name, err)
				}
				rates[at] = append(rates[at], rate)
			}
		}
		printRows(w, rates)
	}
	return nil
}

// printRows compares the first client with each of the others, round by round.
func printRows(w workload, rates [][]float64) {
	median := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
	for at := 1; at < len(rates); at++ {
		ratios := make([]float64, len(rates[0]))
		for round := range ratios {
			ratios[round] = rates[0][round] / rates[at][round]
		}
		fmt.Printf("| %s | %s | %s | %s | %.2f (%.2f–%.2f) |\n", w.title, w.clients[at].name,
			report.Count(int64(median(rates[at]))), report.Count(int64(median(rates[0]))), median(ratios), slices.Min(ratios), slices.Max(ratios))
	}
}
