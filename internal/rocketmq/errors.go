package rocketmq

import (
	"context"
	"errors"
	"strings"

	"github.com/plaitmq/plaitmq/internal/broker"
	format "github.com/plaitmq/plaitmq/internal/format/rocketmq"
	"github.com/plaitmq/plaitmq/internal/presence"
)

// Response codes.
const (
	codeSuccess        = 0
	codeSystemError    = 1
	codeBusy           = 2
	codeUnsupported    = 3
	codeIllegalMessage = 13
	codeUnavailable    = 14
	codeDenied         = 16
	codeNoTopic        = 17
	codeNothingNew     = 19
	codeNothingMatched = 20
	codeOffsetMoved    = 21
	codeNotFound       = 22
	codeBadFilter      = 23
	codeNoSubscription = 24
	codeNoGroup        = 26
	codeNotOnline      = 206
	codeNoAnswer       = 207
	codeNoMessage      = 208
	codePollTimedOut   = 210
)

var (
	errBadRequest     = errors.New("bad request")
	errBusy           = errors.New("busy")
	errUnsupported    = errors.New("not supported")
	errRefusedMessage = errors.New("message refused")
	errNotFound       = errors.New("not found")
	errBadFilter      = errors.New("filter refused")
	errNoSubscription = errors.New("subscription unknown")
	errNoMembers      = errors.New("no member is connected")
	errNotOnline      = errors.New("the group is not online")
	errNoAnswer       = errors.New("the consumer did not answer in time")
	errDuplicateID    = errors.New("duplicate client id")
	errShuttingDown   = errors.New("the broker is shutting down")
	errBehind         = errors.New("this node cannot reach a majority of the cluster; see `plaitmq cluster status`")
	errTopicUnknown   = errors.New("the topic has only just reached this node; try again")
)

// wireCodes gives the first matching response code; anything else is a system
// error. Java producers try again after 1, 14, 16 and 17, and 5.x also after 2.
var wireCodes = []struct {
	err  error
	code int32
}{
	{broker.ErrOutcomeUnknown, codeSystemError},
	{broker.ErrUnavailable, codeUnavailable},
	{broker.ErrDiskFull, codeUnavailable},
	{broker.ErrNoTopic, codeNoTopic},
	{broker.ErrNoGroup, codeNoGroup},
	{broker.ErrNoMessage, codeNotFound},
	{broker.ErrStaleLease, codeNoMessage},
	{broker.ErrTooLarge, codeIllegalMessage},
	{broker.ErrNoKey, codeIllegalMessage},
	{broker.ErrNotRecalled, codeIllegalMessage},
	{broker.ErrDenied, codeDenied},
	{broker.ErrLogin, codeDenied},
	{format.ErrMalformed, codeIllegalMessage},
	{context.DeadlineExceeded, codeUnavailable},
	{context.Canceled, codeUnavailable},
	{errBusy, codeBusy},
	{broker.ErrSlowDown, codeBusy},
	{broker.ErrQueueFull, codeBusy},
	{errUnsupported, codeUnsupported},
	{errRefusedMessage, codeIllegalMessage},
	{errNotFound, codeNotFound},
	{errBadFilter, codeBadFilter},
	{errNoSubscription, codeNoSubscription},
	{errNotOnline, codeNotOnline},
	{presence.ErrNotConnected, codeNotOnline},
	{errNoAnswer, codeNoAnswer},
	{errDuplicateID, codeDenied},
	{errShuttingDown, codeUnavailable},
	{errBehind, codeUnavailable},
	{errTopicUnknown, codeUnavailable},
}

func wireCode(err error) int32 {
	if relayed, ok := errors.AsType[*answer](err); ok {
		return relayed.Code
	}
	for _, known := range wireCodes {
		if errors.Is(err, known.err) {
			return known.code
		}
	}
	return codeSystemError
}

// remarkOf is the text of an error, cut short since it may quote the request.
func remarkOf(err error) string {
	const limit = 600
	text := err.Error()
	if len(text) > limit {
		text = text[:limit] + "..."
	}
	return strings.ToValidUTF8(text, "?")
}
