package rocketmq5

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/filter"
	format "github.com/plaitmq/plaitmq/internal/format/rocketmq"
	pb "github.com/plaitmq/plaitmq/internal/rocketmq5/messagingpb"
)

var (
	statusOK = &pb.Status{Code: pb.Code_OK, Message: "OK"}
	replyOK  = &pb.StatusResponse{Status: statusOK}

	errMalformed    = refuse(pb.Code_BAD_REQUEST, "the request is not well formed")
	errNoMemory     = refuse(pb.Code_TOO_MANY_REQUESTS, "this node has no memory to spare for the call; try again")
	errShuttingDown = refuse(pb.Code_HA_NOT_AVAILABLE, "the node is shutting down")
)

// refusal is an error that knows its status code.
type refusal struct {
	error
	code pb.Code
}

func (r *refusal) Unwrap() error { return r.error }

func refuse(code pb.Code, format string, args ...any) error {
	return &refusal{fmt.Errorf(format, args...), code}
}

// invalidAs gives a code to the broker's complaint about one field.
func invalidAs(code pb.Code, err error) error {
	if errors.Is(err, broker.ErrInvalid) {
		return &refusal{err, code}
	}
	return err
}

// wireCodes gives the first matching code; anything else is an internal error. Producers
// repeat a send at once after any of them but TOO_MANY_REQUESTS.
var wireCodes = []struct {
	err  error
	code pb.Code
}{
	{broker.ErrOutcomeUnknown, pb.Code_PROXY_TIMEOUT},
	{broker.ErrUnavailable, pb.Code_HA_NOT_AVAILABLE},
	{broker.ErrDiskFull, pb.Code_FORBIDDEN},
	{broker.ErrNoTopic, pb.Code_TOPIC_NOT_FOUND},
	{broker.ErrNoGroup, pb.Code_CONSUMER_GROUP_NOT_FOUND},
	{broker.ErrNoMessage, pb.Code_NOT_FOUND},
	{broker.ErrTooLarge, pb.Code_MESSAGE_BODY_TOO_LARGE},
	{broker.ErrNoKey, pb.Code_ILLEGAL_MESSAGE_KEY},
	{broker.ErrLogin, pb.Code_UNAUTHORIZED},
	{broker.ErrDenied, pb.Code_FORBIDDEN},
	{broker.ErrSlowDown, pb.Code_TOO_MANY_REQUESTS},
	{broker.ErrQueueFull, pb.Code_TOO_MANY_REQUESTS},
	{broker.ErrNotRecalled, pb.Code_BAD_REQUEST},
	{broker.ErrSettled, pb.Code_PRECONDITION_FAILED},
	{broker.ErrInvalid, pb.Code_BAD_REQUEST},
	{filter.ErrInvalid, pb.Code_ILLEGAL_FILTER_EXPRESSION},
	{format.ErrMalformed, pb.Code_MESSAGE_CORRUPTED},
	{context.DeadlineExceeded, pb.Code_PROXY_TIMEOUT},
	{context.Canceled, pb.Code_PROXY_TIMEOUT},
}

func wireCode(err error) pb.Code {
	if refused, ok := errors.AsType[*refusal](err); ok {
		return refused.code
	} else if denied := denialIn(err); denied != nil && denied.NoLogin {
		return pb.Code_UNAUTHORIZED
	}
	for _, known := range wireCodes {
		if errors.Is(err, known.err) {
			return known.code
		}
	}
	return pb.Code_INTERNAL_SERVER_ERROR
}

// denialIn returns nil unless the caller lacks a login or a grant.
func denialIn(err error) *broker.DeniedError {
	denied, _ := errors.AsType[*broker.DeniedError](err)
	return denied
}

// statusOf counts an error. It cuts the text short, since that may quote the request.
func (s *Server) statusOf(err error) *pb.Status {
	if err == nil {
		return statusOK
	}
	code := wireCode(err)
	s.metrics.errors.WithLabelValues(code.String()).Inc()
	return &pb.Status{Code: code, Message: strings.ToValidUTF8(fmt.Sprintf("%.600s", err), "?")}
}

// merged is the status of a call whose entries so far have the status sum, which is nil for none.
func merged(sum, entry *pb.Status) *pb.Status {
	if sum == nil || sum.GetCode() == entry.GetCode() {
		return entry
	}
	return &pb.Status{Code: pb.Code_MULTIPLE_RESULTS, Message: "see each entry"}
}

func grpcCode(code pb.Code) codes.Code {
	switch {
	case code == pb.Code_TOO_MANY_REQUESTS:
		return codes.ResourceExhausted
	case code == pb.Code_UNAUTHORIZED:
		return codes.Unauthenticated
	case code == pb.Code_FORBIDDEN:
		return codes.PermissionDenied
	case code < pb.Code_INTERNAL_SERVER_ERROR:
		return codes.InvalidArgument
	}
	return codes.Unavailable
}
