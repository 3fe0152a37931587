package rocketmq5

import (
	"bytes"
	"strconv"
	"unicode"
	"unicode/utf8"

	format "github.com/plaitmq/plaitmq/internal/format/rocketmq"
	"github.com/plaitmq/plaitmq/internal/message"
	pb "github.com/plaitmq/plaitmq/internal/rocketmq5/messagingpb"
)

// The properties in which RocketMQ keeps what only this protocol has a field for.
const (
	propertyBornHost = "__BORNHOST"
	propertyTrace    = "TRACE_CONTEXT"
)

// emptyValue stands for a value that the stored form would take for no property at all.
var emptyValue = message.AppendEscaped(nil, []byte{})

// isSystemProperty reports whether a name is one that an application can neither set nor see.
func isSystemProperty(name []byte) bool {
	switch string(name) {
	case message.IDHeader, message.KeyHeader, message.TagHeader, format.PropertyMessageGroup, propertyBornHost, propertyTrace,
		format.PropertyDelayLevel, format.PropertyDelaySeconds, format.PropertyDelayMs, format.PropertyDeliverAtMs,
		format.PropertyTransactional, format.PropertyProducerGroup, format.PropertyCheckAfter, format.PropertyChecks,
		format.PropertyRetryTopic, format.PropertyOriginID, format.PropertyRetries, format.PropertyMaxRetries,
		"WAIT", "REAL_TOPIC", "REAL_QID", "MIN_OFFSET", "MAX_OFFSET", "CONSUME_START_TIME", "POP_CK", "MSG_REGION", "TRACE_ON":
		return true
	}
	return false
}

// incoming is one message of a send. It borrows from the request, and can be used again.
type incoming struct {
	namespace, topic                      []byte
	id, tag, group, bornHost, trace, body []byte
	encoding                              pb.Encoding
	kind                                  pb.MessageType
	bornAtMs, deliverAtMs, checkAfterMs   int64
	delayed                               bool

	// properties is in the stored form. keys has spaces between them.
	properties, keys []byte
	count, size      int // of what the limits on properties count
}

func (m *incoming) reset() { *m = incoming{properties: m.properties[:0], keys: m.keys[:0]} }

func (m *incoming) parse(encoded []byte) error {
	m.reset()
	f := fields{rest: encoded}
	for f.next() {
		var err error
		switch f.number {
		case messageTopic:
			m.namespace, m.topic = f.pair()
		case messageProperties:
			err = m.addUserProperty(f.pair())
		case messageSystem:
			err = m.parseSystem(f.bytes)
		case messageBody:
			m.body = f.bytes
		}
		if err != nil {
			return err
		}
	}
	if f.bad {
		return errMalformed
	} else if err := m.settleType(); err != nil {
		return err
	}
	return m.addSystemProperties()
}

func (m *incoming) parseSystem(encoded []byte) error {
	f := fields{rest: encoded}
	for f.next() {
		switch f.number {
		case systemTag:
			m.tag = f.bytes
		case systemKeys:
			if err := m.addKey(f.bytes); err != nil {
				return err
			}
		case systemID:
			m.id = f.bytes
		case systemEncoding:
			m.encoding = pb.Encoding(f.value)
		case systemType:
			m.kind = pb.MessageType(f.value)
		case systemBornAt:
			m.bornAtMs = f.milliseconds()
		case systemBornHost:
			m.bornHost = f.bytes
		case systemDeliverAt:
			m.deliverAtMs, m.delayed = f.milliseconds(), true
		case systemGroup:
			m.group = f.bytes
		case systemTrace:
			m.trace = f.bytes
		case systemCheckAfter:
			m.checkAfterMs = f.milliseconds()
		}
	}
	if f.bad {
		return errMalformed
	}
	return nil
}

// isText also keeps out the two bytes that separate stored properties.
func isText(value []byte) bool {
	return utf8.Valid(value) && !bytes.ContainsFunc(value, unicode.IsControl)
}

func isWord(value []byte) bool { return isText(value) && len(bytes.TrimSpace(value)) > 0 }

func (m *incoming) grow(size int) error {
	if m.size += size; m.size > maxPropertyBytes {
		return refuse(pb.Code_MESSAGE_PROPERTIES_TOO_LARGE, "properties, keys and tag are above the limit of %d bytes; move data into the body", maxPropertyBytes)
	}
	return nil
}

