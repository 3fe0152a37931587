package wire

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

const (
	firstWindow   = 65535 // HTTP/2's, until the server says otherwise
	receiveWindow = 1 << 30
	// maxRequestBytes fits in one frame, and in any stream's window.
	maxRequestBytes = 16<<10 - messagePrefix
	messagePrefix   = 5
)

// GRPCConn makes gRPC calls in plaintext HTTP/2, all from one goroutine. Calls that are made
// between two reads leave in one write.
type GRPCConn struct {
	socket   net.Conn
	in       *bufio.Reader
	out      *bufio.Writer
	framer   *http2.Framer
	encoder  *hpack.Encoder
	decoder  *hpack.Decoder
	metadata []hpack.HeaderField
	scratch  bytes.Buffer

	nextStream uint32
	streams    map[uint32]*stream
	idle       []*stream
	lent       *stream // whose bytes the last Reply borrows
	status     string  // of the last trailers, with their message
	maxStreams int
	window     int    // what may still be sent
	unreported uint32 // received since the last window update
	held       []call // for want of window or streams
}

type stream struct {
	id   int64
	open bool // it stays open, and its messages count as they come
	data []byte
}

type call struct {
	id      int64
	method  string
	request []byte
	open    bool
}

// NewGRPCConn starts HTTP/2 on a socket. metadata is names and values, which go with every call.
func NewGRPCConn(socket net.Conn, metadata ...string) (*GRPCConn, error) {
	c := &GRPCConn{
		socket: socket, in: bufio.NewReaderSize(socket, 128<<10), out: bufio.NewWriterSize(socket, 128<<10),
		nextStream: 1, streams: map[uint32]*stream{}, maxStreams: 100, window: firstWindow,
	}
	c.framer, c.encoder, c.decoder = http2.NewFramer(c.out, c.in), hpack.NewEncoder(&c.scratch), hpack.NewDecoder(4096, c.noteStatus)
	c.framer.SetReuseFrames()
	metadata = append([]string{
		":method", "POST", ":scheme", "http", ":authority", socket.RemoteAddr().String(), "content-type", "application/grpc", "te", "trailers",
	}, metadata...)
	for i := 0; i < len(metadata); i += 2 {
		c.metadata = append(c.metadata, hpack.HeaderField{Name: metadata[i], Value: metadata[i+1]})
	}
	if _, err := c.out.WriteString(http2.ClientPreface); err != nil {
		return nil, err
	}
	if err := c.framer.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: receiveWindow}); err != nil {
		return nil, err
	}
	return c, c.framer.WriteWindowUpdate(0, receiveWindow)
}

// Call adds a call with one request, which it borrows. Its Reply has the same id.
func (c *GRPCConn) Call(id int64, method string, request []byte) error {
	return c.start(call{id: id, method: method, request: request})
}

// Open is Call for a stream that neither side ends. There is a Reply whenever messages have come.
func (c *GRPCConn) Open(id int64, method string, request []byte) error {
	return c.start(call{id: id, method: method, request: request, open: true})
}

func (c *GRPCConn) start(k call) error {
	if len(k.request) > maxRequestBytes {
		return fmt.Errorf("a request of %d bytes, limit %d", len(k.request), maxRequestBytes)
	}
	if len(c.held) == 0 && c.fits(k) {
		return c.write(k)
	}
	k.request = bytes.Clone(k.request)
	c.held = append(c.held, k)
	return nil
}

func (c *GRPCConn) fits(k call) bool {
	return messagePrefix+len(k.request) <= c.window && len(c.streams) < c.maxStreams
}

func (c *GRPCConn) write(k call) error {
	c.scratch.Reset()
	_ = c.encoder.WriteField(hpack.HeaderField{Name: ":path", Value: k.method}) // a buffer takes anything
	for _, field := range c.metadata {
		_ = c.encoder.WriteField(field)
	}
	if err := c.framer.WriteHeaders(http2.HeadersFrameParam{StreamID: c.nextStream, BlockFragment: c.scratch.Bytes(), EndHeaders: true}); err != nil {
		return err
	}
	s := new(stream)
	if last := len(c.idle) - 1; last >= 0 {
		s, c.idle = c.idle[last], c.idle[:last]
	}
	s.id, s.open, c.streams[c.nextStream] = k.id, k.open, s
	c.scratch.Reset()
	data := append(binary.BigEndian.AppendUint32(append(c.scratch.AvailableBuffer(), 0), uint32(len(k.request))), k.request...)
	c.scratch.Grow(len(data))
	c.window, c.nextStream = c.window-len(data), c.nextStream+2
	return c.framer.WriteData(c.nextStream-2, !k.open, data)
}

