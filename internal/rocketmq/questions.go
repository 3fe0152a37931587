package rocketmq

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"

	"github.com/plaitmq/plaitmq/internal/broker"
	format "github.com/plaitmq/plaitmq/internal/format/rocketmq"
	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting"
)

// question is a request to a consumer, which may travel between nodes.
type question struct {
	Code   int32
	Fields map[string]string
	// Locator names a message to send along. The consumer's node reads it.
	Locator *int64
}

// answer is the consumer's reply, or why there is none.
type answer struct {
	Code   int32
	Remark string
	Body   []byte
}

func (a *answer) Error() string { return a.Remark }

func answerOf(err error) *answer { return &answer{Code: wireCode(err), Remark: remarkOf(err)} }

// questions are those that one client has yet to answer, by their opaque.
type questions struct {
	mu    sync.Mutex
	open  map[int32]chan *answer
	ended bool
}

var errLeftUnanswered = fmt.Errorf("the consumer's connection closed before it answered: %w", broker.ErrOutcomeUnknown)

func (q *questions) add(opaque int32) (<-chan *answer, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.ended:
		return nil, errLeftUnanswered
	case len(q.open) >= maxOpenQuestions:
		return nil, fmt.Errorf("%w: the consumer has yet to answer %d requests", errBusy, len(q.open))
	case q.open == nil:
		q.open = map[int32]chan *answer{}
	}
	q.open[opaque] = make(chan *answer, 1)
	return q.open[opaque], nil
}

// remove returns nil if nobody waits, as after a probe, for which any bytes will do.
func (q *questions) remove(opaque int32) chan<- *answer {
	q.mu.Lock()
	defer q.mu.Unlock()
	waiter := q.open[opaque]
	delete(q.open, opaque)
	return waiter
}

func (q *questions) take(f *remoting.Frame) {
	if waiter := q.remove(f.Opaque); waiter != nil {
		waiter <- &answer{f.Code, strings.ToValidUTF8(string(f.Remark), "?"), bytes.Clone(f.Body)}
	}
}

func (q *questions) fail(opaque int32, err error) {
	if waiter := q.remove(opaque); waiter != nil {
		waiter <- answerOf(fmt.Errorf("the consumer's answer: %w", err))
	}
}

func (q *questions) end() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, waiter := range q.open {
		waiter <- answerOf(errLeftUnanswered)
	}
	q.open, q.ended = nil, true
}

// Answer implements presence.Answerer.
func (c *conn) Answer(ctx context.Context, encoded []byte) []byte {
	ctx, cancel := context.WithTimeout(ctx, c.server.limits.question)
	defer cancel()
	a, err := c.putQuestion(ctx, encoded)
	if err != nil {
		a = answerOf(err)
	}
	encoded, _ = json.Marshal(a) // it has no field that could fail
	return encoded
}

func (c *conn) putQuestion(ctx context.Context, encoded []byte) (*answer, error) {
	var q question
	if err := json.Unmarshal(encoded, &q); err != nil {
		return nil, err
	}
	opaque := c.lastOpaque.Add(1)
	answered, err := c.questions.add(opaque)
	if err != nil {
		return nil, err
	}
	defer c.questions.remove(opaque)
	if err := c.writeQuestion(ctx, opaque, &q); err != nil {
		return nil, err
	}
	select {
	case a := <-answered:
		return a, nil
	case <-ctx.Done():
		return nil, errNoAnswer
	}
}

func (c *conn) writeQuestion(ctx context.Context, opaque int32, q *question) (err error) {
	var content response
	if q.Locator != nil {
		content, err = c.recordForConsumer(ctx, *q.Locator, q.Fields)
		defer c.server.budgets.replies.Give(content.reserved)
	}
	if content.fields = q.Fields; err == nil && !c.askWith(opaque, q.Code, 0, content) {
		err = fmt.Errorf("%w: the consumer does not read what it is sent", errBusy)
	}
	return err
}

// recordForConsumer returns a message as a pull of this client would, and adds its broker to fields.
func (c *conn) recordForConsumer(ctx context.Context, locator int64, fields map[string]string) (result response, err error) {
	c.mu.Lock()
	reservation, inflates := 3*c.lookupBytes(), knowsOnlyZlib(c.client)
	c.mu.Unlock()
	if inflates {
		reservation += inflationBytes
	}
	reservation = min(reservation, c.server.limits.replyBytes)
	if err := c.reserve(c.server.budgets.replies, reservation); err != nil {
		return result, err
	}
	result.reserved = reservation
	found, err := c.session.FindByLocator(ctx, locator)
	if err != nil {
		return result, err
	}
	var payload format.Payload
	place := c.placeIn(found.In)
	if err := parseStored(&found.Stored, &payload, &place); err != nil {
		return result, err
	}
	if inflates && payload.NeedsNewerCodec() {
		_ = payload.Inflate() // one that cannot be goes out as it is
	}
	result.body, fields["brokerName"] = payload.AppendRecord(nil, &place), lane(found.In.Lane()).name()
	return result, nil
}
