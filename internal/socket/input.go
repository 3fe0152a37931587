package socket

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"syscall"

	"github.com/plaitmq/plaitmq/internal/budget"
)

// smallReadBytes is the buffer of a connection that the budget has no full one for.
const smallReadBytes = 4 << 10

// Input reads a socket into a buffer that it holds only while there are bytes in it.
type Input struct {
	// Data is what has been read. Its user moves what it has not used to the front.
	Data []byte
	// Reads counts signs of life, for any goroutine.
	Reads atomic.Uint64
	// Small keeps a client that has not logged in from taking a full buffer.
	Small bool

	conn   *Conn
	budget *budget.Pool
	size   int
	read   func(fd uintptr) bool // readNow, bound once
	pooled *[]byte
	err    error
}

// Init sets the size of a full buffer, which is a power of two.
func (in *Input) Init(conn *Conn, pool *budget.Pool, size int) {
	in.conn, in.budget, in.size, in.read = conn, pool, size, in.readNow
}

// Fill waits for more bytes. There must be room for some.
func (in *Input) Fill() error {
	if err := in.conn.raw.Read(in.read); err != nil {
		return err
	}
	in.Reads.Add(1)
	return in.err
}

// Grow waits for a full buffer in the place of a small one.
func (in *Input) Grow(ctx context.Context) error {
	if in.pooled != nil {
		return nil
	}
	err := in.budget.Take(ctx, in.size)
	if err == nil {
		in.useFull()
	}
	return err
}

func (in *Input) useFull() {
	in.pooled = TakeBuffer(in.size)
	in.Data = append((*in.pooled)[:0], in.Data...)
}

func (in *Input) readNow(fd uintptr) (done bool) {
	switch {
	case in.Data != nil:
	case !in.Small && in.budget.TryTake(in.size):
		in.useFull()
	default:
		in.Data = make([]byte, 0, smallReadBytes)
	}
	for {
		n, err := in.conn.read(int(fd), in.Data[len(in.Data):cap(in.Data)])
		switch {
		case n > 0:
			in.Data = in.Data[:len(in.Data)+n]
		case err == nil:
			in.err = io.EOF
		case errors.Is(err, syscall.EAGAIN):
			if len(in.Data) == 0 {
				in.Release()
			}
			return false
		case errors.Is(err, syscall.EINTR):
			continue
		default:
			in.err = err
		}
		return true
	}
}

// Release gives up the buffer, with what is in it.
func (in *Input) Release() {
	if in.pooled != nil {
		GiveBuffer(in.pooled)
		in.budget.Give(in.size)
	}
	in.Data, in.pooled = nil, nil
}

// UseBudget gives the input another budget and size of buffer. It keeps the bytes of Data, but not their memory.
func (in *Input) UseBudget(pool *budget.Pool, size int) {
	kept := append([]byte(nil), in.Data...)
	in.Release()
	in.Data, in.budget, in.size = kept, pool, size
}
