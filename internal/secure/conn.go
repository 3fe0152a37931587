package secure

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
)

// Conn is a TLS connection that can be used as a bare socket is, which a tls.Conn cannot: a write
// may go on after its deadline has passed, Close never waits, and ReadNow and WriteNow never block.
//
// After a short write, the next one must begin with the bytes that were not taken.
type Conn struct {
	net.Conn // the socket, for its addresses and deadlines; as an interface, so that io.Copy cannot go round TLS

	socket *net.TCPConn
	raw    syscall.RawConn
	wire   wire
	tls    *tls.Conn
	// ahead is how many bytes at the front of the next write are encrypted already.
	ahead  int
	resets atomic.Bool
}

// handshake takes tls.Server or tls.Client.
func handshake(ctx context.Context, socket net.Conn, side func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config) (*Conn, error) {
	tcp, isTCP := socket.(*net.TCPConn)
	if !isTCP {
		return nil, errors.New("TLS is served only on TCP")
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return nil, err
	}
	c := &Conn{Conn: tcp, socket: tcp, raw: raw, wire: wire{Conn: tcp}}
	c.tls = side(&c.wire, config)
	if err := c.tls.HandshakeContext(ctx); err != nil {
		return nil, err
	}
	c.wire.established = true
	return c, nil
}

// State describes the handshake.
func (c *Conn) State() tls.ConnectionState { return c.tls.ConnectionState() }

// Raw is for waiting until the socket is ready. Its descriptor goes to ReadNow and WriteNow.
func (c *Conn) Raw() syscall.RawConn { return c.raw }

// ReadNow is syscall.Read for the plain text, to be called within Raw().Read. It takes
// as many records as have arrived, since front ends batch what one read gives them.
func (c *Conn) ReadNow(fd int, into []byte) (n int, err error) {
	c.wire.fd, c.wire.drained = fd, false
	for n < len(into) && err == nil {
		var more int
		c.wire.satisfied = n > 0
		more, err = c.tls.Read(into[n:])
		n += more
	}
	if n > 0 || errors.Is(err, io.EOF) {
		return n, nil // an error comes again
	}
	return 0, err
}

// WriteNow is syscall.Write for the plain text, to be called within Raw().Write.
func (c *Conn) WriteNow(fd int, data []byte) (n int, err error) {
	for n < len(data) && err == nil {
		if c.ahead == 0 {
			if c.ahead, err = c.tls.Write(data[n:min(len(data), n+chunkBytes)]); err != nil {
				return n, err
			}
		}
		// What has not left is not reported as written, so that the caller comes back for it.
		var unsent int
		unsent, err = c.wire.send(fd)
		sent := min(max(c.ahead-unsent, 0), len(data)-n)
		n, c.ahead = n+sent, c.ahead-sent
	}
	return n, err
}

func (c *Conn) Read(into []byte) (n int, err error) {
	if waitErr := c.raw.Read(func(fd uintptr) bool {
		n, err = c.ReadNow(int(fd), into)
		return !errors.Is(err, syscall.EAGAIN)
	}); waitErr != nil {
		err = waitErr
	} else if n == 0 && err == nil && len(into) > 0 {
		return 0, io.EOF
	}
	return n, c.describe("read", err)
}

func (c *Conn) Write(data []byte) (n int, err error) {
	if waitErr := c.raw.Write(func(fd uintptr) bool {
		var more int
		more, err = c.WriteNow(int(fd), data[n:])
		n += more
		return !errors.Is(err, syscall.EAGAIN)
	}); waitErr != nil {
		err = waitErr
	}
	return n, c.describe("write", err)
}

// WriteBuffers is pieces.WriteTo(c), with small pieces sharing records and system calls.
func (c *Conn) WriteBuffers(pieces *net.Buffers) (written int64, err error) {
	gathered := chunks.Get().(*[]byte)
	defer chunks.Put(gathered)
	for len(*pieces) > 0 && err == nil {
		next := (*pieces)[0]
		if len(*pieces) > 1 && len(next) < chunkBytes {
			next = (*gathered)[:0]
			for i := 0; i < len(*pieces) && len(next) < chunkBytes; i++ {
				next = append(next, (*pieces)[i][:min(len((*pieces)[i]), chunkBytes-len(next))]...)
			}
		}
		var n int
		n, err = c.Write(next)
		for written += int64(n); len(*pieces) > 0 && n >= len((*pieces)[0]); *pieces = (*pieces)[1:] {
			n -= len((*pieces)[0])
		}
		if n > 0 {
			(*pieces)[0] = (*pieces)[0][n:]
		}
	}
	return written, err
}

// describe gives an error the form that a socket's has.
func (c *Conn) describe(operation string, err error) error {
	if err == nil {
		return nil
	} else if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = os.NewSyscallError(operation, errno)
	} else if waiting, ok := errors.AsType[*net.OpError](err); ok && waiting.Addr != nil {
		err = waiting.Err
	}
	return &net.OpError{Op: operation, Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
}

// SetLinger is that of net.TCPConn. A connection that is to be reset takes no leave in TLS either.
func (c *Conn) SetLinger(seconds int) error {
	c.resets.Store(seconds == 0)
	return c.socket.SetLinger(seconds)
}

// CloseWrite is that of net.TCPConn.
func (c *Conn) CloseWrite() error {
	c.takeLeave()
	return c.socket.CloseWrite()
}

// Close is that of net.TCPConn.
func (c *Conn) Close() error {
	if !c.resets.Load() {
		c.takeLeave()
	}
	return c.socket.Close()
}

// takeLeave sends close_notify if the socket has room. The end of the stream follows either way.
func (c *Conn) takeLeave() {
	_ = c.tls.CloseWrite()
	_ = c.raw.Control(func(fd uintptr) { _, _ = c.wire.send(int(fd)) })
}
