package broker

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/plaitmq/plaitmq/internal/disk"
	"github.com/plaitmq/plaitmq/internal/format/amqp"
	"github.com/plaitmq/plaitmq/internal/format/rocketmq"
	"github.com/plaitmq/plaitmq/internal/message"
)

// Headers that are not the application's.
const (
	// OrderKeyHeader, where a message has it, is what the message is ordered by.
	OrderKeyHeader = rocketmq.PropertyMessageGroup
	// ProducerGroupHeader is on what was a half message.
	ProducerGroupHeader = rocketmq.PropertyProducerGroup
)

// Encode makes a record for a front end that has no stored format of its own.
func Encode(m *message.Message) (*message.Record, error) {
	record, err := rocketmq.Encode(m)
	if err != nil {
		return nil, fmt.Errorf("%w message: %w", ErrInvalid, err)
	}
	return record, nil
}

// Decode makes m the single message in r. It borrows from r, and reuses m.Headers.
// If only the body cannot be decompressed, m has it as stored, beside the error.
func Decode(r *message.Stored, m *message.Message) error {
	switch headers := m.Headers[:0]; {
	case r.Message != nil:
		*m = *r.Message
		m.Headers = append(headers, m.Headers...)
		return nil
	case r.Format == message.FormatRocketMQ:
		*m = message.Message{Headers: headers, Body: r.Payload}
		return rocketmq.Decode(r.Payload, m)
	case r.Format == message.FormatAMQP:
		*m = message.Message{Headers: headers, Body: r.Payload}
		return amqp.Decode(r.Payload, m)
	default:
		*m = message.Message{Headers: headers, Body: r.Payload}
		return fmt.Errorf("a record of format %d: %w", r.Format, disk.ErrNewerFormat)
	}
}

// AsRocketMQ points payload at the single message in r, whatever its format. It borrows from r.
func AsRocketMQ(r *message.Stored, payload *rocketmq.Payload) error {
	switch {
	case r.Message != nil:
		payload.Convert(r.Message)
	case r.Format == message.FormatRocketMQ:
		return payload.Parse(r.Payload)
	default:
		m := message.Message{Headers: make([]message.Header, 0, 8)}
		if err := Decode(r, &m); err != nil {
			return fmt.Errorf("offset %d: %w", r.Offset, err)
		}
		payload.Convert(&m)
	}
	return nil
}

// EachMessage decodes every message of a record, be it a batch or not. visit borrows the
// message and must not block.
func EachMessage(record *message.Stored, visit func(offset int64, m *message.Message)) error {
	var m message.Message
	var failure error
	err := new(unpacker).each(record, func(one *message.Stored) bool {
		if failure = Decode(one, &m); failure == nil {
			visit(one.Offset, &m)
		}
		return failure == nil
	})
	return cmp.Or(err, failure)
}

// candidate shows a single message to a filter.
type candidate struct{ *message.Stored }

func (c *candidate) Tag() []byte { return tagOf(c.Stored) }

func (c *candidate) Property(name string) []byte {
	if c.Message != nil {
		return rocketmq.PropertyOf(c.Message, name)
	} else if c.Format == message.FormatAMQP {
		return amqp.Property(c.Payload, name)
	}
	return rocketmq.Property(c.Payload, name)
}

// The index knows only hashes and latest times, so a match is confirmed against the message.

func tagOf(r *message.Stored) []byte {
	if r.Message != nil {
		return r.Message.Tag
	} else if r.Format == message.FormatAMQP {
		_, _, tag := amqp.Identity(r.Payload)
		return tag
	}
	return rocketmq.Tag(r.Payload)
}

func hasKey(r *message.Stored, wanted string) bool {
	var id, key []byte
	switch {
	case r.Message != nil:
		id, key = r.Message.ID, r.Message.Key
	case r.Format == message.FormatAMQP:
		if id, key, _ = amqp.Identity(r.Payload); wanted != "" && string(amqp.CorrelationID(r.Payload)) == wanted {
			return true
		}
	default:
		return rocketmq.HasKey(r.Payload, wanted)
	}
	return slices.ContainsFunc(message.AppendWords(make([][]byte, 0, 8), id, key), func(word []byte) bool { return string(word) == wanted })
}

func bornAtMs(r *message.Stored) int64 {
	if r.Message != nil {
		return r.Message.BornAtMs
	} else if r.Format == message.FormatAMQP {
		return amqp.BornAtMs(r.Payload)
	}
	return rocketmq.BornAtMs(r.Payload)
}
