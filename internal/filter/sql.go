package filter

import (
	"fmt"
	"runtime"
	"strings"
	"sync"
	"weak"
)

// condition is a compiled SQL92 expression.
type condition struct {
	root *node
	text string
}

// inUse maps the text of each condition that somebody still holds to a weak pointer.
// Clients repeat their text on every connection, in every heartbeat and in many pulls.
var inUse sync.Map

// ParseSQL reads a condition on a message's properties, in RocketMQ's subset of SQL92.
func ParseSQL(expression string) (Filter, error) {
	if err := checkLength(expression); err != nil {
		return nil, err
	}
	if known, ok := inUse.Load(expression); ok {
		if c := known.(weak.Pointer[condition]).Value(); c != nil {
			return c, nil
		}
	}
	expression = strings.Clone(expression) // it may be part of something larger
	root, err := compile(expression)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	c := &condition{root, expression}
	pointer := weak.Make(c)
	inUse.Store(expression, pointer)
	runtime.AddCleanup(c, func(text string) { inUse.CompareAndDelete(text, pointer) }, expression)
	return c, nil
}

func (*condition) All() bool      { return false }
func (*condition) List() []string { return nil }

func (c *condition) Wants(m Message) bool { return c.root.evaluate(m).is(true) }
