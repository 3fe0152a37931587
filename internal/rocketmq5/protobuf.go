package rocketmq5

import (
	"encoding/binary"

	"google.golang.org/protobuf/encoding/protowire"
)

// Messages are read and written by hand, so that no body or property is copied on the way.

// The numbers of the fields, as in messaging.proto.
const (
	requestMessages                               = 1
	responseStatus, responseMessage, responseTime = 1, 2, 3

	messageTopic, messageProperties, messageSystem, messageBody = 1, 2, 3, 4

	// The two fields of a resource, a map's entry, a status, a digest, a time and a dead letter's origin.
	pairFirst, pairSecond = 1, 2

	systemTag, systemKeys, systemID, systemDigest, systemEncoding, systemType = 1, 2, 3, 4, 5, 6
	systemBornAt, systemBornHost, systemStoredAt, systemDeliverAt             = 7, 8, 9, 11
	systemHandle, systemQueue, systemOffset, systemAttempt                    = 12, 13, 14, 16
	systemGroup, systemTrace, systemCheckAfter, systemDeadLetter              = 17, 18, 19, 20
)

// fields walks over an encoded message, from which it borrows.
type fields struct {
	rest []byte
	bad  bool

	number protowire.Number
	bytes  []byte // nil unless the field has a length
	value  uint64 // 0 unless it is a varint
}

func (f *fields) next() bool {
	if len(f.rest) == 0 {
		return false
	}
	number, kind, tagSize := protowire.ConsumeTag(f.rest)
	size := -1
	switch f.number, f.bytes, f.value = number, nil, 0; {
	case tagSize < 0:
	case kind == protowire.BytesType:
		f.bytes, size = protowire.ConsumeBytes(f.rest[tagSize:])
	case kind == protowire.VarintType:
		f.value, size = protowire.ConsumeVarint(f.rest[tagSize:])
	case kind != protowire.StartGroupType:
		size = protowire.ConsumeFieldValue(number, kind, f.rest[tagSize:])
	}
	if f.bad = f.bad || size < 0; f.bad {
		return false
	}
	f.rest = f.rest[tagSize+size:]
	return true
}

// pair reads the present field as a message of two texts.
func (f *fields) pair() (first, second []byte) {
	inner := fields{rest: f.bytes}
	for inner.next() {
		switch inner.number {
		case pairFirst:
			first = inner.bytes
		case pairSecond:
			second = inner.bytes
		}
	}
	f.bad = f.bad || inner.bad
	return first, second
}

// milliseconds reads the present field as a timestamp or a duration.
func (f *fields) milliseconds() int64 {
	const mostSeconds = 1 << 40 // far past any limit, and short of an overflow
	var seconds, nanoseconds int64
	inner := fields{rest: f.bytes}
	for inner.next() {
		switch inner.number {
		case pairFirst:
			seconds = max(min(int64(inner.value), mostSeconds), -mostSeconds)
		case pairSecond:
			nanoseconds = int64(int32(inner.value))
		}
	}
	f.bad = f.bad || inner.bad
	return seconds*1000 + nanoseconds/1e6
}

func appendBytes[T string | []byte](dst []byte, number protowire.Number, value T) []byte {
	return append(appendLength(dst, number, len(value)), value...)
}

func appendLength(dst []byte, number protowire.Number, length int) []byte {
	return binary.AppendUvarint(protowire.AppendTag(dst, number, protowire.BytesType), uint64(length))
}

func appendNumber(dst []byte, number protowire.Number, value int64) []byte {
	return binary.AppendUvarint(protowire.AppendTag(dst, number, protowire.VarintType), uint64(value))
}

func appendPair[T string | []byte](dst []byte, number protowire.Number, first, second T) []byte {
	dst = appendLength(dst, number, 2+protowire.SizeBytes(len(first))+protowire.SizeBytes(len(second)))
	return appendBytes(appendBytes(dst, pairFirst, first), pairSecond, second)
}

// appendTime keeps within the years that Java's protobuf accepts, whatever a producer has claimed.
func appendTime(dst []byte, number protowire.Number, ms int64) []byte {
	const endOfYear9999 = 253402300799999
	ms = min(max(ms, 0), endOfYear9999)
	seconds, nanoseconds := ms/1000, ms%1000*1e6
	dst = appendLength(dst, number, 2+protowire.SizeVarint(uint64(seconds))+protowire.SizeVarint(uint64(nanoseconds)))
	return appendNumber(appendNumber(dst, pairFirst, seconds), pairSecond, nanoseconds)
}
