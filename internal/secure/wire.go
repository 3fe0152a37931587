package secure

import (
	"errors"
	"io"
	"net"
	"sync"
	"syscall"
	"time"
)

const (
	// chunkBytes is how much is encrypted at a time, and so the most that waits here for a slow reader.
	chunkBytes = 64 << 10
	// maxUnsentBytes leaves room for the records' own bytes, and for answers to key updates.
	maxUnsentBytes = chunkBytes + 4<<10
)

var chunks = sync.Pool{New: func() any { return new(make([]byte, maxUnsentBytes)) }}

// wire is what crypto/tls takes for the socket. Once the handshake is over it never blocks:
// a read that finds nothing returns EAGAIN, which crypto/tls survives, and a write is only noted.
type wire struct {
	net.Conn
	established bool

	// These belong to the reader.
	fd        int
	drained   bool // the socket had less than was asked for
	satisfied bool // the reader has something to return

	mu     sync.Mutex
	chunk  *[]byte // held only while there is something to send
	unsent []byte  // within chunk
}

func (w *wire) Read(into []byte) (int, error) {
	if !w.established {
		return w.Conn.Read(into)
	} else if w.drained && w.satisfied {
		return 0, syscall.EAGAIN // most likely, and it saves a system call
	}
	for {
		switch n, err := syscall.Read(w.fd, into); {
		case n > 0:
			w.drained = n < len(into)
			return n, nil
		case err == nil:
			return 0, io.EOF
		case !errors.Is(err, syscall.EINTR):
			return 0, err
		}
	}
}

func (w *wire) Write(records []byte) (int, error) {
	if !w.established {
		return w.Conn.Write(records)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.chunk == nil {
		w.chunk = chunks.Get().(*[]byte)
		w.unsent = (*w.chunk)[:0]
	}
	if len(w.unsent)+len(records) > maxUnsentBytes {
		return 0, errors.New("the peer asks for TLS key updates and does not read them")
	}
	w.unsent = append(w.unsent, records...)
	return len(records), nil
}

// send returns how much the socket did not take, with the reason.
func (w *wire) send(fd int) (unsent int, _ error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.unsent) > 0 {
		n, err := syscall.Write(fd, w.unsent)
		if err != nil && !errors.Is(err, syscall.EINTR) {
			return len(w.unsent), err
		}
		w.unsent = w.unsent[max(n, 0):]
	}
	if w.chunk != nil {
		chunks.Put(w.chunk)
	}
	w.chunk, w.unsent = nil, nil
	return 0, nil
}

// SetWriteDeadline does nothing. crypto/tls sets one around close_notify, and leaves it expired.
func (*wire) SetWriteDeadline(time.Time) error { return nil }
