package suite

import (
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"time"
)

// Options say what to measure.
type Options struct {
	Rows, Systems    []string // names, or patterns such as kafka-*; empty for all
	Rounds           int
	Duration, Warmup time.Duration
	Rate             float64 // of the end-to-end rows; 0 for half the peer's peak
	Producers        int     // of Kafka's protocol
	RocketMQSettings []string
	KafkaSettings    []string
	RabbitMQSettings []string
	PlaitmqFlags     []string
	ProfileDir       string
	Root             string // of the repository
	DataDir          string
	Progress         io.Writer
}

// Defaults are the least that a published run may use.
func Defaults() Options {
	return Options{Rounds: 5, Duration: 2 * time.Second, Warmup: 20 * time.Second, Producers: 4}
}

// Publishable reports whether the run follows the published method, so that its rows may replace the published ones.
func (o Options) Publishable() bool {
	least := Defaults()
	return len(o.Systems)+len(o.RocketMQSettings)+len(o.KafkaSettings)+len(o.RabbitMQSettings)+len(o.PlaitmqFlags) == 0 && o.Rate == 0 && o.ProfileDir == "" &&
		o.Producers == least.Producers && o.Rounds >= least.Rounds && o.Duration >= least.Duration && o.Warmup >= least.Warmup
}

func (o Options) validate() error {
	if o.Rounds < 1 || o.Producers < 1 || o.Duration <= 0 || o.Rate < 0 {
		return errors.New("--rounds, --producers and --duration must be above 0, and --rate cannot be below it")
	}
	return errors.Join(checkNames("row", o.Rows, RowIDs()), checkNames("system", o.Systems, SystemNames()))
}

func checkNames(kind string, names, known []string) error {
	for _, name := range names {
		if !slices.ContainsFunc(known, func(k string) bool { return chosen([]string{name}, k) }) {
			return fmt.Errorf("no %s is called %q; choose from %s", kind, name, strings.Join(known, ", "))
		}
	}
	return nil
}

func chosen(choice []string, name string) bool {
	return len(choice) == 0 || slices.ContainsFunc(choice, func(pattern string) bool {
		matches, _ := path.Match(pattern, name) // a malformed pattern matches nothing, and is refused for that
		return matches
	})
}

// needs reports whether some chosen row takes one of these measurements on this system.
func (o Options) needs(system string, measurements ...string) bool {
	return chosen(o.Systems, system) && slices.ContainsFunc(comparisons, func(row comparison) bool {
		// The end-to-end rate comes from the peer's peak.
		theirs := slices.Contains(row.modes(), system)
		forRate := o.Rate == 0 && theirs && slices.Contains(measurements, peakOf[row.measurement])
		forRow := slices.Contains(measurements, row.measurement) && (system == row.ours || theirs)
		return chosen(o.Rows, row.id) && (forRow || forRate)
	})
}
