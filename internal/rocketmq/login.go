package rocketmq

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting"
)

// There is no request to log in with. A connection is a stranger until its first good signature, and
// from then on belongs to that user. Each later request must be signed too.

var (
	errUnsigned = fmt.Errorf("%w: the request is not signed; give the client a user's name as its access key, and the password as its secret key",
		broker.ErrLogin)
	errNoLogin = errors.New("the client has not logged in")
)

// login belongs to the reading goroutine, apart from ended.
type login struct {
	stranger bool
	deadline time.Time // for a stranger on a broker port
	refusals int       // of a stranger
	verifier remoting.Verifier
	// release ends a stranger's stay in the lobby, or the watch on a user's rights.
	release func()
	ended   atomic.Bool
}

// awaitLogin leaves a NameServer's clients their time: Java keeps idle connections, and some Go clients never sign.
func (c *conn) awaitLogin() {
	s := c.server
	c.login.stranger, c.in.Small = true, true
	if c.port == brokerPort {
		c.login.deadline = time.Now().Add(s.limits.login)
	}
	c.login.release = s.lobby.Enter(s.limits.strangers, func() {
		c.abort(errors.New("it has not logged in, and newer connections need its place"))
	})
}

func (c *conn) checkSignature(f *remoting.Frame) error {
	user, own := f.Get(remoting.AccessKeyField), c.session.Principal().User
	signedWith := func(secret []byte) bool { return c.login.verifier.Verify(f, secret) }
	switch {
	case len(user) == 0:
		return errUnsigned
	case c.login.stranger:
	case string(user) != own:
		return fmt.Errorf("%w: this connection is that of user %q; give each user's clients an instance name of their own", broker.ErrDenied, own)
	case c.session.SignedWith(signedWith):
		return nil
	}
	b := c.server.options.Broker
	principal, err := b.LoginWithSignature(c.server.ctx, c.session.Principal().Remote, string(user), signedWith)
	if err != nil {
		return err
	} else if !c.login.stranger {
		return c.session.LoggedIn() // the password has changed, and the connection is about to close
	}
	c.login.release()
	c.login.stranger, c.login.deadline, c.session = false, time.Time{}, b.Session(principal)
	c.login.release = c.session.OnDenied(c.reviewRights, func(error) {
		c.login.ended.Store(true)
		c.stopReading()
	})
	return nil
}

// turnAway answers a request without a good signature. It fails once a stranger has tried for long enough.
func (c *conn) turnAway(f *remoting.Frame, why error) error {
	if c.servesUnsigned(f) {
		c.answer(c.server.ctx, newRequest(f), (*conn).unsignedRoute)
		return nil
	}
	c.refuse(f.Header, why)
	if c.login.refusals++; c.login.stranger && c.login.refusals >= maxStrangerRefusals {
		return errNoLogin
	}
	return nil
}

// reviewRights runs after each change to the users, and fails if the login has ended.
func (c *conn) reviewRights() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.finishing && c.port == brokerPort {
		c.heartbeats.add(c.leaveForbidden)
	}
	return c.session.LoggedIn()
}
