package client

import (
	"context"
	"errors"
	"fmt"
	"net"

	"connectrpc.com/connect"

	"github.com/plaitmq/plaitmq/api"
)

// The kinds of error, for errors.Is. With any but ErrOutcomeUnknown, nothing was stored or changed.
var (
	// ErrInvalid means that the request is wrong, and will stay so.
	ErrInvalid = errors.New("invalid")
	// ErrTooLarge means that a message is above a limit.
	ErrTooLarge = errors.New("too large")
	// ErrNotFound means that there is no such topic, group, timer or transaction.
	ErrNotFound = errors.New("not found")
	// ErrLogin means that the password or token is missing, wrong or no longer valid. Such an error is also an ErrDenied.
	ErrLogin = fmt.Errorf("%w: login failed", ErrDenied)
	// ErrDenied means that the user lacks a grant, or that the topic's or the group's settings forbid it.
	ErrDenied = errors.New("denied")
	// ErrTooLate means that a timer has fired, the opposite verdict came first, or a stamp is stale.
	ErrTooLate = errors.New("too late")
	// ErrFull means that a disk or a queue is full, or a rate limit is reached. It may pass.
	ErrFull = errors.New("full")
	// ErrUnavailable means that no node could serve. It may pass.
	ErrUnavailable = errors.New("unavailable")
	// ErrOutcomeUnknown means that it may have taken effect.
	ErrOutcomeUnknown = errors.New("outcome unknown")
	// ErrClosed means that the Client is closed.
	ErrClosed = errors.New("the client is closed")
)

var kinds = map[connect.Code]error{
	connect.CodeInvalidArgument: ErrInvalid, connect.CodeNotFound: ErrNotFound,
	connect.CodePermissionDenied: ErrDenied, connect.CodeUnauthenticated: ErrLogin, connect.CodeFailedPrecondition: ErrTooLate,
	connect.CodeResourceExhausted: ErrFull,
	connect.CodeUnimplemented:     ErrUnavailable, // a 404, which proxies give while no node is behind them
}

// callError is a call's error with its kind.
type callError struct {
	kind, cause error
	text        string
}

func (e *callError) Error() string   { return e.text }
func (e *callError) Unwrap() []error { return []error{e.kind, e.cause} }

// classify gives the error of a call its kind. One that is not from a call stays as it is.
func classify(err error) error {
	failure, fromCall := errors.AsType[*connect.Error](err)
	if _, classified := errors.AsType[*callError](err); classified || !fromCall {
		return err
	}
	kind, refused := kinds[failure.Code()]
	switch network, _ := errors.AsType[*net.OpError](err); {
	case failure.Meta().Get(api.TooLargeHeader) != "":
		kind = ErrTooLarge
	case network != nil && network.Op == "dial", failure.Code() == connect.CodeUnavailable && connect.IsWireError(err):
		kind = ErrUnavailable
	case !refused:
		return &callError{ErrOutcomeUnknown, err, fmt.Sprintf("%v: %s", ErrOutcomeUnknown, failure.Message())}
	}
	return &callError{kind, err, failure.Message()}
}

// mayPass reports whether the same call could succeed later.
func mayPass(err error) bool {
	return errors.Is(err, ErrUnavailable) || errors.Is(err, ErrOutcomeUnknown) || errors.Is(err, ErrFull)
}

// asKind keeps only the text of cause, whose own kind would mislead.
func asKind(kind, cause error) error {
	if errors.Is(cause, kind) {
		return cause
	}
	return fmt.Errorf("%w: %s", kind, cause.Error())
}

// interrupted is for a caller that stopped waiting.
func interrupted(ctx context.Context, kind error) error {
	return fmt.Errorf("%w: %w", kind, context.Cause(ctx))
}
