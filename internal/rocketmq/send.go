package rocketmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	format "github.com/plaitmq/plaitmq/internal/format/rocketmq"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting"
)

// sendHeader borrows from its frame.
type sendHeader struct {
	group, topic  []byte
	queueNumber   int64
	defaultQueues int64
	maxRetries    int64
	batch         bool
	message       format.Sent
}

// parse takes the field names of both forms: in full, and as single letters.
func (h *sendHeader) parse(f *remoting.Frame) error {
	h.queueNumber, h.maxRetries, h.batch, h.message.Body = -1, -1, f.Code == requestSendBatch, f.Body
	var sysFlag, flag, reconsumeTimes int64
	for i := range f.Fields {
		field := &f.Fields[i]
		var number *int64
		switch string(field.Name) {
		case "a", "producerGroup":
			h.group = field.Value
		case "b", "topic":
			h.topic = field.Value
		case "d", "defaultTopicQueueNums":
			number = &h.defaultQueues
		case "e", "queueId":
			number = &h.queueNumber
		case "f", "sysFlag":
			number = &sysFlag
		case "g", "bornTimestamp":
			number = &h.message.BornAtMs
		case "h", "flag":
			number = &flag
		case "i", "properties":
			h.message.Properties.Parse(field.Value)
		case "j", "reconsumeTimes":
			number = &reconsumeTimes
		case "l", "maxReconsumeTimes":
			number = &h.maxRetries
		case "m", "batch":
			h.batch = h.batch || string(field.Value) == "true"
		}
		if err := parseNumber(field, number); err != nil {
			return err
		}
	}
	h.message.SysFlag, h.message.Flag, h.message.ReconsumeTimes = int32(sysFlag), int32(flag), int32(reconsumeTimes)
	return nil
}

// parseNumber does nothing if into is nil or the field is empty.
func parseNumber(field *remoting.Field, into *int64) error {
	if into == nil || len(field.Value) == 0 {
		return nil
	}
	var ok bool
	if *into, ok = remoting.ParseInt(field.Value); !ok {
		return badNumber(string(field.Name), string(field.Value))
	}
	return nil
}

// send adds a request's messages to the open round, all of them or none.
func (c *conn) send(f *remoting.Frame) {
	c.hasSent = true
	var h sendHeader
	if err := c.readSend(f, &h); err != nil {
		c.refuse(f.Header, err)
		return
	} else if h.isRetry() {
		c.takeRetry(f, &h)
		return
	}
	if c.round == nil {
		c.round = newSendRound(c)
	}
	batch := &c.round.scratch.batch
	mark, before, bytes := batch.Mark(), batch.Len(), batch.Bytes()
	q, err := c.addMessages(&h)
	send := pendingSend{header: f.Header, queue: q, messages: batch.Len() - before}
	if err == nil {
		c.countFor(h.group)
		err = c.chargeSend(&send, q.Topic, batch.Bytes()-bytes)
	}
	if err != nil {
		batch.Rewind(mark)
		c.refuse(f.Header, err)
		return
	}
	if record := &c.round.scratch.record; record.Hold.Kind == message.Timer && f.Version >= firstRecallVersion {
		send.recallable, send.id = true, string(record.ID)
	}
	if c.round.sends = append(c.round.sends, send); batch.Bytes() >= roundBytes {
		c.flushSends()
	}
}

func (c *conn) readSend(f *remoting.Frame, h *sendHeader) error {
	if err := h.parse(f); err != nil {
		return err
	}
	h.message.BornHost = c.remote
	return c.checkBodySize(len(f.Body))
}

func (c *conn) addMessages(h *sendHeader) (q broker.Queue, err error) {
	m := &h.message
	hold, err := c.holdOf(m, h.batch)
	if err != nil {
		return q, err
	}
	if q, err = c.queueForSend(h); err != nil {
		return q, err
	}
	if !h.batch {
		if m.Properties.ReplyTo != nil {
			c.noteRequest(m)
		}
		return q, c.addMessage(q, m, hold)
	}

	for rest, count := m.Body, 0; count == 0 || len(rest) > 0; count++ {
		if count == maxBatchMessages {
			return q, fmt.Errorf("%w: a batch holds at most %d messages; split it", errRefusedMessage, maxBatchMessages)
		}
		if rest, err = m.NextInBatch(rest); err != nil {
			return q, err
		}
		if hold, err = c.holdOf(m, true); err != nil {
			return q, err
		}
		if err := c.addMessage(q, m, hold); err != nil {
			return q, err
		}
	}
	return q, nil
}

func (c *conn) addMessage(q broker.Queue, m *format.Sent, hold message.Hold) error {
	scratch := c.round.scratch
	if size := len(m.Properties.Text()); size > format.MaxSentPropertiesBytes {
		return fmt.Errorf("%w: %d bytes of properties, limit %d; move data into the body", errRefusedMessage, size, format.MaxSentPropertiesBytes)
	}
	if err := m.Fill(&scratch.record); err != nil {
		return err
	}
	scratch.record.Hold = hold
	return c.session.Add(&scratch.batch, q, &scratch.record)
}

func (c *conn) queueForSend(h *sendHeader) (broker.Queue, error) {
	if len(h.topic) == 0 || len(h.topic) > format.MaxTopicBytes || string(h.topic) == templateTopic {
		return broker.Queue{}, fmt.Errorf("%w: topic %q: a name has 1 to %d characters and is not %s",
			errRefusedMessage, h.topic, format.MaxTopicBytes, templateTopic)
	}
	topic := c.session.KnownTopic(borrow(h.topic))
	if topic == nil {
		var err error
		if topic, err = c.createForSend(string(h.topic), h.defaultQueues); err != nil {
			return broker.Queue{}, err
		}
	}
	return c.lane.queueToWrite(topic, h.queueNumber), nil
}

// createForSend waits for a sync on the reading goroutine, which happens once per
// topic and keeps later sends behind this one.
func (c *conn) createForSend(name string, queues int64) (*catalog.Topic, error) {
	ctx, cancel := context.WithTimeout(c.server.ctx, c.server.limits.request)
	defer cancel()
	if len(name) > format.MaxTopicBytes && c.session.KnownTopic(name) == nil {
		return nil, errLongTopic
	}
	if name == traceTopic { // also where sends create no other topic
		if err := c.session.May(auth.Write, auth.Topic(name)); err != nil {
			return nil, err
		}
		topic, err := c.session.Vouched().CreateTopic(ctx, broker.NewTopicSpec(name, len(c.server.options.Broker.Lanes())))
		if errors.Is(err, broker.ErrExists) {
			err = nil
		}
		return topic, err
	}
	perLane := cmp.Or(int(min(max(queues, 0), templateQueues)), broker.DefaultQueues)
	return c.session.TopicForSend(ctx, name, perLane*len(c.server.options.Broker.Lanes()))
}
