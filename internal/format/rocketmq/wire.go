package rocketmq

import (
	"encoding/hex"
	"fmt"
)

const (
	recordMagic = 0xDAA320A7
	// recordFixedLen counts all of a wire record but its producer's address, body,
	// topic and properties.
	recordFixedLen = 87

	// region goes in front of a message's own properties. Without one, Java 5.x consumers send no traces.
	region = propertyRegion + "\x01DefaultRegion\x02"

	// MaxTopicBytes is the longest topic name that every client reads from a record.
	MaxTopicBytes = 127
	// MaxRecordGrowth is the most by which a wire record exceeds its payload.
	MaxRecordGrowth = recordFixedLen - fixedLen + MaxTopicBytes + len(region)
)

// Host is an IPv4 address and a 32-bit port, as records and message ids hold them.
type Host [8]byte

// NewHost returns the Host of an address and port.
func NewHost(ip [4]byte, port uint16) Host {
	return Host{ip[0], ip[1], ip[2], ip[3], 0, 0, byte(port >> 8), byte(port)}
}

// Place says where a message is stored, in the terms of RocketMQ clients.
type Place struct {
	Topic      string // at most MaxTopicBytes
	Queue      int32
	Offset     int64
	Locator    int64 // the commitLogOffset
	StoredAtMs int64
	StoreHost  Host
	// Redeliveries, of a message on lease, are added to its reconsumeTimes.
	Redeliveries int32
}

// AppendRecord adds the message to dst in the form that pulls and lookups return.
func (p *Payload) AppendRecord(dst []byte, at *Place) []byte {
	added := region
	if len(p.properties)+len(region) > MaxPropertiesBytes {
		added = ""
	}
	size := recordFixedLen + len(p.bornIP) + len(p.body) + len(at.Topic) + len(added) + len(p.properties)
	dst = be.AppendUint32(dst, uint32(size))
	dst = be.AppendUint32(dst, recordMagic)
	dst = be.AppendUint32(dst, p.crc)
	dst = be.AppendUint32(dst, uint32(at.Queue))
	dst = be.AppendUint32(dst, be.Uint32(p.fixed[atFlag:]))
	dst = be.AppendUint64(dst, uint64(at.Offset))
	dst = be.AppendUint64(dst, uint64(at.Locator))
	dst = be.AppendUint32(dst, uint32(p.sysFlag))
	dst = be.AppendUint64(dst, be.Uint64(p.fixed[atBornAt:]))
	dst = append(dst, p.bornIP...)
	dst = be.AppendUint32(dst, uint32(be.Uint16(p.fixed[atBornPort:])))
	dst = be.AppendUint64(dst, uint64(at.StoredAtMs))
	dst = append(dst, at.StoreHost[:]...)
	dst = be.AppendUint32(dst, be.Uint32(p.fixed[atReconsumeTimes:])+uint32(at.Redeliveries))
	dst = be.AppendUint64(dst, 0) // the half message that this one came from
	dst = append(be.AppendUint32(dst, uint32(len(p.body))), p.body...)
	dst = append(append(dst, byte(len(at.Topic))), at.Topic...)
	dst = be.AppendUint16(dst, uint16(len(added)+len(p.properties)))
	return append(append(dst, added...), p.properties...)
}

// AppendMessageID adds the id by which a client looks a message up, its offsetMsgId.
func AppendMessageID(dst []byte, storeHost Host, locator int64) []byte {
	const digits = "0123456789ABCDEF"
	var id [16]byte
	copy(id[:], storeHost[:])
	be.PutUint64(id[8:], uint64(locator))
	var text [32]byte
	for i, b := range id {
		text[2*i], text[2*i+1] = digits[b>>4], digits[b&0xf]
	}
	return append(dst, text[:]...)
}

// LocatorOfID reads an offsetMsgId, whose host may be IPv4 or IPv6.
func LocatorOfID(id string) (locator int64, ok bool) {
	raw, err := hex.DecodeString(id)
	if err != nil || len(raw) != 16 && len(raw) != 28 {
		return 0, false
	}
	return int64(be.Uint64(raw[len(raw)-8:])), true
}

// NextInBatch sets m's flag, body and properties from the first message in the
// body of a batch send, and returns what follows it.
func (m *Sent) NextInBatch(batch []byte) (rest []byte, err error) {
	// A size, two unused words and the flag come before the body's length.
	const atBatchFlag, atBodyLen, atBody = 12, 16, 20
	if len(batch) < atBody+2 || int64(be.Uint32(batch[atBodyLen:])) > int64(len(batch)-atBody-2) {
		return nil, fmt.Errorf("%w: the batch ends inside a body", ErrMalformed)
	}
	bodyEnd := atBody + int(be.Uint32(batch[atBodyLen:]))
	end := bodyEnd + 2 + int(be.Uint16(batch[bodyEnd:]))
	if end > len(batch) {
		return nil, fmt.Errorf("%w: the batch ends inside a message's properties", ErrMalformed)
	}
	m.Flag = int32(be.Uint32(batch[atBatchFlag:]))
	m.Body = batch[atBody:bodyEnd]
	m.Properties.Parse(batch[bodyEnd+2 : end])
	return batch[end:], nil
}
