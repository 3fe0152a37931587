package admin

import (
	"context"
	"net"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/plaitmq/plaitmq/internal/socket"
)

// maxStrangerBytes is read ahead of the HTTP/2 requests of a stranger, whose bodies net/http would buffer by the megabyte.
const maxStrangerBytes = 64 << 10

// strangers is a listener that bounds the connections on which no request has logged in yet. Each takes
// a place, and so does each of its HTTP/2 requests. When there is none left, the oldest is closed.
type strangers struct {
	net.Listener
	lobby  socket.Lobby
	places int
}

func (s *strangers) Accept() (net.Conn, error) {
	conn, err := s.Listener.Accept()
	if err != nil {
		return nil, err
	}
	v := &visitor{Conn: conn, among: s}
	v.changed.L = &v.mu
	v.mu.Lock() // it may be evicted at once
	defer v.mu.Unlock()
	v.leave = s.lobby.Enter(s.places, v.evict)
	return v, nil
}

// visitor is a connection to a port that requires a login.
type visitor struct {
	net.Conn
	among *strangers
	free  atomic.Bool // it has logged in, or is closed

	mu        sync.Mutex
	changed   sync.Cond
	leave     func()
	requests  int // of HTTP/2, in progress
	readAhead int // since there were none
}

type visitorKey struct{}

// welcome lifts the bounds from the connection of a request that has logged in.
func welcome(ctx context.Context) {
	if v, is := ctx.Value(visitorKey{}).(*visitor); is && !v.free.Load() {
		v.setFree()
	}
}

func (v *visitor) setFree() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.free.Store(true)
	v.leave()
	v.changed.Broadcast()
}

func (v *visitor) evict() {
	if !v.free.Load() {
		_ = v.Close() // the server's next read reports it
	}
}

func (v *visitor) Close() error {
	v.setFree()
	return v.Conn.Close()
}

// Read waits rather than fails, as one of the requests may be about to pass.
func (v *visitor) Read(into []byte) (int, error) {
	if v.free.Load() {
		return v.Conn.Read(into)
	}
	v.mu.Lock()
	for v.readAhead >= maxStrangerBytes && !v.free.Load() {
		v.changed.Wait()
	}
	v.mu.Unlock()
	n, err := v.Conn.Read(into)
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.requests > 0 {
		v.readAhead += n
	}
	return n, err
}

func (v *visitor) countRequests(more int) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.requests += more; v.requests == 0 {
		v.readAhead = 0
		v.changed.Broadcast()
	}
}

func countStrangers(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		v, is := r.Context().Value(visitorKey{}).(*visitor)
		if !is || r.ProtoMajor == 1 || v.free.Load() {
			next.ServeHTTP(w, r)
			return
		}
		defer v.among.lobby.Enter(v.among.places, v.evict)()
		v.countRequests(1)
		defer v.countRequests(-1)
		if next.ServeHTTP(w, r); !v.free.Load() {
			_ = http.NewResponseController(w).Flush() // or it would wait for its reader without a place
		}
	})
}
