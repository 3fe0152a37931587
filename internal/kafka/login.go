package kafka

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
)

const plain = "PLAIN"

var mechanisms = []string{plain, auth.ScramSHA256.String(), auth.ScramSHA512.String()}

var (
	errOtherIdentity = errors.New("the authorization id must be empty, or the user's name")
	errNoLogin       = fmt.Errorf("%w: the client has not logged in; set its security.protocol to SASL_SSL or SASL_PLAINTEXT", errProtocol)
	errCrowdedOut    = fmt.Errorf("%w: the client has not logged in, and newer connections need its place", errStalled)
	errSlowLogin     = fmt.Errorf("%w: the client did not log in in time", errStalled)
)

// login is a connection's way through SASL.
type login struct {
	// awaited is not nil while the connection may do nothing but log in. It closes it in the end.
	awaited    *time.Timer
	leaveLobby func()
	// mechanism is set by the handshake. After one of version 0 the tokens are bare, with no header.
	mechanism  string
	bare, done bool
	scram      *scramExchange
}

func (c *conn) awaitLogin() {
	if c.server.broker.RequiresLogin() {
		c.login.awaited = time.AfterFunc(c.server.limits.login, func() {
			c.complain(errSlowLogin)
			c.abort()
		})
		c.login.leaveLobby = c.server.lobby.Enter(c.server.limits.strangers, func() {
			c.complain(errCrowdedOut)
			c.abort()
		})
	}
}

func (l *login) stopAwaiting() {
	if l.awaited != nil {
		l.awaited.Stop()
		l.leaveLobby()
		l.awaited = nil
	}
}

// admit comes before more than a request's header is read. A client whose login has ended
// connects again, and hears then what is wrong.
func (c *conn) admit(key kmsg.Key) error {
	switch {
	case c.login.awaited == nil:
		return c.session.LoggedIn()
	case key != kmsg.ApiVersions && key != kmsg.SASLHandshake && key != kmsg.SASLAuthenticate:
		return fmt.Errorf("%w; it sent %s", errNoLogin, key.Name())
	case c.in.left > maxLoginBytes:
		return fmt.Errorf("%w: %s of %d bytes, limit %d before a login", errProtocol, key.Name(), c.in.left, maxLoginBytes)
	}
	return nil
}

// saslHandshake comes once. No login has a lifetime, so clients never renew one.
func (c *conn) saslHandshake(_ context.Context, request *kmsg.SASLHandshakeRequest) *kmsg.SASLHandshakeResponse {
	response, l := &kmsg.SASLHandshakeResponse{SupportedMechanisms: mechanisms}, &c.login
	switch {
	case l.mechanism != "":
		response.ErrorCode = kerr.IllegalSaslState.Code
	case !slices.Contains(mechanisms, request.Mechanism):
		response.ErrorCode = kerr.UnsupportedSaslMechanism.Code
	default:
		l.mechanism, l.bare = request.Mechanism, request.Version == 0
	}
	return response
}

// saslAuthenticate closes the connection after a failure. It does so without a word if another
// try may succeed, since clients take a refusal as final.
func (c *conn) saslAuthenticate() error {
	request := kmsg.NewPtrSASLAuthenticateRequest()
	if err := c.decode(request); err != nil {
		return err
	} else if c.login.mechanism == "" || c.login.done {
		return c.respond(&kmsg.SASLAuthenticateResponse{ErrorCode: kerr.IllegalSaslState.Code, ErrorMessage: new("log in once, after a SaslHandshake")})
	}
	answer, err := c.takeToken(string(request.SASLAuthBytes))
	if err == nil {
		return c.respond(&kmsg.SASLAuthenticateResponse{SASLAuthBytes: answer})
	} else if !errors.Is(err, broker.ErrUnavailable) {
		_ = c.respond(&kmsg.SASLAuthenticateResponse{ErrorCode: kerr.SaslAuthenticationFailed.Code, ErrorMessage: messageOf(err)}) // it is closed anyway
	}
	return err
}

// serveBareToken can tell of a failure only by closing the connection.
func (c *conn) serveBareToken() error {
	if c.in.left > maxLoginBytes {
		c.in.fail("a SASL token of %d bytes, limit %d", c.in.left, maxLoginBytes)
	}
	token := string(c.in.next(c.in.left))
	if c.in.err != nil {
		return c.in.err
	}
	answer, err := c.takeToken(token)
	if err != nil {
		return err
	}
	c.replies.awaitAll()
	return c.write(c.server.budgets.replies, net.Buffers{append(be.AppendUint32(nil, uint32(len(answer))), answer...)})
}

func (c *conn) takeToken(token string) (answer []byte, err error) {
	var who auth.Principal
	ctx, l, b, mechanism := c.server.ctx, &c.login, c.server.broker, auth.ScramSHA256
	if l.mechanism == auth.ScramSHA512.String() {
		mechanism = auth.ScramSHA512
	}
	switch {
	case l.mechanism == plain:
		who, err = c.logInPlainly(ctx, token)
	case l.scram == nil:
		if l.scram, err = beginScram(token); err == nil {
			return l.scram.challenge(b.Scram(l.scram.user, mechanism)), nil
		}
	default:
		if err = l.scram.readAnswer(token); err == nil {
			who, err = b.LoginWithProof(ctx, c.remote.String(), l.scram.user, mechanism, func(stored auth.Scram) bool {
				answer = l.scram.verify(stored)
				return answer != nil
			})
		}
	}
	if errors.Is(err, broker.ErrLogin) || errors.Is(err, broker.ErrUnavailable) { // the broker logs and counts its refusals
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("%w: SASL %s: %w", errProtocol, l.mechanism, err)
	}
	l.stopAwaiting()
	l.bare, l.done, l.scram = false, true, nil
	c.session, c.client = b.Session(who), broker.Client{}
	return answer, nil
}

// logInPlainly takes anyone on a broker that requires no login. SCRAM cannot, as there the server
// must know the password too.
func (c *conn) logInPlainly(ctx context.Context, token string) (auth.Principal, error) {
	switch parts := strings.SplitN(token, "\x00", 4); {
	case len(parts) != 3:
		return auth.Principal{}, errors.New("the message must have three parts")
	case parts[0] != "" && parts[0] != parts[1]:
		return auth.Principal{}, errOtherIdentity
	case !c.server.broker.RequiresLogin():
		return c.session.Principal(), nil
	default:
		return c.server.broker.LoginWithSecret(ctx, c.remote.String(), parts[1], parts[2])
	}
}
