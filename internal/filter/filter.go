// Package filter decides which messages a subscription wants, by tag or by an SQL92
// condition on their properties. It imports nothing of plaitmq.
package filter

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// The kinds of expression, by RocketMQ's names.
const (
	KindTags = "TAG"
	KindSQL  = "SQL92"
)

// Limits on one expression.
const (
	MaxBytes = 64 << 10
	MaxDepth = 200 // of parentheses, NOTs and signs within one another
)

// ErrInvalid marks an expression that does not parse or is past a limit.
var ErrInvalid = errors.New("filter refused")

// Message is what a filter sees. What it returns is only borrowed.
type Message interface {
	Tag() []byte
	// Property returns nil if there is none of that name.
	Property(name string) []byte
}

// Filter is immutable, and safe for concurrent use.
type Filter interface {
	// All reports whether every message is wanted.
	All() bool
	// List returns, unless it is empty, tags of which each wanted message has one.
	List() []string
	Wants(Message) bool
}

// Parse reads an expression of either kind. An empty kind means tags.
func Parse(kind, expression string) (Filter, error) {
	switch kind {
	case KindSQL:
		return ParseSQL(expression)
	case "", KindTags:
		if err := checkLength(expression); err != nil {
			return nil, err
		}
		return ParseTags(expression), nil
	default:
		return nil, fmt.Errorf("%w: the kind %.40q is unknown; use %s or %s", ErrInvalid, kind, KindTags, KindSQL)
	}
}

// Source undoes Parse. It gives no expression for nil, or for what wants everything.
func Source(f Filter) (kind, expression string) {
	if c, isSQL := f.(*condition); isSQL {
		return KindSQL, c.text
	} else if f == nil {
		return KindTags, ""
	}
	return KindTags, strings.Join(f.List(), "||")
}

func checkLength(expression string) error {
	if len(expression) > MaxBytes {
		return fmt.Errorf("%w: an expression of %d bytes, limit %d", ErrInvalid, len(expression), MaxBytes)
	}
	return nil
}

// Any wants what at least one of filters does. It needs one or more.
func Any(filters ...Filter) Filter {
	if slices.ContainsFunc(filters, Filter.All) {
		return Tags{}
	}
	var tags []string
	for _, f := range filters {
		if _, byTag := f.(Tags); !byTag {
			return union(filters)
		}
		tags = append(tags, f.List()...)
	}
	slices.Sort(tags)
	return Tags{slices.Compact(tags)}
}

type union []Filter

func (union) All() bool      { return false }
func (union) List() []string { return nil }

func (u union) Wants(m Message) bool {
	return slices.ContainsFunc(u, func(f Filter) bool { return f.Wants(m) })
}
