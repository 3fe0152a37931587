package rocketmq5

import (
	"errors"
	"sync"
	"time"

	"google.golang.org/grpc/mem"

	"github.com/plaitmq/plaitmq/internal/broker"
	pb "github.com/plaitmq/plaitmq/internal/rocketmq5/messagingpb"
	"github.com/plaitmq/plaitmq/internal/socket"
)

// maxQueuedCommands wait for one client. A further check goes to another producer, or is made later.
const maxQueuedCommands = 1024

// telemetryStream is the way to a client for what it has not asked for.
type telemetryStream struct {
	conn    *conn
	session *broker.Session
	wake    chan struct{}

	mu     sync.Mutex
	queued []mem.Buffer
	ended  bool
}

// offer takes over the frame of one command, and reports whether it will be sent. It does not block.
func (t *telemetryStream) offer(frame *socket.Frames) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended || len(t.queued) == maxQueuedCommands {
		buffers.Put(frame)
		return false
	}
	t.queued = append(t.queued, t.conn.lend(frame))
	select {
	case t.wake <- struct{}{}:
	default:
	}
	return true
}

func (t *telemetryStream) takeQueued(andEnd bool) mem.BufferSlice {
	t.mu.Lock()
	defer t.mu.Unlock()
	queued := t.queued
	t.queued, t.ended = nil, andEnd
	return queued
}

// telemetry answers a client's settings, and carries checks to it, until either side ends the stream.
func (c *call) telemetry() error {
	stream := &telemetryStream{conn: c.conn, session: c.session, wake: make(chan struct{}, 1)}
	defer func() { stream.takeQueued(true).Free() }()
	caller, err := c.attach(stream)
	if err != nil {
		return err
	}
	defer func() { caller.detach(stream) }()

	commands, failed, loggedOut := make(chan *pb.TelemetryCommand), make(chan error, 1), make(chan error, 1)
	defer c.session.OnLogout(func(why error) { loggedOut <- why })()
	c.server.running.Go(func() { failed <- c.readCommands(commands) })
	for err == nil {
		select {
		case command := <-commands:
			if caller, err = c.attachAgain(caller, stream); err == nil && command.GetSettings() != nil {
				err = c.answerSettings(caller, command.GetSettings())
			}
		case <-stream.wake:
			for _, command := range stream.takeQueued(false) {
				err = errors.Join(err, c.write(command))
			}
		case err = <-failed:
			if errors.Is(err, errBroken) {
				return nil // which is how a client ends it
			}
		case err = <-loggedOut:
		case <-c.server.closing.Done():
			return errShuttingDown
		}
	}
	return err
}

// readCommands ends with the call at the latest.
func (c *call) readCommands(commands chan<- *pb.TelemetryCommand) (err error) {
	pass := unary(func(c *call, command *pb.TelemetryCommand) error {
		select {
		case commands <- command:
			return nil
		case <-c.ctx.Done():
			return errBroken
		}
	})
	for err == nil {
		err = c.withRequest(maxControlBytes, pass)
	}
	return err
}

func (c *call) attach(stream *telemetryStream) (*client, error) {
	caller, err := c.client()
	if err == nil {
		caller.mu.Lock()
		defer caller.mu.Unlock()
		caller.stream = stream
	}
	return caller, err
}

// attachAgain follows a client that has left and come back while the stream was open.
func (c *call) attachAgain(before *client, stream *telemetryStream) (*client, error) {
	caller, err := c.attach(stream)
	if err != nil {
		return before, err
	}
	return caller, nil
}

// detach starts the wait for the client. Behind a proxy, its connection may outlive it.
func (c *client) detach(stream *telemetryStream) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stream == stream {
		c.stream, c.seenAt, c.missingSince = nil, time.Now(), time.Now()
	}
}
