package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/pipe"
)

// maxSendsPerNode bounds the requests on their way, and so the connections, however many topics there are.
const maxSendsPerNode = 16

const tlsRecordBytes = 16 << 10

var errNoUpgrade = errors.New("the connection was not upgraded")

// pipes are a node's connections for sends.
type pipes struct {
	transport *transport
	slots     chan struct{}
	refused   atomic.Bool // by a proxy, so sends are ordinary calls

	mu   sync.Mutex
	idle []*sendPipe // the one used last comes last
}

type sendPipe struct {
	net.Conn
	from   *bufio.Reader
	to     *bufio.Writer // nil without TLS
	answer bytes.Buffer
	usedAt time.Time
}

func (n *node) send(ctx context.Context, request *pb.SendRequest) (*pb.SendResponse, error) {
	select {
	case n.pipes.slots <- struct{}{}:
		defer func() { <-n.pipes.slots }()
	case <-ctx.Done():
		return nil, interrupted(ctx, ErrUnavailable)
	}
	if !n.pipes.refused.Load() {
		if answer, err := n.pipes.send(ctx, n.base, request); !errors.Is(err, errNoUpgrade) {
			return answer, err
		}
	}
	return n.messages.Send(ctx, request)
}

func (ps *pipes) send(ctx context.Context, base string, request *pb.SendRequest) (*pb.SendResponse, error) {
	frame, err := pipe.Request(request)
	if err != nil {
		return nil, asKind(ErrInvalid, err)
	}
	p := ps.take()
	if p == nil {
		if p, err = ps.open(ctx, base); errors.Is(err, errNoUpgrade) {
			return nil, err
		} else if err != nil {
			return nil, asKind(ErrUnavailable, err)
		}
	}
	stop := context.AfterFunc(ctx, p.close)
	if err = p.write(frame); err == nil {
		err = pipe.ReadFrame(p.from, &p.answer, maxAnswerBytes)
	}
	open := stop()
	if err != nil {
		p.close()
		ps.closeIdle(0) // they are likely to be broken too
		return nil, connect.NewError(connect.CodeUnknown, errors.Join(ctx.Err(), err))
	}
	response, err := pipe.ParseAnswer(p.answer.Bytes())
	if connect.CodeOf(err) == connect.CodeUnauthenticated { // the broker closes it too
		p.close()
	} else if open {
		ps.put(p)
	}
	return response, err
}

func (ps *pipes) open(ctx context.Context, base string) (*sendPipe, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, base+pipe.Path, nil)
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {pipe.Protocol}}
	ps.transport.identify(request)
	open, usualPort := ps.transport.DialContext, "80"
	if request.URL.Scheme == "https" {
		open, usualPort = ps.transport.DialTLSContext, "443"
	}
	conn, err := open(ctx, "tcp", net.JoinHostPort(request.URL.Hostname(), cmp.Or(request.URL.Port(), usualPort)))
	if err != nil {
		return nil, err
	}
	p := &sendPipe{Conn: conn, from: bufio.NewReader(conn)}
	if secured, is := conn.(*tls.Conn); is {
		p.Conn, p.to = secured.NetConn(), bufio.NewWriterSize(secured, tlsRecordBytes) // closing must not wait to take leave
	}
	defer context.AfterFunc(ctx, p.close)()
	var response *http.Response
	if err = request.Write(conn); err == nil {
		response, err = http.ReadResponse(p.from, request)
	}
	if err == nil && response.StatusCode == http.StatusSwitchingProtocols {
		return p, response.Body.Close()
	} else if p.close(); err != nil {
		return nil, err
	}
	ps.refused.Store(response.StatusCode < http.StatusInternalServerError && response.StatusCode != http.StatusUnauthorized)
	return nil, errNoUpgrade
}

func (p *sendPipe) write(frame net.Buffers) error {
	if p.to == nil {
		_, err := frame.WriteTo(p.Conn)
		return err
	}
	_, _ = frame.WriteTo(p.to) // Flush has the error
	return p.to.Flush()
}

func (p *sendPipe) close() { _ = p.Close() }

func (ps *pipes) take() (p *sendPipe) {
	ps.closeIdle(idleTimeout)
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if last := len(ps.idle) - 1; last >= 0 {
		p, ps.idle = ps.idle[last], ps.idle[:last]
	}
	return p
}

func (ps *pipes) put(p *sendPipe) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p.usedAt, ps.idle = time.Now(), append(ps.idle, p)
}

func (ps *pipes) closeIdle(age time.Duration) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for len(ps.idle) > 0 && time.Since(ps.idle[0].usedAt) >= age {
		ps.idle[0].close()
		ps.idle = ps.idle[1:]
	}
}
