package admin

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/message"
)

var settlerNames = map[broker.Settler]string{broker.ByProducer: "producer", broker.ByCheck: "check", broker.ByOperator: "operator"}

// formatHoldID gives text, since a number of 63 bits does not survive most readers of JSON.
func formatHoldID(id broker.HoldID) string { return strconv.FormatInt(id.Locator(), 10) }

// optionalTopic returns nil for no name.
func optionalTopic(ctx context.Context, name string) (*catalog.Topic, error) {
	if name == "" {
		return nil, nil
	}
	return currentTopic(ctx, name)
}

// holdFinder turns the names that people have into holds of one sort.
type holdFinder struct {
	topic *catalog.Topic // nil for all
	// wanted is told whether the hold was named by its own id.
	wanted func(h *broker.Held, byID bool) bool
	// wholeKeys passes over a hold that has the name only as one word of its key.
	wholeKeys bool
}

// find tries a name as a hold's id, and then as a key or a producer's id.
func (f holdFinder) find(ctx context.Context, name string) (found []broker.Held, truncated bool, err error) {
	if name == "" || len(name) > maxNameBytes {
		return nil, false, invalid("an id or key has 1 to %d bytes, not %d", maxNameBytes, len(name))
	}
	if held, err := holdByID(ctx, name); err == nil && f.wanted(&held, true) && (f.topic == nil || f.topic.Name == held.Queue.Topic.Name) {
		return []broker.Held{held}, false, nil
	} else if err != nil && !errors.Is(err, broker.ErrNoMessage) {
		return nil, false, err
	}
	var topics []*catalog.Topic
	if f.topic != nil {
		topics = append(topics, f.topic)
	}
	found, err = sessionOf(ctx).FindHolds(ctx, name, broker.MaxListedHolds, topics...)
	truncated = len(found) == broker.MaxListedHolds
	return slices.DeleteFunc(found, func(h broker.Held) bool { return !f.wanted(&h, false) || f.wholeKeys && !hasWholeName(&h, name) }), truncated, err
}

// hasWholeName is for a hold that the name has found. Its sample has only the start of a long key.
func hasWholeName(h *broker.Held, name string) bool {
	whole := message.FromText([]byte(name))
	return bytes.Equal(h.Message.ID, whole) || bytes.Equal(h.Message.Key, whole[:min(len(whole), broker.SampleBytes)])
}

func holdByID(ctx context.Context, name string) (broker.Held, error) {
	locator, valid := parseOffsetMessageID(name)
	if !valid {
		var err error
		if locator, err = strconv.ParseInt(name, 10, 64); err != nil {
			return broker.Held{}, broker.ErrNoMessage
		}
	}
	id, err := sessionOf(ctx).HoldOf(ctx, locator)
	if isDenial(err) { // it may be a key that only looks like an id
		return broker.Held{}, broker.ErrNoMessage
	} else if err != nil {
		return broker.Held{}, err
	}
	return sessionOf(ctx).Hold(ctx, id)
}

// target is a hold that is to be changed, or a name that stands for none.
type target struct {
	name string
	held *broker.Held
	// err is the outcome of the change.
	err error
}

// targets has each hold once, however many of the names stand for it.
func (f holdFinder) targets(ctx context.Context, names []string) (all []target, _ error) {
	if len(names) == 0 || len(names) > maxNames {
		return nil, invalid("give 1 to %d ids or keys, not %d", maxNames, len(names))
	}
	seen := map[int64]bool{}
	for _, name := range names {
		found, truncated, err := f.find(ctx, name)
		switch {
		case err != nil:
			return nil, err
		case truncated || len(all)+len(found) > broker.MaxListedHolds:
			return nil, fmt.Errorf("change %w: with %.100q it covers %d messages or more, which is the limit; name a topic, or give their ids",
				broker.ErrTooLarge, name, broker.MaxListedHolds)
		case len(found) == 0:
			all = append(all, target{name: name})
		}
		for i := range found {
			if id := found[i].Locator(); !seen[id] {
				all, seen[id] = append(all, target{name: name, held: &found[i]}), true
			}
		}
	}
	return all, nil
}

// holdChange is a change to the targets that are in one of some states.
type holdChange struct {
	broker.Change
	from    []broker.HoldState
	preview bool
}

// apply gives each target its outcome and its new state. It fails only before it has changed any.
func (c holdChange) apply(ctx context.Context, targets []target) error {
	var open []*target
	var ids []broker.HoldID
	for i := range targets {
		t := &targets[i]
		if t.held == nil {
			continue
		} else if err := callOf(ctx).take(t.held.Message.Size()); err != nil {
			return err
		}
		if slices.Contains(c.from, t.held.State) {
			open, ids = append(open, t), append(ids, t.held.HoldID)
		} else {
			t.err = broker.ErrSettled
		}
	}
	if c.preview || len(ids) == 0 {
		return nil
	}
	changed, err := sessionOf(ctx).ChangeHolds(ctx, ids, c.Change)
	for i := 0; i < len(changed) && err == nil; i++ {
		if open[i].err = changed[i].Err; changed[i].State != broker.NoHold {
			open[i].held.Hold = changed[i].Hold
		}
	}
	return err
}

// tally counts outcomes by name.
type tally map[string]int

// logOutcomes records what was asked for and what came of it, which only this layer knows.
func (*service) logOutcomes(ctx context.Context, what string, request fmt.Stringer, outcomes tally, attributes ...any) {
	sessionOf(ctx).Audit(ctx, what, append([]any{"request", request, "outcomes", map[string]int(outcomes)}, attributes...)...)
}
