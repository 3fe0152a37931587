package amqp

import (
	"errors"
	"fmt"
	"strings"

	"github.com/plaitmq/plaitmq/internal/amqp/wire"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/exchange"
	format "github.com/plaitmq/plaitmq/internal/format/amqp"
)

type replyCode uint16

const (
	noRoute            replyCode = 312
	connectionForced   replyCode = 320
	accessRefused      replyCode = 403
	notFound           replyCode = 404
	resourceLocked     replyCode = 405
	preconditionFailed replyCode = 406
	frameError         replyCode = 501
	commandInvalid     replyCode = 503
	channelError       replyCode = 504
	unexpectedFrame    replyCode = 505
	resourceError      replyCode = 506
	notAllowed         replyCode = 530
	notImplemented     replyCode = 540
	internalError      replyCode = 541
)

var codeNames = map[replyCode]string{
	connectionForced: "CONNECTION_FORCED", accessRefused: "ACCESS_REFUSED", notFound: "NOT_FOUND", resourceLocked: "RESOURCE_LOCKED",
	preconditionFailed: "PRECONDITION_FAILED", frameError: "FRAME_ERROR", commandInvalid: "COMMAND_INVALID",
	channelError: "CHANNEL_ERROR", unexpectedFrame: "UNEXPECTED_FRAME", resourceError: "RESOURCE_ERROR", notAllowed: "NOT_ALLOWED",
	notImplemented: "NOT_IMPLEMENTED", internalError: "INTERNAL_ERROR",
}

// closesChannel is false for the codes that close the connection.
func (code replyCode) closesChannel() bool {
	return code >= accessRefused && code <= preconditionFailed
}

// errorCodes are for the errors of the layers below. Any other is an internal one: a client
// then connects again, and never takes a queue that is between leaders for missing.
var errorCodes = []struct {
	class error
	code  replyCode
}{
	{exchange.ErrAccessRefused, accessRefused},
	{exchange.ErrNotFound, notFound},
	{exchange.ErrLocked, resourceLocked},
	{exchange.ErrPrecondition, preconditionFailed},
	{exchange.ErrNoVirtualHost, notAllowed},
	{broker.ErrDenied, accessRefused},
	{broker.ErrInUse, accessRefused},
	{broker.ErrNoTopic, notFound},
	{broker.ErrNoGroup, notFound},
	{broker.ErrInvalid, preconditionFailed},
	{broker.ErrTooLarge, preconditionFailed},
	{broker.ErrNoKey, preconditionFailed},
	{broker.ErrRefused, preconditionFailed},
	{broker.ErrDiskFull, resourceError},
	{wire.ErrFrame, frameError},
	{format.ErrMalformed, frameError},
}

// exception is why the server closes a channel or a connection.
type exception struct {
	code   replyCode
	text   string
	method wire.Method // that failed, if any
}

var errShutdown = &exception{code: connectionForced, text: "broker forced connection closure with reason 'shutdown'"}

func raise(code replyCode, text string, arguments ...any) error {
	return &exception{code: code, text: fmt.Sprintf(text, arguments...)}
}

func (e *exception) Error() string { return codeNames[e.code] + " - " + e.text }

// exceptionOf blames a method for an error, unless it names one.
func exceptionOf(err error, method wire.Method) *exception {
	if e, is := errors.AsType[*exception](err); is && e.method != 0 {
		return e
	} else if is {
		return &exception{e.code, e.text, method}
	} else if denied, is := errors.AsType[*broker.DeniedError](err); is && denied.Resource.Kind.InVirtualHost() {
		return &exception{accessRefused, refusalOf(denied), method}
	}
	for _, known := range errorCodes {
		if errors.Is(err, known.class) {
			return &exception{known.code, err.Error(), method}
		}
	}
	return &exception{internalError, err.Error(), method}
}

// checkFields comes after a method's last field, and before it has any effect.
func checkFields(f *wire.Fields) error {
	if err := f.End(); err != nil {
		return raise(frameError, "cannot decode the method: %v", err)
	}
	return nil
}

// shortText fits text into a short string, as UTF-8, which some clients insist on.
func shortText(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), format.MaxShortBytes)], "?")
}

// sendClose sends a channel.close or a connection.close.
func (c *conn) sendClose(channel uint16, method wire.Method, e *exception) {
	s := c.server
	s.metrics.exceptions[e.code].Inc()
	// Clients probe for queues with passive declares.
	if e.code != connectionForced && (e.code != notFound || e.method != wire.QueueDeclare && e.method != wire.ExchangeDeclare) {
		c.complain("an AMQP client got an error", "channel", channel, "error", shortText(e.Error()))
	}
	c.reply(channel, method, uint16(e.code), shortText(e.Error()), uint32(e.method))
}

func (c *conn) complain(what string, attributes ...any) {
	c.server.complaints.Do(func() { c.server.options.Logger.Warn(what, append(attributes, "client", c.remote)...) })
}
