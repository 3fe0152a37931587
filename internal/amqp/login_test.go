package amqp

import (
	"strings"
	"testing"
	"time"

	"github.com/plaitmq/plaitmq/internal/amqp/wire"
	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/broker/brokertest"
	format "github.com/plaitmq/plaitmq/internal/format/amqp"
)

// secured is a server that requires a login.
type secured struct {
	*Server
	t     *testing.T
	admin *broker.Session
}

func serveSecured(t *testing.T) secured {
	b := brokertest.Open(t, brokertest.RequireLogin)
	return secured{serveBroker(t, b), t, brokertest.Itself(b)}
}

// newToken makes the user if there is none.
func (s secured) newToken(user string, life time.Duration, grants ...auth.Grant) (auth.CredentialID, string) {
	_, err := s.admin.PutUser(s.t.Context(), broker.UserSpec{Name: user, Grants: grants})
	equal(s.t, "a new user", err, nil)
	token, text, err := s.admin.CreateToken(s.t.Context(), user, "", life)
	equal(s.t, "a new token", err, nil)
	return token.ID, text
}

func (s secured) begin(user, secret, vhost string) *client {
	c := dial(s.t, s.Server)
	c.call(wire.ConnectionStart, []byte(wire.Protocol))
	c.call(wire.ConnectionTune, logIn("PLAIN", "\x00"+user+"\x00"+secret))
	c.write(tuned(8, maxFrameBytes, 0), method(0, wire.ConnectionOpen, vhost, "", false))
	return c
}

func (s secured) connect(user, secret, vhost string) *client {
	c := s.begin(user, secret, vhost)
	c.call(wire.ConnectionOpenOK)
	c.call(wire.ChannelOpenOK, method(1, wire.ChannelOpen, ""))
	return c
}

func (s secured) as(user string, grants ...auth.Grant) *client {
	_, token := s.newToken(user, 0, grants...)
	return s.connect(user, token, "/")
}

// expectClose opens a channel again that was closed.
func (c *client) expectClose(want replyCode, words string, frames ...[]byte) {
	c.t.Helper()
	c.write(frames...)
	channel, code, text := c.closing()
	if code != want || !strings.Contains(text, words) {
		c.t.Fatalf("closed with %d %s, want %d and %q", code, text, want, words)
	} else if channel != 0 {
		c.call(wire.ChannelOpenOK, method(1, wire.ChannelCloseOK), method(1, wire.ChannelOpen, ""))
	}
}

func onQueues(actions auth.Action, vhost, name string) auth.Grant {
	return auth.Grant{Actions: actions, On: auth.Queue(vhost, name)}
}

func TestOnlyUsersLogIn(t *testing.T) {
	t.Parallel()
	s := serveSecured(t)
	brokertest.NewUser(t, s.options.Broker, "ann")
	_, bobs := s.newToken("bob", 0)
	amqplain := func(password string) []byte {
		return logIn("AMQPLAIN", string(format.Table{{Name: "LOGIN", Value: "ann"}, {Name: "PASSWORD", Value: password}}.Encode()))
	}
	for _, refused := range [][]byte{asGuest, amqplain("wrong"), logIn("PLAIN", "\x00ann\x00"+bobs), logIn("PLAIN", "")} {
		dial(t, s.Server).expectClose(accessRefused, "Login was refused using authentication mechanism", []byte(wire.Protocol), refused)
	}
	dial(t, s.Server).expectClose(commandInvalid, "unknown authentication mechanism", []byte(wire.Protocol), logIn("ANONYMOUS", ""))
	dial(t, s.Server).expectClose(frameError, "limit 8192", []byte(wire.Protocol), frame(wire.TypeMethod, 0, strings.Repeat("x", firstFrameBytes+1)))

	c, login := dial(t, s.Server), amqplain(brokertest.Password)
	c.call(wire.ConnectionStart, []byte(wire.Protocol), login[:20])
	eventually(t, "half a login to be read", func() bool { return s.budgets.logins.Used() > 0 })
	equal(t, "what a stranger has of the users' memory", s.budgets.reads.Used(), 0)
	large := strings.Repeat("x", 3*loginBufferBytes)
	c.call(wire.ConnectionTune, login[20:], tuned(8, maxFrameBytes, 0), openHost, method(1, wire.ChannelOpen, ""), publish("q", large))
	c.expectClose(accessRefused, "write access to queue 'q' in vhost '/' refused for user 'ann'; an admin can run `plaitmq user grant ann write queue q`")
}

