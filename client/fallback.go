package client

import (
	"context"
	"errors"
	"fmt"
)

// Fallback keeps messages that could not be sent, so that something else sends them later.
// Package outbox has one.
type Fallback interface {
	// Keep stores all the messages, in order, or none. It borrows them.
	Keep(ctx context.Context, messages []Unsent) error
}

// Unsent is a message that could not be sent in time.
type Unsent struct {
	Routed
	// Attempt is not zero if the message may have been stored. For 7 days, Void then tells whether it was.
	Attempt Stamp
}

// giveUp hands messages to the Fallback, or else fails them.
func (c *Client) giveUp(messages []outgoing, attempt failedAttempt, cause error) {
	var kept []Unsent
	for i := range messages {
		if c.options.Fallback != nil && messages[i].producerGroup == "" {
			if kept = append(kept, Unsent{Routed: messages[i].Routed}); i < attempt.count {
				kept[len(kept)-1].Attempt = attempt.stamp
			}
		}
	}
	var keepErr error
	if len(kept) > 0 {
		ctx, cancel := context.WithTimeout(context.Background(), c.options.SendTimeout)
		defer cancel()
		keepErr = c.options.Fallback.Keep(ctx, kept)
		c.logger.Warn("messages could not be sent, and go to the fallback", "topic", kept[0].Topic, "count", len(kept), "error", errors.Join(cause, keepErr))
	}
	for i := range messages {
		switch o := &messages[i]; {
		case len(kept) > 0 && o.producerGroup == "" && keepErr == nil:
			o.done(Receipt{Queue: o.Queue, Offset: -1, Kept: true}, nil)
		case len(kept) > 0 && o.producerGroup == "": // the fallback's own commit may have gone through
			o.done(Receipt{}, fmt.Errorf("%w: %s; the fallback failed too: %w", ErrOutcomeUnknown, cause.Error(), keepErr))
		case i >= attempt.count && errors.Is(cause, ErrOutcomeUnknown):
			o.done(Receipt{}, fmt.Errorf("%w: an earlier send failed: %s", ErrUnavailable, cause.Error()))
		default:
			o.done(Receipt{}, cause)
		}
	}
}
