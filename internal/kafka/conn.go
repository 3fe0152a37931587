package kafka

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/budget"
)

var be = binary.BigEndian

// errProtocol marks a reason to close a connection that the operator should hear of.
var errProtocol = errors.New("bad request")

// conn is one client's connection. Unless a field says otherwise, only the reading
// goroutine uses it.
type conn struct {
	server  *Server
	socket  net.Conn
	session *broker.Session
	remote  netip.AddrPort
	local   netip.Addr

	login   login
	arrived bool // it has asked for more than addresses

	in      input
	replies produceReplies // shared with the writing goroutine

	// These are of the request that is being served.
	header   header
	clientID string
	decoded  int // of the budget
	synced   bool
	syncErr  error

	client                 broker.Client // of the last Produce or Fetch
	produceMute, fetchMute mute

	backlogs       int  // partitions that the last fetch left records in
	fetchedMuch    bool // the last fetch that found records
	firstSequences *simplelru.LRU[producerPartition, *firstSequence]

	shares []*shareSession // that it has opened
}

type header struct {
	key, version int16
	correlation  int32
	flexible     bool
}

func newConn(s *Server, socket net.Conn) *conn {
	c := &conn{server: s, socket: socket}
	remote, _ := netip.ParseAddrPort(socket.RemoteAddr().String()) // it is TCP
	local, _ := netip.ParseAddrPort(socket.LocalAddr().String())
	c.remote, c.local = netip.AddrPortFrom(remote.Addr().Unmap(), remote.Port()), local.Addr().Unmap()
	c.session = s.broker.Session(auth.Principal{Remote: c.remote.String()})
	c.in.init(c)
	c.replies.init(c)
	return c
}

func (c *conn) serve() {
	s := c.server
	defer context.AfterFunc(s.ctx, c.in.interrupt)()
	defer context.AfterFunc(s.forced, c.abort)()
	c.awaitLogin()
	defer c.login.stopAwaiting()
	var err error
	for err == nil && s.ctx.Err() == nil {
		err = c.serveRequest()
	}
	c.in.close()
	c.replies.close()
	c.abort()
	for _, opened := range c.shares {
		c.closeSession(opened)
	}
	c.noteLeft()
	c.complain(err)
}

// abort may be called from any goroutine.
func (c *conn) abort() { _ = c.socket.Close() }

func (c *conn) complain(err error) {
	if s := c.server; errors.Is(err, errProtocol) || errors.Is(err, errStalled) {
		s.metrics.dropped.Inc()
		s.complaints.Do(func() { s.options.Logger.Warn("closed a Kafka connection", "client", c.remote.String(), "reason", err) })
	}
}

func (c *conn) serveRequest() error {
	in := &c.in
	if err := in.beginRequest(); err != nil {
		return err
	} else if c.login.bare {
		return c.serveBareToken()
	}
	c.header, c.synced = header{key: in.int16(), version: in.int16(), correlation: in.int32()}, false
	if in.err != nil {
		return in.err
	} else if err := c.admit(kmsg.Key(c.header.key)); err != nil {
		return err
	}
	api, known := apisByKey[c.header.key]
	switch {
	case !known:
		return fmt.Errorf("%w: API key %d (%s) is not served", errProtocol, c.header.key, kmsg.NameForKey(c.header.key))
	case api.key == kmsg.ApiVersions && c.header.version > api.max:
		return c.refuseAPIVersions(api)
	case c.header.version < api.min || c.header.version > api.max:
		return fmt.Errorf("%w: %s version %d, but %d to %d are served", errProtocol, api.key.Name(), c.header.version, api.min, api.max)
	case in.left > requestLimit(api.key):
		return fmt.Errorf("%w: %s of %d bytes, limit %d", errProtocol, api.key.Name(), in.left, requestLimit(api.key))
	}
	c.server.metrics.requests[c.header.key].Inc()
	c.noteRequest(api.key)
	c.header.flexible = c.header.version >= api.flexibleFrom
	if id := in.next(max(int(in.int16()), 0)); string(id) != c.clientID {
		c.clientID = string(id)
	}
	in.flexible = c.header.flexible
	in.skipTags()
	if api.key != kmsg.Produce {
		c.replies.awaitAll()
	}
	defer c.releaseDecoded()
	return api.serve(c)
}

// decode reads the rest of the request. The request owns its memory, which the budget
// counts until releaseDecoded.
func (c *conn) decode(request kmsg.Request) error {
	body := c.in.next(c.in.left)
	if len(body) > smallReadBytes {
		c.in.resume()
		worst := min(decodeFactor*len(body), c.server.limits.decodeBytes)
		if err := c.reserve(c.server.budgets.decodes, worst); err != nil {
			return err
		}
		c.decoded = worst
	}
	body = bytes.Clone(body)
	if c.in.idle(); c.in.err != nil {
		return c.in.err
	}
	request.SetVersion(c.header.version)
	if err := request.ReadFrom(body); err != nil {
		return fmt.Errorf("%w: %s version %d: %w", errProtocol, kmsg.NameForKey(c.header.key), c.header.version, err)
	}
	return nil
}

// releaseDecoded comes before any wait for a client, whose memory another budget must count.
func (c *conn) releaseDecoded() {
	if c.decoded > 0 {
		c.server.budgets.decodes.Give(c.decoded)
		c.decoded = 0
	}
}

func (c *conn) reserve(pool *budget.Pool, bytes int) error {
	if pool.TryTake(bytes) {
		return nil
	}
	ctx, cancel := context.WithTimeout(c.server.ctx, c.server.limits.request)
	defer cancel()
	if err := pool.Take(ctx, bytes); err != nil && c.server.ctx.Err() == nil {
		return fmt.Errorf("%w: other clients hold all the memory for requests or replies", errStalled)
	} else if err != nil {
		return err
	}
	return nil
}

func (c *conn) respond(response kmsg.Response) error {
	response.SetVersion(c.header.version)
	frame := response.AppendTo(c.header.appendReply(make([]byte, 0, 256)))
	be.PutUint32(frame, uint32(len(frame)-4))
	pool := c.server.budgets.replies
	pool.Charge(len(frame))
	defer pool.Give(len(frame))
	c.releaseDecoded()
	return c.write(pool, net.Buffers{frame})
}

// appendReply begins a reply, with room for its length.
func (h header) appendReply(dst []byte) []byte {
	dst = be.AppendUint32(be.AppendUint32(dst, 0), uint32(h.correlation))
	if h.flexible && h.key != kmsg.ApiVersions.Int16() { // which must be readable before versions are known
		dst = append(dst, 0)
	}
	return dst
}