func TestAConnectionLastsAsLongAsItsLoginAndItsGrants(t *testing.T) {
	t.Parallel()
	s, grant := serveSecured(t), onQueues(auth.All, "shop", "*")
	first, token := s.newToken("ann", 0, grant, onQueues(auth.All, "/", "q"))
	s.begin("ann", token, "other").expectClose(notAllowed, "access to vhost 'other' refused for user 'ann'")
	inShop, renewed, stale := s.connect("ann", token, "shop"), s.connect("ann", token, "/"), s.connect("ann", token, "/")
	_, err := s.admin.Revoke(t.Context(), "ann", grant)
	equal(t, "revoke", err, nil)
	inShop.expectClose(connectionForced, "")

	update := func(secret string) []byte { return method(0, wire.ConnectionUpdateSecret, []byte(secret), "why") }
	_, bobs := s.newToken("bob", 0)
	s.connect("ann", token, "/").expectClose(notAllowed, "New secret was refused", update(bobs))
	_, second := s.newToken("ann", 0)
	renewed.declare("q")
	renewed.call(wire.BasicConsumeOK, consume("q", "c", true))
	renewed.call(wire.ConnectionUpdateSecretOK, update(second))
	equal(t, "the token's end", s.admin.RevokeToken(t.Context(), "ann", first), nil)
	stale.expectClose(connectionForced, "has ended")
	renewed.call(wire.BasicDeliver, publish("q", "still here"))
	equal(t, "the delivery", renewed.body(), "still here")

	_, err = s.admin.Revoke(t.Context(), "ann", onQueues(auth.Read, "/", "q"))
	equal(t, "revoke", err, nil)
	renewed.call(wire.BasicCancel)
	_, brief := s.newToken("ann", 300*time.Millisecond)
	renewed.write(update(brief))
	if channel, code, text := renewed.closing(); channel != 0 || code != connectionForced && code != notAllowed { // on a slow machine it has expired already
		t.Errorf("a token's expiry closed channel %d with %s", channel, text)
	}
}

func TestAnExclusiveQueueThatTheServerNamesNeedsNoGrant(t *testing.T) {
	t.Parallel()
	s := serveSecured(t)
	declare := func(bits wire.Bits) []byte { return method(1, wire.QueueDeclare, uint16(0), "", bits, noTable) }
	const exclusive, autoDelete = 4, 8
	ann, bob, monitor := s.as("ann", onQueues(auth.Write, "/", "rpc")), s.as("bob", onQueues(auth.Read, "/", "rpc")), s.as("eve", auth.Grant{Actions: auth.Read, On: auth.Cluster})
	name := ann.call(wire.QueueDeclareOK, declare(exclusive)).Text()
	ann.call(wire.BasicConsumeOK, consume(name, "c", true))
	monitor.expectClose(accessRefused, "write access", publish(name, "forged"))
	bob.write(publish(name, "answer"))
	ann.call(wire.BasicDeliver)
	equal(t, "the answer", ann.body(), "answer")

	bob.expectClose(resourceLocked, "", get(name))
	bob.expectClose(resourceLocked, "", method(1, wire.QueueDelete, uint16(0), name, false))
	monitor.expectClose(accessRefused, "configure access", declare(exclusive))
	bob.expectClose(accessRefused, "'amq.gen-*'", declare(autoDelete))
	bob.expectClose(preconditionFailed, "authenticated user was 'bob'",
		wire.AppendContent(publishMethod(1, name), 1, (&format.Properties{UserID: []byte("ann")}).Append(nil), nil, maxFrameBytes))

	operator, err := s.options.Exchanges.Manage(t.Context(), "/", brokertest.NewUser(t, s.options.Broker, "bob"))
	equal(t, "manage", err, nil)
	listed, err := operator.Queues(t.Context())
	equal(t, "the queues that another user is shown", [2]any{len(listed), err}, [2]any{0, nil})
}

func TestTheOldestStrangerGivesWay(t *testing.T) {
	t.Parallel()
	b := brokertest.Open(t, brokertest.RequireLogin)
	s := secured{serveBroker(t, b, func(_ *Options, l *limits) { l.handshake, l.strangers = 2*patience, 1 }), t, brokertest.Itself(b)}
	user, oldest := s.as("ann"), dial(t, s.Server)
	oldest.call(wire.ConnectionStart, []byte(wire.Protocol))
	dial(t, s.Server).call(wire.ConnectionStart, []byte(wire.Protocol))
	oldest.expectEnd()
	user.call(wire.ChannelOpenOK, method(2, wire.ChannelOpen, ""))
}
