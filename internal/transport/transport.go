// Package transport carries calls and streams between the nodes of one cluster, on
// gRPC. It knows nodes by address, and imports nothing of plaitmq.
package transport

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

const (
	servicePrefix = "/plaitmq.peer.v1/"
	clusterHeader = "plaitmq-cluster"

	maxMessageBytes = 64 << 20
	// Fixed windows spare the pings with which gRPC would size them.
	streamWindow     = 4 << 20
	connectionWindow = 32 << 20
)

// ErrStranger means that the other node belongs to another cluster, or to none yet.
var ErrStranger = errors.New("the node is not of this cluster")

// Securer shakes hands on a new connection, and closes it if that fails.
type Securer func(context.Context, net.Conn) (net.Conn, error)

// Transport is one node's server, and its connections to the others.
type Transport struct {
	server  *grpc.Server
	local   net.Addr
	secure  Securer
	cluster atomic.Uint64
	served  sync.WaitGroup

	mu       sync.RWMutex
	handlers map[string]handler
	clients  map[string]*grpc.ClientConn // nil once closed
}

type handler struct {
	serve func(*Stream) error
	open  bool
}

// New serves a listener, which it closes in Close. secure is nil unless the listener does the same.
func New(listener net.Listener, secure Securer) *Transport {
	t := &Transport{secure: secure, handlers: map[string]handler{}, clients: map[string]*grpc.ClientConn{}}
	// Connections leave from the address that the node listens on, so that a
	// firewall between two nodes sees them as theirs.
	if address, ok := listener.Addr().(*net.TCPAddr); ok && !address.IP.IsUnspecified() {
		t.local = &net.TCPAddr{IP: address.IP}
	}
	t.server = grpc.NewServer(
		grpc.UnknownServiceHandler(t.dispatch), grpc.ForceServerCodecV2(rawCodec{}), grpc.WaitForHandlers(true),
		grpc.MaxRecvMsgSize(maxMessageBytes), grpc.StaticStreamWindowSize(streamWindow), grpc.StaticConnWindowSize(connectionWindow),
		grpc.ConnectionTimeout(5*time.Second), grpc.KeepaliveParams(keepalive.ServerParameters{Time: 5 * time.Second, Timeout: 10 * time.Second}),
	)
	t.served.Go(func() { _ = t.server.Serve(listener) }) // it ends only through Close
	return t
}

// SetCluster says which cluster this node is of. Until then only open methods are served.
func (t *Transport) SetCluster(id uint64) { t.cluster.Store(id) }

// HandleStream serves a method for the nodes of this cluster.
func (t *Transport) HandleStream(method string, serve func(*Stream) error) {
	t.register(method, handler{serve: serve})
}

func (t *Transport) register(method string, h handler) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.handlers[method] = h
}

func (t *Transport) dispatch(_ any, stream grpc.ServerStream) error {
	method, _ := grpc.MethodFromServerStream(stream)
	t.mu.RLock()
	h, known := t.handlers[strings.TrimPrefix(method, servicePrefix)]
	t.mu.RUnlock()
	claimed, own := metadata.ValueFromIncomingContext(stream.Context(), clusterHeader), t.cluster.Load()
	if !h.open && (own == 0 || len(claimed) != 1 || claimed[0] != strconv.FormatUint(own, 16)) {
		return status.Error(codes.PermissionDenied, ErrStranger.Error())
	}
	if !known {
		return status.Errorf(codes.Unimplemented, "method %q is not served", method)
	}
	return h.serve(&Stream{grpc: stream})
}

// Open starts a stream, which lasts until ctx ends.
func (t *Transport) Open(ctx context.Context, address, method string) (*Stream, error) {
	client, err := t.client(address)
	if err != nil {
		return nil, err
	}
	ctx = metadata.AppendToOutgoingContext(ctx, clusterHeader, strconv.FormatUint(t.cluster.Load(), 16))
	stream, err := client.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, servicePrefix+method)
	if err != nil {
		return nil, fmt.Errorf("reach %s: %w", address, plain(err))
	}
	return &Stream{grpc: stream}, nil
}

func (t *Transport) client(address string) (*grpc.ClientConn, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.clients == nil {
		return nil, net.ErrClosed
	} else if client := t.clients[address]; client != nil {
		return client, nil
	}
	client, err := grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDisableRetry(),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			conn, err := (&net.Dialer{LocalAddr: t.local}).DialContext(ctx, "tcp", address)
			if err != nil || t.secure == nil {
				return conn, err
			}
			return t.secure(ctx, conn)
		}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.5, Jitter: 0.2, MaxDelay: 250 * time.Millisecond},
			MinConnectTimeout: time.Second,
		}),
		grpc.WithStaticStreamWindowSize(streamWindow), grpc.WithStaticConnWindowSize(connectionWindow),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(rawCodec{}), grpc.MaxCallRecvMsgSize(maxMessageBytes)),
	)
	if err == nil {
		t.clients[address] = client
	}
	return client, err
}

// Reset drops the connection to an address and all its streams. After a partition, a
// new connection works at once, where TCP could back off for minutes on the old one.
func (t *Transport) Reset(address string) {
	t.mu.Lock()
	client := t.clients[address]
	delete(t.clients, address)
	t.mu.Unlock()
	if client != nil {
		_ = client.Close() // it fails only if it is closed already
	}
}

// Close ends every stream, and waits for the handlers.
func (t *Transport) Close() {
	t.mu.Lock()
	clients := t.clients
	t.clients = nil
	t.mu.Unlock()
	for _, client := range clients {
		_ = client.Close() // as in Reset
	}
	t.server.Stop()
	t.served.Wait()
}

// plain takes gRPC's wrapping off an error.
func plain(err error) error {
	if s, ok := status.FromError(err); err != nil && ok {
		if s.Code() == codes.PermissionDenied {
			return ErrStranger
		}
		return errors.New(s.Message())
	}
	return err
}
