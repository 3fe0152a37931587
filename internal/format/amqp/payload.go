// Package amqp owns AMQP 0-9-1's field tables and content properties, the stored form of an
// AMQP message, and its conversion to and from message.Message. It may import message and
// the other formats, and knows nothing of connections or of the store.
package amqp

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/plaitmq/plaitmq/internal/message"
)

// A payload is big-endian: this fixed part, the exchange and the routing key as short
// strings, the properties as a long one, and the body.
const (
	atVersion = 0 // 1 byte
	atBornAt  = 1 // 8
	fixedLen  = 9

	payloadVersion = 1
)

// ErrMalformed marks a table, properties or a payload that is not well formed.
var ErrMalformed = errors.New("malformed")

var be = binary.BigEndian

// Content is a message as AMQP publishes and delivers it. Its slices are borrowed.
type Content struct {
	Exchange, RoutingKey []byte // at most MaxShortBytes each
	Properties           []byte // from the flags on
	Body                 []byte
}

// Fill makes r the record of c, whose properties p has parsed, and which arrived at nowMs.
// It reuses the memory of r.Head, r.Tags and r.Keys, and leaves r borrowing from c.
func (c *Content) Fill(r *message.Record, p *Properties, nowMs int64) {
	bornAtMs := nowMs
	if p.HasTimestamp && p.Timestamp > 0 && p.Timestamp <= latestTimestamp {
		bornAtMs = int64(p.Timestamp) * 1000
	}
	head := be.AppendUint64(append(r.Head[:0], payloadVersion), uint64(bornAtMs))
	head = appendLong(appendShort(appendShort(head, c.Exchange), c.RoutingKey), c.Properties)
	id, key, tag := p.identity()
	*r = message.Record{
		Format: message.FormatAMQP, Count: 1, LargestBytes: len(c.Body), LastBornAtMs: bornAtMs, Keyless: key == nil,
		ID: id, Tags: r.Tags[:0], Keys: message.AppendWords(r.Keys[:0], id, key), Head: head, Body: c.Body,
	}
	if len(p.CorrelationID) > 0 && !bytes.Equal(p.CorrelationID, id) {
		r.Keys = append(r.Keys, p.CorrelationID)
	}
	if tag != nil {
		r.Tags = append(r.Tags, tag)
	}
}

// Some publishers put milliseconds into the timestamp, which would be a date after the year 9999.
const latestTimestamp = 253402300799

// Parse points c at a stored payload, after checking its version and lengths.
func (c *Content) Parse(payload []byte) error {
	if len(payload) < fixedLen {
		return fmt.Errorf("%w: a payload of only %d bytes", ErrMalformed, len(payload))
	} else if payload[atVersion] != payloadVersion {
		return fmt.Errorf("%w: payload version %d, but this build reads %d; upgrade plaitmq", ErrMalformed, payload[atVersion], payloadVersion)
	}
	rest := payload[fixedLen:]
	c.Exchange, rest = cutShort(rest)
	c.RoutingKey, rest = cutShort(rest)
	if c.Properties, c.Body = cutLong(rest); c.Properties == nil {
		return fmt.Errorf("%w: the properties overrun the payload", ErrMalformed)
	}
	return nil
}

// SetBornAtMs replaces the time that other protocols see in the head of a record.
func SetBornAtMs(head []byte, timeMs int64) { be.PutUint64(head[atBornAt:], uint64(timeMs)) }

// BornAtMs returns the timestamp that the publisher gave, or else when the message arrived.
// It is 0 if the payload is malformed.
func BornAtMs(payload []byte) int64 {
	if len(payload) < fixedLen {
		return 0
	}
	return int64(be.Uint64(payload[atBornAt:]))
}

// Identity returns a payload's id, key and tag as Decode would, borrowed. It allocates nothing.
func Identity(payload []byte) (id, key, tag []byte) {
	var c Content
	var p Properties
	if c.Parse(payload) != nil || p.Parse(c.Properties) != nil {
		return nil, nil, nil
	}
	return p.identity()
}

// CorrelationID returns that property of a payload, borrowed, or nil. The index has it beside the id and key.
func CorrelationID(payload []byte) []byte {
	var c Content
	var p Properties
	if c.Parse(payload) != nil || p.Parse(c.Properties) != nil {
		return nil
	}
	return p.CorrelationID
}

func (p *Properties) identity() (id, key, tag []byte) {
	found := p.ownID()
	for name, value := range p.Headers.All() {
		found.take(name, value)
	}
	return found.id, found.key, found.tag
}

// identity is what the store indexes. Each part is nil until it is found.
type identity struct{ id, key, tag []byte }

func (p *Properties) ownID() identity {
	if message.IsPlain(p.MessageID) {
		return identity{id: p.MessageID}
	}
	return identity{}
}

// take reports whether a header is the first to give one of the parts.
func (i *identity) take(name []byte, value RawValue) bool {
	switch text, isText := value.Text(); {
	case !isText:
		return false
	case i.key == nil && string(name) == message.KeyHeader:
		i.key = text
	case i.tag == nil && string(name) == message.TagHeader && message.IsPlain(text):
		i.tag = text
	case i.id == nil && string(name) == message.IDHeader && message.IsPlain(text):
		i.id = text
	default:
		return false
	}
	return true
}