func (m *incoming) addUserProperty(name, value []byte) error {
	if err := m.grow(len(name) + len(value)); err != nil {
		return err
	}
	switch m.count++; {
	case m.count > maxUserProperties:
		return refuse(pb.Code_MESSAGE_PROPERTIES_TOO_LARGE, "a message has at most %d properties; move data into the body", maxUserProperties)
	case len(name) == 0 || !isText(name) || !isText(value):
		return refuse(pb.Code_ILLEGAL_MESSAGE_PROPERTY_KEY, "property %.100q: it needs a name, and neither that nor its value may hold a control character", name)
	case isSystemProperty(name):
		return refuse(pb.Code_ILLEGAL_MESSAGE_PROPERTY_KEY, "property %q: the name is the system's; choose another", name)
	case len(value) == 0:
		value = emptyValue
	}
	m.properties = format.AppendProperty(m.properties, name, value)
	return nil
}

func (m *incoming) addKey(key []byte) error {
	if err := m.grow(len(key)); err != nil {
		return err
	} else if !isWord(key) {
		return refuse(pb.Code_ILLEGAL_MESSAGE_KEY, "key %.100q: it is blank, or holds a control character", key)
	} else if len(m.keys) > 0 {
		m.keys = append(m.keys, ' ')
	}
	m.keys = append(m.keys, key...)
	return nil
}

// settleType goes by the fields, since not every SDK names the type.
func (m *incoming) settleType() error {
	named, ordered := m.kind, len(m.group) > 0
	switch {
	case named < 0 || named > pb.MessageType_TRANSACTION:
		return refuse(pb.Code_NOT_IMPLEMENTED, "message type %d is not supported; send a normal, FIFO, delayed or transactional message", named)
	case ordered && (m.delayed || named == pb.MessageType_TRANSACTION):
		return refuse(pb.Code_MESSAGE_PROPERTY_CONFLICT_WITH_TYPE, "a message with a message group cannot be delayed or transactional")
	case named == pb.MessageType_TRANSACTION:
	case ordered:
		m.kind = pb.MessageType_FIFO
	case m.delayed:
		m.kind = pb.MessageType_DELAY
	default:
		m.kind = pb.MessageType_NORMAL
	}
	if named > pb.MessageType_NORMAL && named != m.kind {
		return refuse(pb.Code_MESSAGE_PROPERTY_CONFLICT_WITH_TYPE, "the message says that it is %s, but its fields make it %s", named, m.kind)
	}
	return nil
}

func (m *incoming) addSystemProperties() error {
	if err := m.grow(len(m.tag)); err != nil {
		return err
	}
	switch {
	case len(m.id) > maxIDBytes || !isWord(m.id):
		return refuse(pb.Code_ILLEGAL_MESSAGE_ID, "message id %.100q: use 1 to %d bytes of text", m.id, maxIDBytes)
	case len(m.tag) > 0 && (!isWord(m.tag) || bytes.IndexByte(m.tag, '|') >= 0):
		return refuse(pb.Code_ILLEGAL_MESSAGE_TAG, "tag %.100q: it is blank, or holds a | or a control character", m.tag)
	case len(m.group) > maxMessageGroupBytes || len(m.group) > 0 && !isWord(m.group):
		return refuse(pb.Code_ILLEGAL_MESSAGE_GROUP, "message group %.100q: use 1 to %d bytes of text", m.group, maxMessageGroupBytes)
	case len(m.bornHost)+len(m.trace) > maxPropertyBytes || !isText(m.bornHost) || !isText(m.trace):
		return refuse(pb.Code_BAD_REQUEST, "the born host or trace context is too long, or holds a control character")
	}
	m.set(message.IDHeader, m.id)
	m.set(message.TagHeader, m.tag)
	m.set(message.KeyHeader, m.keys)
	m.set(format.PropertyMessageGroup, m.group)
	m.set(propertyBornHost, m.bornHost)
	m.set(propertyTrace, m.trace)
	if m.delayed {
		m.set(format.PropertyDeliverAtMs, strconv.AppendInt(make([]byte, 0, 20), m.deliverAtMs, 10))
	}
	return nil
}

func (m *incoming) set(name string, value []byte) {
	if len(value) > 0 {
		m.properties = format.AppendProperty(m.properties, []byte(name), value)
	}
}
