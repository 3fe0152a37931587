package metric

import (
	"cmp"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
)

// MaxSeries is how many series of a metric are named after things that users create.
const MaxSeries = 100

// Series is one value of a gauge. Its labels are not all empty.
type Series struct {
	Labels []string
	Value  float64
}

// Sum is a way to combine the series that are left out.
func Sum(a, b float64) float64 { return a + b }

// Largest sends the MaxSeries largest, and one more whose labels are empty and which combines the rest.
// That one is always there, so the gauge is too. It reorders all.
func Largest(out chan<- prometheus.Metric, desc *prometheus.Desc, labels int, all []Series, combine func(a, b float64) float64) {
	slices.SortFunc(all, func(a, b Series) int {
		return cmp.Or(cmp.Compare(b.Value, a.Value), slices.Compare(a.Labels, b.Labels))
	})
	var rest float64
	for i, series := range all {
		if i >= MaxSeries {
			rest = combine(rest, series.Value)
		} else if m, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, series.Value, series.Labels...); err == nil {
			out <- m
		} else {
			rest = combine(rest, series.Value) // its name is not text
		}
	}
	out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, rest, make([]string, labels)...)
}
