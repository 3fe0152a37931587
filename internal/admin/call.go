package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/plaitmq/plaitmq/api"
	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/budget"
)

var errBusy = fmt.Errorf("%w: too many API calls are in progress; try again", broker.ErrUnavailable)

// call is the state of one API request.
type call struct {
	session    *broker.Session
	remote     string
	clientName string // for rate limits
	memory     *budget.Pool
	held       int
	stall      budget.Stall
	packed     *pb.PackedMessages // of its answer, or nil

	mu         sync.Mutex
	connection *http.ResponseController // nil once the request is over, when it must not be touched
}

type callKey struct{}

func callOf(ctx context.Context) *call { return ctx.Value(callKey{}).(*call) }

func sessionOf(ctx context.Context) *broker.Session { return callOf(ctx).session }

// admit gives a request its session and its share of memory. One without a login gets neither.
func admit(b *broker.Broker, memory *budget.Pool, next http.Handler) http.Handler {
	d := newDoor(b)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		who, err := d.identify(r)
		if err == nil {
			err = d.mayServe(r.URL.Path)
		}
		if err != nil {
			d.refuse(w, r, err)
			return
		}
		c := &call{session: b.Session(who), remote: r.RemoteAddr, memory: memory, connection: http.NewResponseController(w)}
		c.clientName, c.stall.Evict = clientName(r), c.cutOff
		defer c.finish()
		if err := c.take(callBytes); err != nil {
			_ = d.refusals.Write(w, r, connectError(err))
			return
		}
		if r.ContentLength > int64(maxRequestBytes(b)) { // Connect refuses it, with a code that also stands for "try later"
			w.Header().Set(api.TooLargeHeader, "true")
		}
		memory.Stalled(&c.stall)
		r = r.WithContext(context.WithValue(r.Context(), callKey{}, c))
		r.Body = countedBody{r.Body, c}
		next.ServeHTTP(w, r)
	})
}

// supervisor bounds a handler's time, lets it return the broker's errors as they are, and keeps
// its call from counting as stalled while it runs. Before and after, a call waits for its client.
type supervisor struct {
	logger *slog.Logger
	limits limits
}

func (s supervisor) WrapUnary(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
		c := callOf(ctx)
		c.memory.Resumed(&c.stall)
		defer c.memory.Stalled(&c.stall)
		ctx, cancel := context.WithTimeout(ctx, s.limits.call)
		defer cancel()
		response, err := next(ctx, request)
		if err != nil {
			return nil, s.translate(err, request.Spec(), request.Peer())
		}
		return response, nil
	}
}

func (s supervisor) WrapStreamingHandler(next connect.StreamingHandlerFunc) connect.StreamingHandlerFunc {
	return func(ctx context.Context, conn connect.StreamingHandlerConn) error {
		stream := &supervisedStream{conn, callOf(ctx), s.limits.answer}
		defer stream.awaitClient()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer stream.call.session.OnLogout(func(error) { cancel() })()
		if err := next(ctx, stream); errors.Is(err, context.Canceled) {
			return s.translate(cmp.Or(stream.call.session.LoggedIn(), err), conn.Spec(), conn.Peer())
		} else if err != nil {
			return s.translate(err, conn.Spec(), conn.Peer())
		}
		return nil
	}
}

func (supervisor) WrapStreamingClient(next connect.StreamingClientFunc) connect.StreamingClientFunc {
	return next
}

// supervisedStream lasts for as long as its client takes each answer in time.
type supervisedStream struct {
	connect.StreamingHandlerConn
	call     *call
	patience time.Duration
}

func (s *supervisedStream) Receive(request any) error {
	defer s.work()
	return s.StreamingHandlerConn.Receive(request)
}

func (s *supervisedStream) Send(answer any) error {
	s.awaitClient()
	defer s.work()
	return s.StreamingHandlerConn.Send(answer)
}

// Setting a deadline fails only on a broken connection, which the next write reports.

func (s *supervisedStream) awaitClient() {
	_ = s.call.connection.SetWriteDeadline(time.Now().Add(s.patience))
	s.call.memory.Stalled(&s.call.stall)
}

func (s *supervisedStream) work() {
	s.call.memory.Resumed(&s.call.stall)
	_ = s.call.connection.SetWriteDeadline(time.Time{})
}

// hold is take for a part of the answer.
func (c *call) hold(part proto.Message) error { return c.take(proto.Size(part)) }

// take holds bytes until the call ends. Only the call's goroutine uses it.
func (c *call) take(bytes int) error {
	if !c.memory.TryTake(bytes) {
		return errBusy
	}
	c.held += bytes
	return nil
}

// resize changes one part of what the call holds, and waits for room.
func (c *call) resize(ctx context.Context, part *int, bytes int) error {
	if bytes <= *part {
		c.memory.Give(*part - bytes)
	} else if c.memory.Take(ctx, bytes-*part) != nil {
		return errBusy
	}
	c.held, *part = c.held+bytes-*part, bytes
	return nil
}

func (c *call) cutOff() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.connection != nil {
		_ = c.connection.SetReadDeadline(time.Now())
		_ = c.connection.SetWriteDeadline(time.Now())
	}
}

func (c *call) giveBack() {
	c.memory.Resumed(&c.stall)
	c.memory.Give(c.held)
	c.held = 0
}

func (c *call) finish() {
	if c.giveBack(); c.packed != nil {
		packedPool.Put(c.packed)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.connection = nil
}

// countedBody pays for bytes as they arrive, so a stalled upload holds only what it sent.
type countedBody struct {
	io.ReadCloser
	call *call
}

func (b countedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if busy := b.call.take(n); busy != nil {
		return 0, connectError(busy)
	}
	return n, err
}
