package client

import (
	"context"
	"fmt"
	"sync/atomic"
)

// batching is one SendBatch. Its messages enter their lanes one by one, and it keeps those that come
// after others have run out of time from overtaking them.
type batching struct {
	// giveUps is the client's count at the start.
	giveUps int64
	// unrouted has the messages of each topic whose route could not be had.
	unrouted map[*topic]*unrouted
}

type unrouted struct {
	cause    error
	messages []outgoing
}

// SendBatch sends messages to any topics, and waits for all. Each has its own outcome: if there is an
// error, it is a *BatchError.
func (c *Client) SendBatch(ctx context.Context, messages []Message) ([]Receipt, error) {
	receipts, errs, finished := make([]Receipt, len(messages)), make([]error, len(messages)), make(chan struct{})
	ended := make([]atomic.Bool, len(messages))
	var count atomic.Int64
	b := &batching{giveUps: c.giveUps.Load(), unrouted: map[*topic]*unrouted{}}
	for i, m := range messages {
		m.detach(ctx)
		c.sendAsync(ctx, &outgoing{Routed: Routed{Message: m}, batch: b, done: func(receipt Receipt, err error) {
			receipts[i], errs[i] = receipt, err
			if ended[i].Store(true); count.Add(1) == int64(len(messages)) {
				close(finished)
			}
		}})
	}
	for _, u := range b.unrouted {
		c.giveUp(u.messages, failedAttempt{}, u.cause)
	}
	if len(messages) > 0 {
		select {
		case <-finished:
		case <-ctx.Done():
		}
	}
	result, failure := make([]Receipt, len(messages)), &BatchError{Errors: make([]error, len(messages))}
	for i := range messages {
		if ended[i].Load() {
			result[i], failure.Errors[i] = receipts[i], errs[i]
		} else {
			failure.Errors[i] = interrupted(ctx, ErrOutcomeUnknown)
		}
	}
	if len(failure.Unwrap()) > 0 {
		return result, failure
	}
	return result, nil
}

// BatchError says which messages of a batch failed. errors.Is matches the kind of any of them.
type BatchError struct {
	// Errors has one item for each message, which is nil if it was sent.
	Errors []error
}

func (e *BatchError) Error() string {
	failed := e.Unwrap()
	return fmt.Sprintf("%d of %d messages failed, the first with: %v", len(failed), len(e.Errors), failed[0])
}

// Unwrap returns the errors that are not nil.
func (e *BatchError) Unwrap() (failed []error) {
	for _, err := range e.Errors {
		if err != nil {
			failed = append(failed, err)
		}
	}
	return failed
}
