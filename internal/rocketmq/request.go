package rocketmq

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting"
)

// serverVersion is the position of release 5.3.3 in the clients' list of versions.
const serverVersion = 479

// request owns a copy of its frame. A getter that fails leaves its error in err,
// so that a handler reads its fields and then checks once.
type request struct {
	remoting.Header
	fields map[string]string
	body   []byte
	bytes  int // roughly what it occupies
	err    error
}

func newRequest(f *remoting.Frame) *request {
	const requestOverhead, fieldOverhead = 256, 48
	r := &request{Header: f.Header, fields: make(map[string]string, len(f.Fields)), body: bytes.Clone(f.Body)}
	r.bytes = requestOverhead + len(r.body)
	for _, field := range f.Fields {
		r.fields[string(field.Name)] = string(field.Value)
		r.bytes += fieldOverhead + len(field.Name) + len(field.Value)
	}
	return r
}

// text returns a field that must be there.
func (r *request) text(name string) string {
	if r.fields[name] == "" && r.err == nil {
		r.err = fmt.Errorf("%w: the header has no %s", errBadRequest, name)
	}
	return r.fields[name]
}

func (r *request) number(name string) int64 {
	n, err := strconv.ParseInt(r.text(name), 10, 64)
	if err != nil && r.err == nil {
		r.err = badNumber(name, r.fields[name])
	}
	return n
}

func (r *request) numberOr(name string, absent int64) int64 {
	if r.fields[name] == "" {
		return absent
	}
	return r.number(name)
}

func badNumber(name, value string) error {
	return fmt.Errorf("%w: %s is %q, which is not a number", errBadRequest, name, value)
}

func (r *request) decodeBody(into any) error {
	// An empty object costs far more to hold than to send, so its size is no bound.
	if objects := bytes.Count(r.body, []byte{'{'}); objects > maxBodyObjects {
		return fmt.Errorf("%w: a body of %d objects, limit %d", errBadRequest, objects, maxBodyObjects)
	}
	if err := json.Unmarshal(r.body, into); err != nil {
		return fmt.Errorf("%w: the body: %w", errBadRequest, err)
	}
	return nil
}

// namedQueue returns the queue that r names, or the first error in reading r.
func (c *conn) namedQueue(r *request) (broker.Queue, error) {
	topic, number := r.text("topic"), r.number("queueId")
	if r.err != nil {
		return broker.Queue{}, r.err
	}
	return c.queue(topic, number)
}

// response is a successful answer.
type response struct {
	remark   string
	fields   map[string]string
	body     []byte
	reserved int // bytes of the reply budget, to give back once it is written
}

// object is a JSON object in a response.
type object = map[string]any

func jsonResponse(body any) (response, error) {
	text, err := json.Marshal(body)
	return response{body: text}, err
}

func numberResponse(name string, n int64, err error) (response, error) {
	return response{fields: map[string]string{name: strconv.FormatInt(n, 10)}}, err
}

func (c *conn) answer(ctx context.Context, r *request, handle handler) {
	result, err := handle(c, ctx, r)
	defer c.server.budgets.replies.Give(result.reserved)
	const headerRoom = 1 << 10
	if err == nil && len(result.body) > remoting.MaxFrameBytes-headerRoom {
		err = fmt.Errorf("%w: the reply of %d bytes does not fit in a frame", errBadRequest, len(result.body))
	}
	switch {
	case err != nil:
		c.refuse(r.Header, err)
	case wantsReply(r.Header):
		c.writeFrame(replyTo(r.Header, codeSuccess), result)
	}
}

func (c *conn) writeFrame(h remoting.Header, content response) {
	var b remoting.Builder
	b.Begin(make([]byte, 0, 256+len(content.body)), h, content.remark)
	for name, value := range content.fields {
		b.Text(name, value)
	}
	c.out.Write(append(b.End(len(content.body)), content.body...))
}

// ask sends the client a request of the server's own.
func (c *conn) ask(code, flag int32, content response) (sent bool) {
	return c.askWith(c.lastOpaque.Add(1), code, flag, content)
}

func (c *conn) askWith(opaque, code, flag int32, content response) (sent bool) {
	c.mu.Lock()
	headerFormat := c.client.Format
	c.mu.Unlock()
	// Nobody waits for a notice, so nothing else would bound those to a stalled client.
	if sent = c.out.IsBelow(maxBacklogBytes) && !c.aborted.Load(); sent {
		c.writeFrame(remoting.Header{
			Format: headerFormat, Code: code, Version: serverVersion, Opaque: opaque, Flag: flag,
		}, content)
	}
	return sent
}

func wantsReply(h remoting.Header) bool { return h.Flag&remoting.FlagOneWay == 0 }

func replyTo(h remoting.Header, code int32) remoting.Header {
	return remoting.Header{Format: h.Format, Code: code, Version: serverVersion, Opaque: h.Opaque, Flag: remoting.FlagResponse}
}

func (c *conn) refuse(h remoting.Header, err error) { c.out.Write(c.appendRefusal(nil, h, err)) }

// appendRefusal counts the error, and adds its reply to dst if the client wants
// one. An error that its user may never see is logged.
func (c *conn) appendRefusal(dst []byte, h remoting.Header, err error) []byte {
	code := wireCode(err)
	c.server.metrics.errors.WithLabelValues(strconv.Itoa(int(code))).Inc()
	if !wantsReply(h) || isBetterUnanswered(h, code) {
		c.server.metrics.unanswered.Inc()
		c.logRefusal("refused a request that gets no reply", h, err)
		return dst
	} else if isForWantOfRights(err) {
		// Clients retry most of these in the background, and Go's one-way sends look like any other.
		c.logRefusal("refused a request for want of a login or a grant", h, err)
	}
	var b remoting.Builder
	b.Begin(dst, replyTo(h, code), remarkOf(err))
	return b.End(0)
}

// logRefusal logs at most one of a connection in a minute.
func (c *conn) logRefusal(what string, h remoting.Header, err error) {
	if now := time.Now().Unix(); now-c.warnedAt.Load() >= 60 {
		c.server.refusals.Do(func() {
			c.warnedAt.Store(now)
			c.server.options.Logger.Warn(what+"; for a minute, others on this connection are only counted",
				"remote", c.remote.String(), "request", h.Code, "error", remarkOf(err))
		})
	}
}

// isForWantOfRights leaves out wrong signatures, which the broker logs.
func isForWantOfRights(err error) bool {
	_, denied := errors.AsType[*broker.DeniedError](err)
	return denied || errors.Is(err, errUnsigned)
}

// isBetterUnanswered knows where the Go client misreads an error. It takes one for an empty
// group and drops its queues, and any reply to a send-back for success. On a timeout every
// client keeps what it has.
func isBetterUnanswered(h remoting.Header, code int32) bool {
	return h.Code == requestMembers && (code == codeUnavailable || code == codeBusy) || h.Code == requestSendBack && h.Language == remoting.Go
}
