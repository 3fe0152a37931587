package client

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/plaitmq/plaitmq/api/packed"
	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
)

// Delivery is a message as a handler gets it. The handler may keep and change it, but it shares its
// memory with the others of one answer, of up to 2 MiB: clone what is to be kept for long. A
// broadcast's retries share their Body and Headers.
type Delivery struct {
	Message
	Group string
	// Identity is the broker's name for the message, of up to 80 bytes. No other message has it, not even
	// a copy that an application sends on. It lasts through retries, dead letters and redrives.
	Identity string
	// Attempt counts from 1, and does so anew after a redrive.
	Attempt int
	// Queue and Offset are of the group's retry topic for a redriven message.
	Queue    int
	Offset   int64
	StoredAt time.Time
}

// Handler does what a message asks for. Returning nil acks the message. An error or a panic has it
// tried again after the group's back-off, and made a dead letter after its last try. See also
// [Reject] and [RetryAfter].
//
// ctx has the sender's trace context, and the values of the context given to Consume. It ends with
// the cause [ErrLeaseLost], or when a stop has waited for StopTimeout.
type Handler func(ctx context.Context, d *Delivery) error

// ErrLeaseLost means that a lease could not be renewed, so another consumer may have the message.
var ErrLeaseLost = errors.New("the lease on the message is lost")

var errStopTimeout = errors.New("the consumer is stopping, and its StopTimeout has passed")

// maxLease is the longest that the broker hides a message.
const maxLease = 24 * time.Hour

// handlerError is an error that says what is to become of the message.
type handlerError struct {
	cause    error
	rejected bool
	wait     time.Duration
}

func (e *handlerError) Unwrap() error { return e.cause }

func (e *handlerError) Error() string {
	switch {
	case e.cause != nil:
		return e.cause.Error()
	case e.rejected:
		return "rejected"
	}
	return "to be retried"
}

// Reject is a Handler's error for a message that no retry would help. It becomes a dead letter at once.
func Reject(cause error) error { return &handlerError{cause: cause, rejected: true} }

// RetryAfter is a Handler's error that chooses the wait before the next try, up to 24 hours. It counts as a try.
func RetryAfter(wait time.Duration, cause error) error {
	return &handlerError{cause: cause, wait: min(max(wait, 0), maxLease)}
}

// handle turns a panic into an error.
func (h Handler) handle(ctx context.Context, d *Delivery) (err error) {
	defer func() {
		if reason := recover(); reason != nil {
			err = fmt.Errorf("the handler panicked: %v\n%s", reason, debug.Stack())
		}
	}()
	return h(extractTrace(ctx, d.Headers), d)
}

// unpack calls placed, unless that is nil, with how far each message is behind another of its key.
func unpack(from *pb.PackedMessages, s *Subscription, placed func(d *Delivery, back int)) ([]Delivery, error) {
	reader, count := packed.NewReader(from)
	deliveries := make([]Delivery, count)
	var head packed.Head[string]
	for i := range deliveries {
		d := &deliveries[i]
		d.Headers, d.Body = reader.Next(&head)
		d.Topic, d.Key, d.Tag, d.ID = s.Topic, head.Key, head.Tag, head.ID
		d.Group, d.Identity, d.Attempt = s.Group, head.Identity, 1
		d.Queue, d.Offset, d.StoredAt = head.Queue, head.Offset, time.UnixMilli(head.StoredAtMs)
		if placed != nil {
			placed(d, head.Back)
		}
	}
	return deliveries, reader.Err()
}

// heldBytes is about what a delivery takes.
func (d *Delivery) heldBytes() int {
	const overhead = 256
	return overhead + d.Size()
}
