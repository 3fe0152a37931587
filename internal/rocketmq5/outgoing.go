package rocketmq5

import (
	"bytes"
	"net/netip"
	"strconv"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	format "github.com/plaitmq/plaitmq/internal/format/rocketmq"
	"github.com/plaitmq/plaitmq/internal/message"
	pb "github.com/plaitmq/plaitmq/internal/rocketmq5/messagingpb"
)

// outgoing encodes stored messages of any format for one client.
type outgoing struct {
	topic    *pb.Resource
	checksum checksumStyle

	payload format.Payload
	// The fields of the last message, and its id, which may be borrowed from it.
	head, system, id []byte
}

// delivery is what a client is told of a message besides its content.
type delivery struct {
	queue   int
	locator int64
	attempt int
	handle  []byte
}

// appendMessage never fails: a body that cannot be decoded goes as it is stored, with a property that says why.
func (o *outgoing) appendMessage(dst []byte, number protowire.Number, stored *message.Stored, d delivery) []byte {
	err := broker.AsRocketMQ(stored, &o.payload)
	if err != nil {
		o.payload.Convert(&message.Message{Body: stored.Payload})
	} else {
		err = o.payload.Inflate()
	}
	sent := o.payload.Sent()
	o.head, o.system = appendPair(o.head[:0], messageTopic, o.topic.GetResourceNamespace(), o.topic.GetName()), o.system[:0]
	if err != nil {
		o.head = appendPair(o.head, messageProperties, message.UndecodedHeader, strings.ToValidUTF8(err.Error(), "?"))
	}
	o.addProperties(&sent, d)

	system := appendNumber(o.checksum.appendDigest(o.system, sent.Body), systemEncoding, int64(pb.Encoding_IDENTITY))
	system = appendTime(appendTime(system, systemBornAt, sent.BornAtMs), systemStoredAt, stored.StoredAtMs)
	system = appendNumber(appendNumber(system, systemQueue, int64(d.queue)), systemOffset, stored.Offset)
	o.system = appendBytes(appendNumber(system, systemAttempt, int64(max(d.attempt, 1))), systemHandle, d.handle)

	dst = appendLength(dst, number, len(o.head)+2+protowire.SizeBytes(len(o.system))+protowire.SizeBytes(len(sent.Body)))
	return appendBytes(appendBytes(append(dst, o.head...), messageSystem, o.system), messageBody, sent.Body)
}

func (o *outgoing) addProperties(sent *format.Sent, d delivery) {
	var origin []byte
	kind, hasHost := pb.MessageType_NORMAL, false
	o.id = nil
	for name, value := range sent.Properties.All {
		switch value = asText(value); string(name) {
		case message.IDHeader:
			o.id = value
		case message.TagHeader:
			o.system = appendBytes(o.system, systemTag, value)
		case message.KeyHeader:
			for key := range bytes.FieldsFuncSeq(value, func(r rune) bool { return r == ' ' }) {
				o.system = appendBytes(o.system, systemKeys, key)
			}
		case format.PropertyMessageGroup:
			o.system, kind = appendBytes(o.system, systemGroup, value), max(kind, pb.MessageType_FIFO)
		case propertyBornHost:
			o.system, hasHost = appendBytes(o.system, systemBornHost, value), true
		case propertyTrace:
			o.system = appendBytes(o.system, systemTrace, value)
		case format.PropertyDeliverAtMs:
			if ms, err := strconv.ParseInt(borrow(value), 10, 64); err == nil {
				o.system, kind = appendTime(o.system, systemDeliverAt, ms), max(kind, pb.MessageType_DELAY)
			}
		case format.PropertyProducerGroup:
			kind = pb.MessageType_TRANSACTION
		case format.PropertyRetryTopic:
			origin = value
		default:
			if bytes.Equal(value, emptyValue) {
				value = nil
			}
			if !isSystemProperty(name) {
				o.head = appendPair(o.head, messageProperties, asText(name), value)
			}
		}
	}
	if o.id == nil { // as a remoting client makes one, but the same on every node
		o.id = format.AppendMessageID(nil, format.Host{}, d.locator)
	}
	if host := sent.BornHost.Addr(); !hasHost && host != netip.IPv4Unspecified() {
		var room [48]byte
		o.system = appendBytes(o.system, systemBornHost, host.AppendTo(room[:0]))
	}
	if origin != nil && strings.HasPrefix(o.topic.GetName(), catalog.DeadLetterPrefix) {
		o.system = appendPair(o.system, systemDeadLetter, origin, o.id)
	}
	o.system = appendNumber(appendBytes(o.system, systemID, o.id), systemType, int64(kind))
}

// asText escapes what a remoting producer sent that is not UTF-8, for which an SDK would drop the whole batch.
func asText(value []byte) []byte {
	if utf8.Valid(value) {
		return value
	}
	return message.AppendEscaped(nil, value)
}
