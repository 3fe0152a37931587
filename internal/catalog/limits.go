package catalog

import (
	"cmp"
	"maps"
	"slices"

	"github.com/plaitmq/plaitmq/internal/catalog/catalogpb"
)

// MaxLimits bounds the subjects that have a rate limit.
const MaxLimits = 10_000

// ErrTooManyLimits refuses one more.
const ErrTooManyLimits Refusal = "the limit of 10,000 rate limits is reached; use the default for clients"

// SubjectKind is stored: only ever append.
type SubjectKind uint32

// What a rate limit can be on.
const (
	TopicSubject SubjectKind = iota + 1
	ClientSubject
	UserSubject
)

func (k SubjectKind) String() string {
	switch k {
	case TopicSubject:
		return "topic"
	case UserSubject:
		return "user"
	}
	return "client"
}

// Subject is what a rate limit is on.
type Subject struct {
	Kind SubjectKind
	Name string
}

// Compare orders subjects by kind, then by name.
func (s Subject) Compare(other Subject) int {
	return cmp.Or(cmp.Compare(s.Kind, other.Kind), cmp.Compare(s.Name, other.Name))
}

// Measure is what a rate counts. It is stored: only ever append.
type Measure uint32

// The measures, and their number.
const (
	SentBytes Measure = iota
	SentMessages
	ReadBytes
	ReadMessages
	Measures
)

// Limit is the most per second, by Measure. 0 is no limit.
type Limit [Measures]int64

// Limits is never modified: a change makes a new one.
type Limits map[Subject]Limit

// Limits returns every rate limit. It takes no lock.
func (c *Catalog) Limits() Limits { return *c.lookups().limits.Load() }

func subjectOf(limit *catalogpb.Limit) Subject { return Subject{SubjectKind(limit.Kind), limit.Name} }

// With returns the limit with some of its rates replaced.
func (l Limit) With(rates map[uint32]int64) Limit {
	for measure := range l {
		if rate, given := rates[uint32(measure)]; given {
			l[measure] = rate
		}
	}
	return l
}

func (s *state) editLimit(edit *catalogpb.Limit) Refusal {
	subject, limits := subjectOf(edit), *s.limits.Load()
	old, known := limits[subject]
	limit := old.With(edit.Rates)
	switch {
	case limit == Limit{}:
	case subject.Kind == TopicSubject && s.topics[subject.Name] == nil:
		return ErrNotFound
	case !known && len(limits) >= MaxLimits:
		return ErrTooManyLimits
	}
	s.setLimit(subject, limit)
	return ""
}

func (s *state) setLimit(subject Subject, limit Limit) {
	limits := *s.limits.Load()
	if limits[subject] == limit {
		return
	}
	limits = maps.Clone(limits)
	if limits[subject] = limit; limit == (Limit{}) {
		delete(limits, subject)
	}
	s.limits.Store(&limits)
}

func (s *state) savedLimits() (saved []*catalogpb.Limit) {
	limits := *s.limits.Load()
	for _, subject := range slices.SortedFunc(maps.Keys(limits), Subject.Compare) {
		rates := map[uint32]int64{}
		for measure, rate := range limits[subject] {
			rates[uint32(measure)] = rate
		}
		saved = append(saved, &catalogpb.Limit{Kind: uint32(subject.Kind), Name: subject.Name, Rates: rates})
	}
	return saved
}

func (s *state) restoreLimits(saved []*catalogpb.Limit) {
	limits := Limits{}
	for _, limit := range saved {
		limits[subjectOf(limit)] = Limit{}.With(limit.Rates)
	}
	s.limits.Store(&limits)
}
