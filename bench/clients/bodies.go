package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/plaitmq/plaitmq/bench/peers"
)

// bodies are each a number, followed by random bytes that the number picks.
type bodies struct {
	size   int
	random []byte
	count  atomic.Int64
}

const numberBytes, randomStarts = 8, 1 << 16

func newBodies(size int) *bodies {
	b := &bodies{size: size, random: make([]byte, randomStarts+size)}
	_, _ = rand.Read(b.random) // it never fails
	return b
}

func (b *bodies) rest(number uint64) []byte {
	return b.random[number*257%randomStarts:][:b.size-numberBytes]
}

func (b *bodies) next() []byte {
	number := uint64(b.count.Add(1) - 1)
	return append(binary.LittleEndian.AppendUint64(make([]byte, 0, b.size), number), b.rest(number)...)
}

// readBack returns messages a second from the first one on, which leaves out joining a group.
func (b *bodies) readBack(ctx context.Context, server *peers.Server, consume func(context.Context, *peers.Server, func([]byte)) error) (float64, error) {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	errFinished, seen := errors.New("finished"), make([]atomic.Bool, b.count.Load())
	var got atomic.Int64
	var first, last atomic.Pointer[time.Time]
	err := consume(ctx, server, func(body []byte) {
		if len(body) != b.size {
			end(fmt.Errorf("a body of %d bytes came back", len(body)))
		} else if n := binary.LittleEndian.Uint64(body); n >= uint64(len(seen)) || !bytes.Equal(body[numberBytes:], b.rest(n)) || seen[n].Swap(true) {
			end(fmt.Errorf("message %d came back altered, or twice", n))
		} else if count := got.Add(1); count == 1 {
			first.Store(new(time.Now()))
		} else if count == int64(len(seen)) {
			last.Store(new(time.Now()))
			end(errFinished)
		}
	})
	if cause := context.Cause(ctx); !errors.Is(cause, errFinished) {
		return 0, fmt.Errorf("%d of %d messages came back: %w", got.Load(), len(seen), errors.Join(err, cause))
	}
	return float64(len(seen)) / last.Load().Sub(*first.Load()).Seconds(), nil
}
