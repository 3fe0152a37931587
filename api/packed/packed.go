// Package packed writes and reads the native API's PackedMessages. It imports only the generated API.
//
// The bodies follow each other in `bodies`. For each message `heads` has, as unsigned varints:
//
//	queue, offset
//	the time of storing, in Unix milliseconds
//	how many messages back the one is that it is behind, or 0
//	the body's length plus 1, or 0 if it is null
//	identity, id, key and tag, each a length and then that many bytes
//	the number of headers, and for each its name and value in the same way
//
// The key is the order key if there is one. Nothing is escaped, so a text need not be UTF-8.
package packed

import (
	"encoding/binary"
	"errors"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
)

// Head is a message but for its headers and body.
type Head[Text string | []byte] struct {
	Queue                  int
	Offset, StoredAtMs     int64
	Back                   int
	Identity, ID, Key, Tag Text
	HeaderCount            int
}

// Append adds a message, whose headers must follow with AppendHeader.
func Append(to *pb.PackedMessages, h *Head[[]byte], body []byte) {
	size := len(body) + 1
	if body == nil {
		size = 0
	}
	heads := to.Heads
	for _, number := range [...]int64{int64(h.Queue), h.Offset, h.StoredAtMs, int64(h.Back), int64(size)} {
		heads = binary.AppendUvarint(heads, uint64(number))
	}
	heads = appendText(appendText(appendText(appendText(heads, h.Identity), h.ID), h.Key), h.Tag)
	to.Heads, to.Bodies = binary.AppendUvarint(heads, uint64(h.HeaderCount)), append(to.Bodies, body...)
	to.Count++
}

// AppendHeader adds a header to the last message.
func AppendHeader(to *pb.PackedMessages, name, value []byte) {
	to.Heads = appendText(appendText(to.Heads, name), value)
}

func appendText(dst, text []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(text))), text...)
}

// ErrMalformed means that the parts do not add up.
var ErrMalformed = errors.New("the packed messages are malformed")

// leastHeadBytes has a byte for each field.
const leastHeadBytes = 10

// Reader takes messages out in order. Their texts share one string, and their bodies are borrowed.
type Reader struct {
	heads  string
	bodies []byte
	index  int
	bad    bool
}

// NewReader returns the number of messages too.
func NewReader(from *pb.PackedMessages) (Reader, int) {
	r, count := Reader{heads: string(from.GetHeads()), bodies: from.GetBodies()}, int(from.GetCount())
	if r.bad = count < 0 || count > len(r.heads)/leastHeadBytes; r.bad {
		count = 0
	}
	return r, count
}

// Next fills h. The headers are nil if there are none, and have the last value of a name that is repeated.
func (r *Reader) Next(h *Head[string]) (headers map[string]string, body []byte) {
	h.Queue, h.Offset, h.StoredAtMs = int(r.number()), int64(r.number()), int64(r.number())
	h.Back = r.upTo(r.index)
	if size := r.upTo(len(r.bodies)+1) - 1; size > 0 {
		body, r.bodies = r.bodies[:size:size], r.bodies[size:]
	} else if size == 0 {
		body = []byte{}
	}
	h.Identity, h.ID, h.Key, h.Tag = r.text(), r.text(), r.text(), r.text()
	if h.HeaderCount = r.upTo(len(r.heads) / 2); h.HeaderCount > 0 {
		headers = make(map[string]string, h.HeaderCount)
	}
	for range h.HeaderCount {
		name := r.text()
		headers[name] = r.text()
	}
	r.index++
	return headers, body
}

// Err is for after the last message.
func (r *Reader) Err() error {
	if r.bad || len(r.heads)+len(r.bodies) > 0 {
		return ErrMalformed
	}
	return nil
}

func (r *Reader) number() (value uint64) {
	for i := range min(len(r.heads), binary.MaxVarintLen64) {
		b := r.heads[i]
		if value |= uint64(b&0x7f) << (7 * i); b < 0x80 {
			r.heads = r.heads[i+1:]
			return value
		}
	}
	r.bad = true
	return 0
}

func (r *Reader) upTo(most int) int {
	if value := r.number(); value <= uint64(most) {
		return int(value)
	}
	r.bad = true
	return 0
}

func (r *Reader) text() (text string) {
	if length := r.number(); length <= uint64(len(r.heads)) {
		text, r.heads = r.heads[:length], r.heads[length:]
	} else {
		r.bad = true
	}
	return text
}
