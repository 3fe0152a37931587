package admin

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"connectrpc.com/connect"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/pipe"
)

var frames = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// sendPipe serves Send on upgraded connections.
type sendPipe struct {
	*service
	supervisor supervisor
}

func (p sendPipe) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Upgrade") != pipe.Protocol || r.ProtoMajor != 1 {
		w.Header().Set("Upgrade", pipe.Protocol)
		http.Error(w, "this path only upgrades HTTP/1.1 to "+pipe.Protocol, http.StatusUpgradeRequired)
		return
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer func() { _ = conn.Close() }()
	defer callOf(r.Context()).giveBack() // first, so that whoever sees the end finds the room
	// The HTTP server has let go of the connection, and so does not end it when it closes.
	ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancel()
	watcher.Go(func() {
		select {
		case <-p.closing:
			_ = conn.SetReadDeadline(time.Now())
			select {
			case <-time.After(shutdownGrace):
			case <-ctx.Done():
			}
			_ = conn.Close()
			cancel()
		case <-ctx.Done():
		}
	})
	_, err = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+pipe.Protocol+"\r\n\r\n")
	for extended := (time.Time{}); err == nil; {
		// A timer for each request would cost a lone sender a tenth of its time.
		if now := time.Now(); now.Sub(extended) > p.supervisor.limits.answer/100 {
			extended = now
			_ = conn.SetDeadline(now.Add(p.supervisor.limits.answer)) // on a broken connection, the read fails too
		}
		err = p.serveOne(ctx, conn, buffered.Reader)
	}
}

// serveOne returns an error if the connection is of no further use.
func (p sendPipe) serveOne(ctx context.Context, conn net.Conn, from *bufio.Reader) error {
	c := callOf(ctx)
	c.giveBack()
	select {
	case <-p.closing:
		return net.ErrClosed
	default:
	}
	rest, err := pipe.Next(from)
	if err != nil {
		return err
	}
	frame := frames.Get().(*bytes.Buffer)
	defer frames.Put(frame)
	c.memory.Stalled(&c.stall)
	readErr := c.take(callBytes)
	if readErr == nil {
		readErr = pipe.ReadFrame(countedBody{io.NopCloser(rest), c}, frame, maxRequestBytes(p.broker))
	}
	c.memory.Resumed(&c.stall)

	var response *pb.SendResponse
	switch {
	case readErr == nil:
		response, err = p.sendFrame(ctx, frame.Bytes())
	case errors.Is(readErr, pipe.ErrTooLarge):
		err = fmt.Errorf("request %w: %s", broker.ErrTooLarge, readErr.Error())
	case errors.Is(readErr, errBusy):
		err = errBusy
	default:
		return readErr
	}
	var failure *connect.Error
	if err != nil {
		failure, _ = errors.AsType[*connect.Error](p.supervisor.translate(err, connect.Spec{Procedure: pipe.Path}, connect.Peer{Addr: c.remote}))
	}
	answer, err := pipe.Answer(response, failure)
	if err == nil {
		c.memory.Stalled(&c.stall)
		_, err = conn.Write(answer)
	}
	if failure != nil && failure.Code() == connect.CodeUnauthenticated {
		return failure
	}
	// A client reads only once it has written, and to close with its bytes unread would lose it the answer.
	if err == nil && readErr != nil {
		c.giveBack()
		*frame = bytes.Buffer{}
		_, err = io.Copy(io.Discard, rest)
	}
	return err
}

func (p sendPipe) sendFrame(ctx context.Context, frame []byte) (*pb.SendResponse, error) {
	if err := sessionOf(ctx).LoggedIn(); err != nil {
		return nil, err
	}
	request, err := pipe.ParseRequest(frame, binaryCodec{}.Unmarshal)
	if err != nil {
		return nil, invalid("%v", err)
	}
	return p.Send(ctx, request) // a shard answers every command, if only to say that it cannot
}
