// Package suite says which rows there are, and runs their workloads on each system in turn.
// It may import every other package of the benchmark. A new peer adds to systems.go and rows.go.
package suite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/plaitmq/plaitmq/bench/load"
	"github.com/plaitmq/plaitmq/bench/peers"
	"github.com/plaitmq/plaitmq/bench/report"
	"github.com/plaitmq/plaitmq/bench/stock"
)

// Results holds all that was measured, and the rows that have both their sides.
type Results struct {
	Sides []report.Side
	Rows  []report.Row
}

type runner struct {
	Options
	began      time.Time
	dir        string
	baseSeed   uint64
	systems    []*system
	stock      *stock.Client           // only while its workload runs
	compressed *load.CompressedBatches // likewise
	offered    float64                 // messages a second, in a workload at a fixed rate
	turns      int
	sides      []*report.Side
}

// Run measures what the options choose. It leaves no process and no data behind.
func Run(ctx context.Context, options Options) (_ Results, err error) {
	if err := options.validate(); err != nil {
		return Results{}, err
	}
	machine, err := describeMachine()
	if err != nil {
		return Results{}, err
	}
	r := &runner{Options: options, began: time.Now(), baseSeed: rand.Uint64(), systems: newSystems(options)}
	if r.dir, err = os.MkdirTemp(options.DataDir, "run-"); err != nil {
		return Results{}, err
	}
	defer func() { err = errors.Join(err, r.stopUnneeded(nil), os.RemoveAll(r.dir)) }()
	r.logf("%s", machine)
	if err := r.install(ctx); err != nil {
		return Results{}, err
	}
	for i, w := range workloads {
		if err := r.runWorkload(ctx, w); err != nil {
			return Results{}, err
		}
		if err := r.stopUnneeded(workloads[i+1:]); err != nil {
			return Results{}, err
		}
	}
	if len(r.sides) == 0 {
		return Results{}, errors.New("nothing was measured: check that the chosen rows use the chosen systems")
	}
	return r.results(machine), nil
}

func (r *runner) usedBy(s *system, workloads []workload) bool {
	return slices.ContainsFunc(workloads, func(w workload) bool { return r.needs(s.name, w.measurements...) })
}

func (r *runner) install(ctx context.Context) (err error) {
	for _, s := range r.systems {
		if !r.usedBy(s, workloads) {
			continue
		}
		if s.description, err = s.peer.Install(ctx); err != nil {
			return fmt.Errorf("installing %s: %w", s.name, err)
		}
		r.logf("%s: %s", s.name, strings.Join(append([]string{s.description.Version}, s.description.Settings...), "; "))
	}
	if slices.ContainsFunc(r.systems, func(s *system) bool { return r.usedBy(s, kafkaWorkloads) }) {
		r.logf("Kafka generator: %d producers; %s", r.Producers, load.KafkaSettings)
	}
	return nil
}

func (r *runner) stopUnneeded(remaining []workload) (err error) {
	for _, s := range r.systems {
		if !r.usedBy(s, remaining) {
			err = errors.Join(err, s.stop())
		}
	}
	return err
}

func (r *runner) runWorkload(ctx context.Context, w workload) (err error) {
	systems := slices.DeleteFunc(slices.Clone(r.systems), func(s *system) bool { return !r.needs(s.name, w.measurements...) })
	if len(systems) == 0 {
		return nil
	}
	if !r.setOfferedRate(w.measurements[0]) {
		return nil
	}
	defer func() { r.compressed = nil; debug.FreeOSMemory() }()
	if w.stockClient != nil {
		if r.stock, err = w.stockClient.Start(ctx, r.dir); err != nil {
			return err
		}
		defer func() { r.stock.Kill(); r.stock = nil }()
	}
	if err := r.warmUp(ctx, w, systems); err != nil {
		return err
	}
	for round := 1; round <= r.Rounds; round++ {
		for _, s := range systems {
			if err := r.takeTurn(ctx, w, s, round); err != nil {
				return err
			}
		}
		// No system always follows the same one.
		slices.Reverse(systems)
	}
	return nil
}

