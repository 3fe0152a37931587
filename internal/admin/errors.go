package admin

import (
	"context"
	"errors"
	"fmt"

	"connectrpc.com/connect"

	"github.com/plaitmq/plaitmq/api"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/exchange"
	"github.com/plaitmq/plaitmq/internal/filter"
)

// The first match wins. An unknown outcome comes first: whatever it wraps, it
// must not read as a refusal.
var errorCodes = []struct {
	err  error
	code connect.Code
}{
	{broker.ErrOutcomeUnknown, connect.CodeUnknown},
	{broker.ErrNoTopic, connect.CodeNotFound},
	{broker.ErrNoQueue, connect.CodeNotFound},
	{broker.ErrNoGroup, connect.CodeNotFound},
	{broker.ErrNoMessage, connect.CodeNotFound},
	{broker.ErrNoNode, connect.CodeNotFound},
	{broker.ErrNoUser, connect.CodeNotFound},
	{broker.ErrNoGrant, connect.CodeNotFound},
	{broker.ErrNoToken, connect.CodeNotFound},
	{broker.ErrLogin, connect.CodeUnauthenticated},
	{exchange.ErrNotFound, connect.CodeNotFound},
	{exchange.ErrNoVirtualHost, connect.CodeNotFound},
	{exchange.ErrPrecondition, connect.CodeFailedPrecondition},
	{exchange.ErrLocked, connect.CodeFailedPrecondition},
	{exchange.ErrAccessRefused, connect.CodePermissionDenied},
	{broker.ErrStaleStamp, connect.CodeFailedPrecondition},
	{broker.ErrContradicted, connect.CodeFailedPrecondition},
	{broker.ErrRefused, connect.CodeFailedPrecondition},
	{broker.ErrExists, connect.CodeAlreadyExists},
	{broker.ErrInvalid, connect.CodeInvalidArgument},
	{filter.ErrInvalid, connect.CodeInvalidArgument},
	{broker.ErrTooLarge, connect.CodeResourceExhausted},
	{broker.ErrDiskFull, connect.CodeResourceExhausted},
	{broker.ErrQueueFull, connect.CodeResourceExhausted},
	{broker.ErrSlowDown, connect.CodeResourceExhausted},
	{broker.ErrDenied, connect.CodePermissionDenied},
	{broker.ErrUnavailable, connect.CodeUnavailable},
	{broker.ErrDamaged, connect.CodeDataLoss},
	{context.DeadlineExceeded, connect.CodeDeadlineExceeded},
	{context.Canceled, connect.CodeCanceled},
}

func connectError(err error) *connect.Error {
	if denial, is := errors.AsType[*broker.DeniedError](err); is && denial.NoLogin && !errors.Is(err, broker.ErrOutcomeUnknown) {
		return connect.NewError(connect.CodeUnauthenticated, err)
	}
	for _, row := range errorCodes {
		if errors.Is(err, row.err) {
			failure := connect.NewError(row.code, err)
			if errors.Is(row.err, broker.ErrTooLarge) { // its code is also that of refusals which pass
				failure.Meta().Set(api.TooLargeHeader, "true")
			}
			return failure
		}
	}
	return connect.NewError(connect.CodeInternal, err)
}

func (s supervisor) translate(err error, call connect.Spec, peer connect.Peer) error {
	if failure, ok := errors.AsType[*connect.Error](err); ok {
		return failure // a stream's own, from reading its request or writing to its client
	}
	failure := connectError(err)
	if failure.Code() == connect.CodeInternal || failure.Code() == connect.CodeDataLoss {
		s.logger.Error("API call failed", "call", call.Procedure, "remote", peer.Addr, "error", err)
	}
	return failure
}

// The outcomes that any change to one of many messages can have.
const (
	outcomeNotFound = "not found"
	outcomeRefused  = "refused"
	outcomeFailed   = "failed"
	outcomeUnknown  = "unknown"
)

// describeFailure claims that nothing changed only where that is certain.
func describeFailure(err error) (outcome, explanation string) {
	switch connectError(err).Code() {
	case connect.CodeNotFound:
		return outcomeNotFound, text(err.Error())
	case connect.CodePermissionDenied, connect.CodeUnauthenticated:
		return outcomeRefused, text(err.Error())
	case connect.CodeUnavailable, connect.CodeResourceExhausted:
		return outcomeFailed, text(err.Error())
	default:
		return outcomeUnknown, text(err.Error())
	}
}

func invalid(format string, arguments ...any) error {
	return fmt.Errorf("%w: %s", broker.ErrInvalid, fmt.Sprintf(format, arguments...))
}
