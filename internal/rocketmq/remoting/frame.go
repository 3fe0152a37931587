// Package remoting reads and writes the frames of RocketMQ's remoting protocol,
// with JSON or binary headers, without allocating. It imports nothing of plaitmq
// and does no I/O.
package remoting

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
)

const (
	// PrefixBytes is the length word, the header's format and the header's length.
	PrefixBytes = 8
	// MaxFrameBytes is the limit of the Java client, the prefix included.
	MaxFrameBytes = 16 << 20
	// MaxHeaderBytes leaves room for the largest properties with every byte escaped.
	MaxHeaderBytes = 256 << 10
	// MaxFields bounds the named values in a header.
	MaxFields = 64
)

// Format is how a header is encoded.
type Format uint8

// The header formats.
const (
	JSON   Format = 0
	Binary Format = 1
)

// Bits of Header.Flag.
const (
	FlagResponse = 1
	FlagOneWay   = 2
)

// ErrMalformed marks bytes that are not a frame. The stream cannot be trusted after it.
var ErrMalformed = errors.New("malformed frame")

var be = binary.BigEndian

// Header is the fixed part of a request or response.
type Header struct {
	Format   Format
	Language Language
	Code     int32
	Version  int32
	Opaque   int32 // the request's id, which its response repeats
	Flag     int32
}

// Field is one named value of a header. Numbers and booleans are text too.
type Field struct{ Name, Value []byte }

// Frame is a decoded frame. It borrows the bytes that it was decoded from.
type Frame struct {
	Header
	Remark []byte
	Fields []Field
	Body   []byte
}

// Sizes checks the first PrefixBytes of a frame, and returns where its header
// ends and where the frame does.
func Sizes(prefix []byte) (headerEnd, frameEnd int, err error) {
	length, header := int64(be.Uint32(prefix))+4, int64(be.Uint32(prefix[4:])&0xffffff)
	switch {
	case Format(prefix[4]) > Binary:
		return 0, 0, fmt.Errorf("%w: it starts with %q; this port speaks RocketMQ remoting, and no TLS under --tls off",
			ErrMalformed, prefix[:PrefixBytes])
	case length > MaxFrameBytes:
		return 0, 0, fmt.Errorf("%w: %d bytes, limit %d", ErrMalformed, length, MaxFrameBytes)
	case header > MaxHeaderBytes:
		return 0, 0, fmt.Errorf("%w: a header of %d bytes, limit %d", ErrMalformed, header, MaxHeaderBytes)
	case PrefixBytes+header > length:
		return 0, 0, fmt.Errorf("%w: a header of %d bytes in a frame of %d", ErrMalformed, header, length)
	}
	return PrefixBytes + int(header), int(length), nil
}

// Decode points f at data, which holds a frame at least to the end of its header;
// f.Body is as much of the body as is there. It reuses the memory of f.Fields.
// JSON strings are unescaped in place, so the same bytes cannot be decoded twice.
func (f *Frame) Decode(data []byte) error {
	if len(data) < PrefixBytes {
		return errTruncated
	}
	headerEnd, frameEnd, err := Sizes(data)
	if err != nil {
		return err
	}
	if len(data) < headerEnd {
		return errTruncated
	}
	f.Header = Header{Format: Format(data[4])}
	f.Remark, f.Fields, f.Body = nil, f.Fields[:0], data[headerEnd:min(frameEnd, len(data))]
	if f.Format == Binary {
		return f.decodeBinary(data[PrefixBytes:headerEnd])
	}
	return f.decodeJSON(data[PrefixBytes:headerEnd])
}

var (
	errTruncated     = fmt.Errorf("%w: the header is cut short", ErrMalformed)
	errTooManyFields = fmt.Errorf("%w: more than %d header fields", ErrMalformed, MaxFields)
)

func (f *Frame) decodeBinary(header []byte) error {
	const fixedLen = 13
	if len(header) < fixedLen {
		return errTruncated
	}
	f.Code = int32(be.Uint16(header))
	f.Language = Language(header[2])
	f.Version = int32(be.Uint16(header[3:]))
	f.Opaque = int32(be.Uint32(header[5:]))
	f.Flag = int32(be.Uint32(header[9:]))
	remark, rest, ok := cutSized(header[fixedLen:])
	if !ok {
		return errTruncated
	}
	f.Remark = remark
	fields, _, ok := cutSized(rest)
	if !ok {
		return errTruncated
	}
	for len(fields) > 0 {
		if len(fields) < 2 || int(be.Uint16(fields)) > len(fields)-2 {
			return errTruncated
		}
		nameEnd := 2 + int(be.Uint16(fields))
		field := Field{Name: fields[2:nameEnd]}
		if field.Value, fields, ok = cutSized(fields[nameEnd:]); !ok {
			return errTruncated
		}
		if len(f.Fields) == MaxFields {
			return errTooManyFields
		}
		f.Fields = append(f.Fields, field)
	}
	return nil
}

// cutSized splits off bytes that follow their 32-bit length.
func cutSized(data []byte) (value, rest []byte, ok bool) {
	if len(data) < 4 || int64(be.Uint32(data)) > int64(len(data)-4) {
		return nil, nil, false
	}
	end := 4 + int(be.Uint32(data))
	return data[4:end], data[end:], true
}

// Get returns the value of the last field with this name, or nil.
func (f *Frame) Get(name string) []byte {
	for _, field := range slices.Backward(f.Fields) {
		if string(field.Name) == name {
			return field.Value
		}
	}
	return nil
}

// ParseInt reads a decimal number with an optional minus sign.
func ParseInt(text []byte) (n int64, ok bool) {
	negative := len(text) > 0 && text[0] == '-'
	if negative {
		text = text[1:]
	}
	if len(text) == 0 || len(text) > 19 {
		return 0, false
	}
	var size uint64
	for _, c := range text {
		if c-'0' > 9 {
			return 0, false
		}
		size = size*10 + uint64(c-'0')
	}
	if negative {
		return -int64(size), size <= -math.MinInt64
	}
	return int64(size), size <= math.MaxInt64
}
