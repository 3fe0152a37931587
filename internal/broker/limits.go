package broker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"unicode/utf8"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/catalog/catalogpb"
)

const (
	// AnyClient names the limit that holds, for each by itself, where a client or a user has none of its own.
	AnyClient = "*"
	// MaxRate is the highest limit.
	MaxRate = 1 << 40

	maxClientNameBytes = 255
)

// Subject is what a rate limit is on.
type Subject = catalog.Subject

// LimitEdit has the rates to replace. 0 removes one.
type LimitEdit map[catalog.Measure]int64

// Limits returns the rate limits, as this node knows them. One who may not read the cluster sees
// its own, and those of its topics.
func (s *Session) Limits() catalog.Limits {
	limits := s.b.catalog.Limits()
	if !s.allows(auth.Read, auth.Cluster) {
		limits = maps.Clone(limits)
		maps.DeleteFunc(limits, func(on Subject, _ catalog.Limit) bool {
			if on.Kind == catalog.UserSubject {
				return on.Name != s.principal.User || s.LoggedIn() != nil
			}
			return on.Kind != catalog.TopicSubject || !s.allows(auth.See, auth.Topic(on.Name))
		})
	}
	return limits
}

// EditLimit returns a subject's limit as it was and as it becomes. With checkOnly it changes nothing.
func (s *Session) EditLimit(ctx context.Context, subject Subject, edit LimitEdit, checkOnly bool) (before, after catalog.Limit, err error) {
	if err := s.mayChange("rate limit changed", auth.Manage, auth.Cluster); err != nil {
		return before, after, err
	}
	command := &catalogpb.Limit{Kind: uint32(subject.Kind), Name: subject.Name, Rates: map[uint32]int64{}}
	for measure, rate := range edit {
		if command.Rates[uint32(measure)] = rate; rate < 0 || rate > MaxRate {
			return before, after, fmt.Errorf("%w rate %d: give 1 to %d a second, or 0 for no limit", ErrInvalid, rate, int64(MaxRate))
		}
	}
	if err = s.Sync(ctx); err != nil {
		return before, after, err
	}
	switch {
	case subject.Kind == catalog.TopicSubject && s.KnownTopic(subject.Name) == nil:
		return before, after, notFound(ErrNoTopic, subject.Name)
	case subject.Kind == catalog.UserSubject && subject.Name != AnyClient && s.b.userNamed(subject.Name) == noUser:
		return before, after, notFound(ErrNoUser, subject.Name)
	case len(subject.Name) > maxClientNameBytes && subject.Kind == catalog.ClientSubject || !utf8.ValidString(subject.Name):
		return before, after, fmt.Errorf("%w name of a client: give up to %d bytes of text", ErrInvalid, maxClientNameBytes)
	}
	before = s.Limits()[subject]
	if after = before.With(command.Rates); checkOnly {
		return before, after, nil
	}
	err = s.b.cluster.ChangeCatalog(ctx, &catalogpb.Command{Kind: &catalogpb.Command_EditLimit{EditLimit: command}})
	if errors.Is(err, catalog.ErrNotFound) {
		err = notFound(ErrNoTopic, subject.Name)
	} else if errors.Is(err, catalog.ErrTooManyLimits) {
		err = fmt.Errorf("%w: %w", ErrRefused, err)
	}
	return before, after, s.Audited(err, "rate limit changed", subject.Kind.String(), subject.Name,
		"send_bytes", after[catalog.SentBytes], "send_messages", after[catalog.SentMessages],
		"read_bytes", after[catalog.ReadBytes], "read_messages", after[catalog.ReadMessages])
}

// limitOn gives a client or a user the default for each rate that it lacks.
func limitOn(subject Subject, limits catalog.Limits) catalog.Limit {
	limit := limits[subject]
	if subject.Kind != catalog.TopicSubject {
		for measure, rate := range limits[Subject{Kind: subject.Kind, Name: AnyClient}] {
			if limit[measure] == 0 {
				limit[measure] = rate
			}
		}
	}
	return limit
}