// setOfferedRate reports false if the measurement needs a rate and there is none.
func (r *runner) setOfferedRate(measurement string) bool {
	if r.offered = r.Rate; r.Rate > 0 || peakOf[measurement] == "" {
		return true
	}
	row := comparisons[slices.IndexFunc(comparisons, func(c comparison) bool { return c.measurement == measurement })]
	for _, mode := range row.modes() {
		if peak := r.side(peakOf[measurement], mode); peak != nil {
			r.offered = max(r.offered, math.Round(peak.Median(report.Rate.Of)/2))
		}
	}
	if r.offered == 0 {
		r.logf("skipping %s: it needs the system %s, or --rate", measurement, row.theirs)
	}
	return r.offered > 0
}

// warmUp repeats the workload for the warm-up time wherever a JVM is new. A broker that is warm
// from other workloads, or that compiles its code as it loads it, runs it once.
func (r *runner) warmUp(ctx context.Context, w workload, systems []*system) error {
	for _, s := range systems {
		if r.Warmup == 0 || !s.resident && w.stockClient == nil {
			continue
		}
		var least time.Duration
		if s.resident && s.server == nil && !s.compilesOnLoad {
			if least = r.Warmup; w.replicated {
				least *= peers.Replicas // their JITs share the cores
			}
		} else if w.stockClient != nil {
			least = r.Warmup / time.Duration(len(systems))
		}
		// The first run may include starting the broker, which warms nothing.
		for began := (time.Time{}); began.IsZero() || time.Since(began) < least; {
			if err := r.takeTurn(ctx, w, s, 0); err != nil {
				return err
			}
			if began.IsZero() {
				began = time.Now().Add(-r.warmUpRun(w))
			}
		}
	}
	return nil
}

// warmUpRun is the least length of a warm-up run. Replicas take long to check, so theirs are fewer and longer.
func (r *runner) warmUpRun(w workload) time.Duration {
	if w.replicated {
		return max(r.Duration, r.Warmup*3/4)
	}
	return r.Duration
}

func (r *runner) side(measurement, system string) *report.Side {
	for _, side := range r.sides {
		if side.Measurement == measurement && side.System == system {
			return side
		}
	}
	return nil
}

func (r *runner) results(machine string) Results {
	var results Results
	for _, side := range r.sides {
		results.Sides = append(results.Sides, *side)
	}
	results.Rows = r.compare(comparisons, machine)
	return results
}

// compare makes the rows whose sides have been measured.
func (r *runner) compare(comparisons []comparison, machine string) (rows []report.Row) {
	for _, c := range comparisons {
		ours := r.side(c.measurement, c.ours)
		theirs, other := r.bestModes(c)
		if !chosen(r.Rows, c.id) || ours == nil || theirs == nil && c.theirs != "" {
			continue
		}
		row := report.Row{ID: c.id, Workload: c.title, Target: c.target, Or: c.or, Machine: machine, Ours: *ours}
		if theirs == nil {
			row.Peer = fmt.Sprintf("a limit of %g %s", c.limit, c.metric.Unit)
			if c.metric.HigherIsBetter {
				row.Peer = fmt.Sprintf("a goal of %s %s", report.Count(int64(c.limit)), c.metric.Unit)
			}
		} else {
			row.Peer = cmp.Or(c.theirTitle, r.systems[slices.IndexFunc(r.systems, func(s *system) bool { return s.name == theirs.System })].title)
			row.Theirs = *theirs
		}
		if other != nil {
			row.OtherMode = *other
		}
		row.Compare(c.metric, c.limit)
		rows = append(rows, row)
	}
	return rows
}

// bestModes returns the peer's best side in a row and its next best, or nil for what was not measured.
func (r *runner) bestModes(c comparison) (best, next *report.Side) {
	for _, mode := range c.modes() {
		switch side := r.side(cmp.Or(c.theirMeasurement, c.measurement), mode); {
		case side == nil:
		case best == nil || c.metric.Better(*side, *best):
			best, next = side, best
		case next == nil || c.metric.Better(*side, *next):
			next = side
		}
	}
	return best, next
}

func (r *runner) logf(format string, args ...any) {
	_, _ = fmt.Fprintf(r.Progress, "%4.0fs %s\n", time.Since(r.began).Seconds(), fmt.Sprintf(format, args...))
}
