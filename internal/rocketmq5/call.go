package rocketmq5

import (
	"context"
	"errors"
	"fmt"
	"path"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/plaitmq/plaitmq/internal/broker"
	pb "github.com/plaitmq/plaitmq/internal/rocketmq5/messagingpb"
)

// call is one gRPC call.
type call struct {
	ctx     context.Context
	server  *Server
	conn    *conn
	session *broker.Session
	stream  grpc.ServerStream
	frames  frameReader
	// inflated is what a send holds of the requests' budget, beside the request itself.
	inflated int
}

// errBroken means that the client can no longer be answered.
var errBroken = status.Error(codes.Canceled, "the call has ended")

func (s *Server) handler(m method) grpc.StreamHandler {
	count, limit := s.metrics.calls.WithLabelValues(path.Base(m.path)), maxControlBytes
	if m.path == pb.SendMessage {
		limit = maxSendBytes
	}
	return func(_ any, stream grpc.ServerStream) error {
		count.Inc()
		ctx := stream.Context()
		from, _ := peer.FromContext(ctx)
		c := &call{ctx: ctx, server: s, conn: from.AuthInfo.(*conn), stream: stream, frames: grpc.ServerTransportStreamFromContext(ctx).(frameReader)}
		c.session = c.conn.session

		err := c.serve(&m, limit)
		if err == nil || errors.Is(err, errBroken) {
			return err
		}
		c.logRefusal(m.path, err)
		// Every response has its status in the first field.
		refusal := s.statusOf(err)
		if err = c.reply(&pb.StatusResponse{Status: refusal}); m.stream != nil {
			// An SDK reads no status on Telemetry, and shows only why the stream ended.
			return status.Error(grpcCode(refusal.GetCode()), refusal.GetMessage())
		}
		return err
	}
}

func (c *call) serve(m *method, limit int) error {
	s := c.server
	if s.options.Broker.RequiresLogin() {
		if err := c.logIn(); err != nil {
			return err
		}
	}
	defer s.calls.Add(-1)
	if s.calls.Add(1) > int64(s.limits.calls) {
		return refuse(pb.Code_TOO_MANY_REQUESTS, "%d calls are open on this node, which is the limit", s.limits.calls)
	} else if m.stream != nil {
		return m.stream(c)
	}
	return c.withRequest(limit, m.serve)
}

// unary decodes the request for a method.
func unary[T any, Request interface {
	*T
	proto.Message
}](serve func(*call, Request) error) func(*call, []byte) error {
	return func(c *call, encoded []byte) error {
		request := Request(new(T))
		if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(encoded, request); err != nil {
			return fmt.Errorf("%w: %w", errMalformed, err)
		}
		return serve(c, request)
	}
}

func (c *call) metadata(key string) string {
	if values := metadata.ValueFromIncomingContext(c.ctx, key); len(values) > 0 {
		return values[0]
	}
	return ""
}

// pause returns early if the call ends or the server begins to close.
func (c *call) pause(d time.Duration) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-c.ctx.Done():
	case <-c.server.closing.Done():
	}
}