// Flush writes the calls so far. The other side then has a limited time to answer.
func (c *GRPCConn) Flush() error {
	for ; len(c.held) > 0 && c.fits(c.held[0]); c.held = c.held[1:] {
		if err := c.write(c.held[0]); err != nil {
			return err
		}
	}
	if c.out.Buffered() == 0 {
		return nil
	}
	if err := c.socket.SetDeadline(time.Now().Add(silenceLimit)); err != nil {
		return err
	}
	return c.out.Flush()
}

// Reply is the messages of one call. It borrows them until the next call of Next.
type Reply struct {
	ID   int64
	rest []byte
}

// Message splits off the next message, if a whole one is left.
func (r *Reply) Message() (message []byte, ok bool) {
	if len(r.rest) < messagePrefix {
		return nil, false
	}
	end := messagePrefix + int(binary.BigEndian.Uint32(r.rest[1:]))
	if end > len(r.rest) {
		return nil, false
	}
	message, r.rest = r.rest[messagePrefix:end], r.rest[end:]
	return message, true
}

// Next waits for a call to end, and flushes before it waits. A call that fails is an error.
func (c *GRPCConn) Next() (Reply, error) {
	if s := c.lent; s != nil {
		if s.data, c.lent = s.data[:0], nil; !s.open {
			c.idle = append(c.idle, s)
		}
	}
	for c.lent == nil {
		if c.in.Buffered() == 0 {
			if err := c.Flush(); err != nil {
				return Reply{}, err
			}
		}
		frame, err := c.framer.ReadFrame()
		if err == nil {
			err = c.handle(frame)
		}
		if err != nil {
			return Reply{}, err
		}
	}
	return Reply{ID: c.lent.id, rest: c.lent.data}, nil
}

func (c *GRPCConn) handle(frame http2.Frame) error {
	s := c.streams[frame.Header().StreamID]
	switch f := frame.(type) {
	case *http2.DataFrame:
		return c.takeData(s, f)
	case *http2.HeadersFrame:
		return c.takeHeaders(s, f)
	case *http2.SettingsFrame:
		if f.IsAck() {
			return nil
		}
		c.maxStreams = 1 << 30
		if limit, ok := f.Value(http2.SettingMaxConcurrentStreams); ok {
			c.maxStreams = int(limit)
		}
		return c.framer.WriteSettingsAck()
	case *http2.WindowUpdateFrame:
		if f.StreamID == 0 {
			c.window += int(f.Increment)
		}
	case *http2.PingFrame:
		if !f.IsAck() {
			return c.framer.WritePing(true, f.Data)
		}
	case *http2.RSTStreamFrame:
		if s != nil {
			return fmt.Errorf("the server reset a call: %v", f.ErrCode)
		}
	case *http2.GoAwayFrame:
		return fmt.Errorf("the server is closing the connection: %v %q", f.ErrCode, f.DebugData())
	}
	return nil
}

func (c *GRPCConn) takeData(s *stream, f *http2.DataFrame) error {
	if s == nil {
		return fmt.Errorf("data for stream %d, which is not open", f.StreamID)
	}
	s.data = append(s.data, f.Data()...)
	if _, whole := (&Reply{rest: s.data}).Message(); s.open && whole {
		c.lent = s
	}
	if c.unreported += f.Length; c.unreported < receiveWindow/2 {
		return nil
	}
	increment := c.unreported
	c.unreported = 0
	return c.framer.WriteWindowUpdate(0, increment)
}

func (c *GRPCConn) takeHeaders(s *stream, f *http2.HeadersFrame) error {
	c.status = ""
	if _, err := c.decoder.Write(f.HeaderBlockFragment()); err != nil {
		return err
	}
	switch {
	case s == nil || !f.HeadersEnded():
		return fmt.Errorf("unexpected headers on stream %d", f.StreamID)
	case !f.StreamEnded():
	case c.status != "0" || s.open:
		return fmt.Errorf("a call ended with the gRPC status %q", c.status)
	default:
		c.lent = s
		delete(c.streams, f.StreamID)
	}
	return c.decoder.Close()
}

func (c *GRPCConn) noteStatus(field hpack.HeaderField) {
	if field.Name == "grpc-status" || field.Name == "grpc-message" {
		c.status += field.Value
	}
}
