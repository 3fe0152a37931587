package cli

import (
	"errors"
	"slices"
	"strings"

	"connectrpc.com/connect"
)

const (
	exitOK = iota
	exitFailed
	exitUsage
	exitUnavailable
	exitNotFound
	exitExists
	exitRefused
	exitUnknown
	exitUnhealthy
	exitPartial
)

// unhealthyError is about the state of the cluster, not about a call.
type unhealthyError struct{ error }

// partialError is about a change to many things, of which only some were changed.
type partialError struct{ error }

// exitCodes is indexed by exit code.
var exitCodes = [...]struct {
	meaning string
	causes  []connect.Code
}{
	exitOK:          {meaning: "Done."},
	exitFailed:      {meaning: "Any other failure, such as a port in use, an unreadable file or damaged data."},
	exitUsage:       {"A wrong command, flag, setting or value, or a destructive command without `--yes`.", []connect.Code{connect.CodeInvalidArgument}},
	exitUnavailable: {"No broker answers, or it cannot serve now. The failed call changed nothing and can be repeated.", []connect.Code{connect.CodeUnavailable}},
	exitNotFound:    {"No such topic, queue, group, virtual host, exchange, binding, message, timer, transaction, node, user, grant or token.", []connect.Code{connect.CodeNotFound}},
	exitExists:      {"The topic, group or user already exists.", []connect.Code{connect.CodeAlreadyExists}},
	exitRefused:     {"Refused: not logged in, not permitted, paused, already delivered or decided, declared otherwise before, too large, over a rate limit, the disk or a queue is full, or unsafe for the cluster.", []connect.Code{connect.CodeUnauthenticated, connect.CodePermissionDenied, connect.CodeResourceExhausted, connect.CodeFailedPrecondition}},
	exitUnknown:     {"The outcome is unknown: the change may have been made.", []connect.Code{connect.CodeUnknown, connect.CodeDeadlineExceeded}},
	exitUnhealthy:   {meaning: "The cluster is not healthy, a reader is stalled, or a move has begun whose end cannot be confirmed."},
	exitPartial:     {meaning: "Only a part of the change was made; the output says which."},
}

func exitCode(err error) int {
	if _, ok := errors.AsType[usageError](err); ok {
		return exitUsage
	}
	if _, ok := errors.AsType[unhealthyError](err); ok {
		return exitUnhealthy
	}
	if _, ok := errors.AsType[partialError](err); ok {
		return exitPartial
	}
	if failure, ok := errors.AsType[*connect.Error](err); ok {
		for code, row := range exitCodes {
			if slices.Contains(row.causes, failure.Code()) {
				return code
			}
		}
	}
	return exitFailed
}

// explain drops the name of the Connect code, which the exit code already tells.
func explain(err error) string {
	if failure, ok := errors.AsType[*connect.Error](err); ok {
		text := strings.Replace(err.Error(), failure.Error(), failure.Message(), 1)
		if failure.Code() == connect.CodeUnauthenticated {
			text += "\n" + howToLogIn
		}
		return text
	}
	return err.Error()
}
