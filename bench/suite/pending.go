package suite

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/plaitmq/plaitmq/bench/load"
	"github.com/plaitmq/plaitmq/bench/peers"
	"github.com/plaitmq/plaitmq/bench/process"
	"github.com/plaitmq/plaitmq/bench/report"
)

const (
	timerSenders = 512
	// The early timers go on falling due for as long as a run at this rate would take, and this much more.
	slowestSetRate, earlySpare = 10_000, 2 * time.Minute
	// So many a second: timers set first, timers set just before they are due, and plain sends during the burst.
	earlyRate, freshRate, ordinaryRate = 250, 750, 2000

	latenessLimit, burstLimit = 100 * time.Millisecond, 10 * time.Second
	memoryLimitMiB            = 512
)

var timerShape = load.Shape{Bytes: 100}

// TimerSizes are the counts of RunTimers.
type TimerSizes struct{ Pending, Burst int64 }

// pendingRun is one plaitmq that holds very many timers.
type pendingRun struct {
	*turn
	TimerSizes
	early      *stream
	earlyCount int64
	earlyFrom  time.Time
	setRate    float64
	figureList
}

// RunTimers measures lateness, a burst, memory and a restart with many timers pending. After an
// error it returns the figures so far.
func RunTimers(ctx context.Context, options Options, sizes TimerSizes) (_ []report.Figure, err error) {
	if sizes.Pending < 1 || sizes.Burst < 1 || options.Duration < time.Second {
		return nil, errors.New("--count and --burst must be above 0, and --duration at least 1s")
	}
	t, err := startAlone(ctx, options)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, t.server.Stop()) }()
	r := &pendingRun{turn: t, TimerSizes: sizes}
	if err := r.setEarly(ctx); err != nil {
		return nil, err
	}
	err = load.Follow(ctx, r.early.topic, r.early.ledger, func(ctx context.Context) error {
		for _, step := range []func(context.Context) error{r.setPending, r.measureLateness, r.measureBurst, r.noteMemory} {
			if err := step(ctx); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil {
		err = r.restart(ctx)
	}
	return r.figures, err
}

// startAlone starts one plaitmq, which the caller must stop.
func startAlone(ctx context.Context, options Options) (*turn, error) {
	machine, err := describeMachine()
	if err != nil {
		return nil, err
	}
	t := &turn{runner: &runner{Options: options, began: time.Now()}, system: newSystems(options)[0], round: 1, seed: rand.Uint64(), length: options.Duration}
	description, err := t.system.peer.Install(ctx)
	if err != nil {
		return nil, err
	}
	t.logf("%s; %s", machine, strings.Join(append([]string{description.Version}, description.Settings...), "; "))
	if t.server, err = peers.Start(ctx, t.system.peer, options.DataDir); err != nil {
		return nil, err
	}
	return t, nil
}

type figureList struct{ figures []report.Figure }

func (r *figureList) note(title string, value float64, unit string, limit float64) {
	r.figures = append(r.figures, report.Figure{Title: title, Value: value, Unit: unit, Limit: limit})
}

func (r *pendingRun) noteDelays(title string, delays []time.Duration, p99Limit time.Duration) {
	if len(delays) > 0 {
		r.note(title+": p50", millis(report.Percentile(delays, 50)), "ms", 0)
		r.note(title+": p99", millis(report.Percentile(delays, 99)), "ms", millis(p99Limit))
		r.note(title+": most", millis(slices.Max(delays)), "ms", 0)
	}
}

// setEarly sets timers that fall due all through the run, since nobody knows when the pending ones will all be set.
func (r *pendingRun) setEarly(ctx context.Context) (err error) {
	span := time.Duration(r.Pending/slowestSetRate)*time.Second + 3*r.length + earlySpare
	r.earlyCount, r.earlyFrom = int64(span.Seconds()*earlyRate), time.Now().Add(2*time.Second).Truncate(time.Millisecond)
	r.early, err = r.newStream(ctx, "early", func(number int64) time.Time { return r.earlyFrom.Add(time.Duration(number) * time.Second / earlyRate) })
	if err == nil {
		_, err = r.early.topic.Send(ctx, r.early.plan(r.earlyCount))
	}
	return err
}

// earlyDueBy counts the early timers that are due before a time.
func (r *pendingRun) earlyDueBy(when time.Time) int64 {
	return max(0, int64(math.Ceil(when.Sub(r.earlyFrom).Seconds()*earlyRate)))
}

// earlyLateness waits for the early timers that are due in a span.
func (r *pendingRun) earlyLateness(ctx context.Context, from, to time.Time) ([]time.Duration, error) {
	if r.earlyDueBy(to) > r.earlyCount {
		return nil, fmt.Errorf("the run has outlasted its early timers, which allow for setting %d a second", slowestSetRate)
	}
	return r.early.lateness(ctx, r.earlyDueBy(from), r.earlyDueBy(to))
}

func (r *pendingRun) setPending(ctx context.Context) error {
	const year = 365 * 24 * time.Hour
	far, err := r.newStream(ctx, "pending", func(int64) time.Time { return time.Now().Add(time.Hour + rand.N(year-time.Hour)) })
	if err != nil {
		return err
	}
	var sent load.Sent
	began := time.Now()
	err = r.measure(ctx, "timers-set", func() (_ report.Sample, err error) {
		sent, err = far.topic.Send(ctx, far.plan(r.Pending))
		return rateOf(sent.Count, sent.Elapsed), err
	})
	if err != nil {
		return err
	}
	r.setRate = float64(sent.Count) / sent.Elapsed.Seconds()
	r.note(fmt.Sprintf("Setting %d timers", sent.Count), r.setRate, "a second", 0)
	meanwhile, err := r.earlyLateness(ctx, began, began.Add(sent.Elapsed))
	r.noteDelays("Lateness meanwhile", meanwhile, 0)
	return err
}

func (r *pendingRun) measureLateness(ctx context.Context) error {
	syscall.Sync()
	if err := process.Evict(r.server.Dir); err != nil {
		return err
	}
	plan := load.Plan{Seed: r.seed, Shape: timerShape, Rate: freshRate, Duration: r.length}
	fresh, err := r.newStream(ctx, "fresh", func(number int64) time.Time {
		// From one to two seconds ahead, and not in the order of setting.
		return plan.Due(number).Add(time.Second + time.Duration(number*389%1000)*time.Millisecond).Truncate(time.Millisecond)
	})
	if err != nil {
		return err
	}
	plan.Start, plan.DeliverAt = time.Now().Add(consumerHeadStart), fresh.ledger.DeliverAt
	var ofFresh, ofEarly []time.Duration
	err = r.measure(ctx, "timers-steady", func() (report.Sample, error) {
		err := load.ReadBack(ctx, fresh.topic, fresh.ledger, func(ctx context.Context) (int64, error) {
			sent, err := fresh.topic.Send(ctx, plan)
			return sent.Count, err
		})
		if err == nil {
			ofFresh, err = fresh.lateness(ctx, 0, plan.Total())
		}
		if err == nil {
			ofEarly, err = r.earlyLateness(ctx, plan.Start, plan.Start.Add(plan.Duration))
		}
		return rateOf(int64(len(ofFresh)+len(ofEarly)), plan.Duration), err
	})
	r.noteDelays("Lateness, set 1 to 2 s before", ofFresh, latenessLimit)
	r.noteDelays("Lateness, set before the pending ones", ofEarly, latenessLimit)
	return err
}

func (r *pendingRun) measureBurst(ctx context.Context) error {
	var from time.Time
	burst, err := r.newStream(ctx, "burst", func(number int64) time.Time { return from.Add(time.Duration(number%1000) * time.Millisecond) })
	if err != nil {
		return err
	}
	ordinary, err := r.system.newTopic(ctx, r.server, "ordinary")
	if err != nil {
		return err
	}
	from = time.Now().Add(3*time.Second + time.Duration(3*float64(r.Burst)/r.setRate*float64(time.Second))).Truncate(time.Second)
	if _, err := setBefore(ctx, burst.topic, burst.plan(r.Burst), from); err != nil {
		return err
	}
	plan := load.Plan{Seed: r.seed, Rate: ordinaryRate, Duration: burstLimit, Start: from, TimeEach: true}
	time.Sleep(time.Until(from.Add(-consumerHeadStart)))
	r.Duration = 3 * time.Second // of the profile
	var sent load.Sent
	err = r.measure(ctx, "timers-burst", func() (report.Sample, error) {
		err := load.ReadBack(ctx, burst.topic, burst.ledger, func(ctx context.Context) (_ int64, err error) {
			sent, err = ordinary.Send(ctx, plan)
			return r.Burst, err
		})
		return rateOf(r.Burst, burst.last.Sub(from)), err
	})
	if err != nil {
		return err
	}
	took := burst.last.Sub(from)
	r.note(fmt.Sprintf("%d due in one second: from its start until all are read", r.Burst), millis(took), "ms", millis(burstLimit))
	r.noteDelays("Ordinary sends until then", sent.Latencies[:min(sent.Count, int64(took.Seconds()*ordinaryRate))], 0)
	return readBack(ctx, ordinary, plan, sent.Count)
}

func (r *pendingRun) noteMemory(ctx context.Context) error {
	usage, err := r.server.Usage()
	if err != nil {
		return err
	}
	r.note("Resident memory: peak", float64(usage.PeakRSSBytes)/mib, "MiB", memoryLimitMiB)
	r.note("Resident memory: at the end", float64(usage.RSSBytes)/mib, "MiB", memoryLimitMiB)
	return r.saveHeap(ctx, "timers")
}

// restart fails unless the early timers go on, each exactly once, and the others are all still pending.
func (r *pendingRun) restart(ctx context.Context) error {
	killed := time.Now()
	if err := r.server.Restart(ctx, r.system.peer); err != nil {
		return err
	}
	topic, err := findRocketMQTopic(ctx, r.server, "restarted")
	if err == nil {
		_, err = topic.Send(ctx, load.Plan{Seed: r.seed, Senders: 1, MinMessages: 1})
	}
	if err != nil {
		return err
	}
	r.note("From kill -9 to the first ack", millis(time.Since(killed)), "ms", 0)
	if r.early, err = r.newStream(ctx, "early", r.early.ledger.DeliverAt); err != nil {
		return err
	}
	err = load.Follow(ctx, r.early.topic, r.early.ledger, func(ctx context.Context) error {
		_, err := r.earlyLateness(ctx, killed, time.Now().Add(time.Second))
		return err
	})
	if err != nil {
		return err
	}
	usage, err := r.server.Usage()
	if err != nil {
		return err
	}
	r.note("Resident memory: peak after the restart", float64(usage.PeakRSSBytes)/mib, "MiB", memoryLimitMiB)
	return r.checkPending(ctx)
}

func (r *pendingRun) checkPending(ctx context.Context) error {
	pending, err := r.metric(ctx, "plaitmq_timers_pending")
	if err != nil {
		return err
	}
	if least := r.Pending + r.earlyCount - r.earlyDueBy(time.Now()); int64(pending) < least {
		return fmt.Errorf("%w: %.0f timers are pending after the restart, not %d", load.ErrMissing, pending, least)
	}
	return nil
}

func millis(d time.Duration) float64 { return micros(d) / 1000 }
