package rocketmq5

import (
	"context"
	"errors"
	"net"
	"path"
	"sync/atomic"
	"time"

	"github.com/plaitmq/plaitmq/internal/broker"
	pb "github.com/plaitmq/plaitmq/internal/rocketmq5/messagingpb"
)

// Each call is signed, and one connection may carry those of several users, as behind a proxy.

// login is a signature that was good. An SDK makes the same one for a second.
type login struct {
	authorization string
	signature
	session *broker.Session
}

// logIn sets the call's session, before any of its request is read.
func (c *call) logIn() error {
	g := &c.conn.gate
	now, err := c.loginAfter(g.last.Load())
	if err != nil {
		if g.refusals.Add(1) == maxRefusedLogins {
			c.conn.drop(errors.New("its calls have no good signature"))
		}
		return err
	}
	c.session = now.session
	if g.last.Load() != now {
		g.last.Store(now)
		g.refusals.Store(0)
		g.open()
	}
	return nil
}

func (c *call) loginAfter(last *login) (*login, error) {
	authorization, date := c.metadata(pb.AuthorizationKey), c.metadata(pb.DateKey)
	if last != nil && last.authorization == authorization && last.date == date && last.session.LoggedIn() == nil {
		return last, last.checkDate(time.Now())
	}
	signed, err := parseSignature(authorization, date)
	if err != nil {
		return nil, err
	} else if err := signed.checkDate(time.Now()); err != nil {
		return nil, err
	} else if last != nil && last.user == signed.user && last.session.SignedWith(signed.isMadeWith) {
		return &login{authorization, signed, last.session}, nil
	}
	b := c.server.options.Broker
	principal, err := b.LoginWithSignature(c.ctx, c.conn.remote.String(), signed.user, signed.isMadeWith)
	if err != nil {
		return nil, err
	}
	return &login{authorization, signed, b.Session(principal)}, nil
}

// gate holds a connection back until one of its calls has a good signature.
type gate struct {
	last     atomic.Pointer[login]
	refusals atomic.Int32 // since the last new signature
	warnedAt atomic.Int64 // in Unix seconds

	opened <-chan struct{} // nil if no login is required
	open   func()          // safe to repeat; also when the connection closes
	unread int             // of a stranger's allowance; only gRPC's reader touches it
}

func (c *conn) awaitLogin() {
	s, g := c.server, &c.gate
	waiting, open := context.WithCancel(context.Background())
	g.opened, g.open, g.unread = waiting.Done(), open, maxStrangerBytes
	late := time.AfterFunc(s.limits.login, func() { c.drop(errors.New("it has not logged in")) })
	leave := s.lobby.Enter(s.limits.strangers, func() { c.drop(errors.New("it has not logged in, and newer connections need its place")) })
	context.AfterFunc(waiting, func() {
		late.Stop()
		leave()
	})
}

// Read gives gRPC, which would buffer some of each of thousands of calls, no more of a stranger than its
// first calls. It then waits rather than fails, as one of them may be about to pass.
func (c *conn) Read(into []byte) (int, error) {
	g := &c.gate
	if g.opened == nil || g.last.Load() != nil {
		return c.Conn.Read(into)
	} else if g.unread > 0 {
		n, err := c.Conn.Read(into[:min(len(into), g.unread)])
		g.unread -= n
		return n, err
	} else if <-g.opened; c.closed.Load() {
		return 0, net.ErrClosed
	}
	return c.Conn.Read(into)
}

// logRefusal logs at most one of a connection in a minute, as SDKs retry most in the background. The broker logs wrong passwords.
func (c *call) logRefusal(method string, err error) {
	g, now := &c.conn.gate, time.Now().Unix()
	isUnsigned := wireCode(err) == pb.Code_UNAUTHORIZED && !errors.Is(err, broker.ErrLogin)
	if (isUnsigned || denialIn(err) != nil) && now-g.warnedAt.Load() >= 60 {
		c.server.complaints.Do(func() {
			g.warnedAt.Store(now)
			c.server.options.Logger.Warn("refused a call for want of a login or a grant; for a minute, others on this connection are only counted",
				"remote", c.conn.remote.String(), "method", path.Base(method), "error", err)
		})
	}
}
