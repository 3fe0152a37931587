// Package wire is as much of RocketMQ's remoting protocol, and of gRPC, as the generator and the ceiling need.
// It imports nothing of plaitmq, so that a mistake in the broker's codec cannot cancel itself out.
package wire

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"strconv"
	"time"
)

// Request codes.
const (
	Pull        = 11
	Commit      = 15
	CreateTopic = 17
	MaxOffset   = 30
	Verdict     = 37
	Route       = 105
	CreateGroup = 200
	Send        = 310
	SendBatch   = 320
	Pop         = 200050
	Ack         = 200051
)

// Response codes.
const (
	Success      = 0
	Unsupported  = 3
	NothingNew   = 19
	NoMatch      = 20
	PollTimedOut = 210
)

// Values of a header's flag.
const (
	Request  = 0
	Response = 1
	OneWay   = 2
)

const (
	maxFrameBytes = 1 << 20
	silenceLimit  = 30 * time.Second // longer than a long poll
	clientVersion = "515"            // Java client 5.5.1
)

// Conn reads frames and gathers frames to write. One goroutine may read while another writes.
type Conn struct {
	net.Conn
	in *bufio.Reader
	// Out is what Flush will write. Between Begin and End, append `"name":"value"` pairs to it.
	Out   []byte
	start int
	// Written counts the bytes that Flush has written.
	Written int64
}

// NewConn wraps a socket.
func NewConn(socket net.Conn) *Conn { return NewSmallConn(socket, maxFrameBytes) }

// NewSmallConn wraps a socket whose frames have at most so many bytes.
func NewSmallConn(socket net.Conn, frameBytes int) *Conn {
	return &Conn{Conn: socket, in: bufio.NewReaderSize(socket, frameBytes)}
}

// Begin starts a frame with a JSON header, laid out as the Java client does.
func (c *Conn) Begin(code int64) {
	c.start = len(c.Out)
	c.Out = append(c.Out, "\x00\x00\x00\x00\x00\x00\x00\x00"+`{"code":`...)
	c.Out = append(strconv.AppendInt(c.Out, code, 10), `,"extFields":{`...)
}

// End finishes the frame, and copies body.
func (c *Conn) End(flag, opaque int64, body []byte) {
	out := strconv.AppendInt(append(c.Out, `},"flag":`...), flag, 10)
	out = strconv.AppendInt(append(out, `,"language":"JAVA","opaque":`...), opaque, 10)
	out = append(out, `,"serializeTypeCurrentRPC":"JSON","version":`+clientVersion+`}`...)
	headerBytes := len(out) - c.start - 8
	binary.BigEndian.PutUint32(out[c.start:], uint32(4+headerBytes+len(body)))
	binary.BigEndian.PutUint32(out[c.start+4:], uint32(headerBytes))
	out = append(out, body...)
	c.Out = out
}

// Flush writes the gathered frames at once. The other side then has a limited time to answer.
func (c *Conn) Flush() error {
	if len(c.Out) == 0 {
		return nil
	}
	if err := c.SetDeadline(time.Now().Add(silenceLimit)); err != nil {
		return err
	}
	n, err := c.Write(c.Out)
	c.Out, c.Written = c.Out[:0], c.Written+int64(n)
	return err
}

// Frame borrows the connection's buffer until the next call of Next.
type Frame struct{ Header, Body []byte }

// Next waits for a frame.
func (c *Conn) Next() (Frame, error) {
	prefix, err := c.in.Peek(8)
	if err != nil {
		return Frame{}, err
	}
	size, headerEnd := 4+int(binary.BigEndian.Uint32(prefix)), 8+int(binary.BigEndian.Uint32(prefix[4:]))
	if size > c.in.Size() || headerEnd > size {
		return Frame{}, fmt.Errorf("frame starting %x is above %d bytes or has no JSON header", prefix, c.in.Size())
	}
	frame, err := c.in.Peek(size)
	if err != nil {
		return Frame{}, err
	}
	_, err = c.in.Discard(size)
	return Frame{Header: frame[8:headerEnd], Body: frame[headerEnd:]}, err
}

// Buffered reports whether a whole frame has arrived, so that Next would not wait.
func (c *Conn) Buffered() bool {
	prefix, _ := c.in.Peek(min(4, c.in.Buffered())) // cannot fail, and reads nothing
	return len(prefix) == 4 && c.in.Buffered() >= 4+int(binary.BigEndian.Uint32(prefix))
}

// Number returns the header's number, quoted or not, that follows key, such as `"code":`.
// It is -1 if there is none.
func (f Frame) Number(key string) int64 {
	_, rest, _ := bytes.Cut(f.Header, []byte(key))
	number := int64(-1)
	for _, digit := range bytes.TrimPrefix(rest, []byte{'"'}) {
		if digit < '0' || digit > '9' {
			break
		}
		number = max(number, 0)*10 + int64(digit-'0')
	}
	return number
}

// Text returns the header's quoted value that follows key, such as `"msgId":"`. It must have no escapes.
func (f Frame) Text(key string) []byte {
	_, rest, _ := bytes.Cut(f.Header, []byte(key))
	text, _, _ := bytes.Cut(rest, []byte{'"'})
	return text
}

// Code is the request or response code.
func (f Frame) Code() int64 { return f.Number(`"code":`) }

// Opaque is the request's id.
func (f Frame) Opaque() int64 { return f.Number(`"opaque":`) }
