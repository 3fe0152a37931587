package rocketmq

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
	dto "github.com/prometheus/client_model/go"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/broker/brokertest"
	"github.com/plaitmq/plaitmq/internal/presence"
	"github.com/plaitmq/plaitmq/internal/rocketmq/remoting"
)

var (
	writeT = auth.Grant{Actions: auth.Write, On: auth.Topic("t")}
	readT  = auth.Grant{Actions: auth.Read, On: auth.Topic("t")}
	readG  = auth.Grant{Actions: auth.Read, On: auth.Group("g")}
)

// startSecured returns a server that requires a login, and has the topic "t".
func startSecured(t testing.TB, adjust ...func(*limits)) *testServer {
	t.Helper()
	b := brokertest.Open(t, brokertest.RequireLogin, func(o *broker.Options) {
		o.Checks = broker.Checks{After: 10 * time.Millisecond, Interval: 20 * time.Millisecond, Max: 10_000}
	})
	s := serve(t, Options{Broker: b, Presence: presence.New(), Lanes: listenForLanes()}, adjust...)
	s.createTopic("t")
	return s
}

func (s *testServer) newUser(name string, grants ...auth.Grant) auth.Principal {
	return brokertest.NewUser(s.t, s.options.Broker, name, grants...)
}

func (s *testServer) dialAs(user string) *client { return s.dial().as(user) }

func (c *client) as(user string) *client {
	c.user, c.password = user, brokertest.Password
	return c
}

func (c *client) sendRefused(body []byte, remark string) {
	c.t.Helper()
	contains(c.t, c.call(requestSendShort, sendFields("t"), body, codeDenied).Remark, remark)
}

func TestEachRequestIsSignedByTheConnectionsUser(t *testing.T) {
	t.Parallel()
	s := startSecured(t)
	s.newUser("app", writeT)
	s.newUser("other", writeT)
	c := s.dial()
	c.sendRefused(nil, "not signed")
	c.as("nobody").sendRefused(nil, "wrong user or password")
	c.as("app").send("a")
	c.as("").sendRefused(nil, "not signed")
	c.as("other").sendRefused(nil, `that of user "app"`)
	altered := c.as("app").encode(requestSendShort, sendFields("t"), []byte("b"))
	altered[len(altered)-1] = 'c'
	c.write(altered)
	c.reply(c.header.Opaque, codeDenied)
	equal(t, "offset of the next", number(c.send("d"), "queueOffset"), 1)

	must(s.session.PutUser(t.Context(), broker.UserSpec{Name: "app", Password: "another password"}))
	c.awaitClosed()
	s.dialAs("app").sendRefused(nil, "wrong user or password")
}

func TestAFirstRequestMayBeLargeAndStrangersShareLittleMemory(t *testing.T) {
	t.Parallel()
	s := startSecured(t, func(l *limits) { l.strangerBytes, l.hold, l.stall = 1<<20, 20*time.Millisecond, time.Hour })
	s.newUser("app", writeT)
	large, known := bytes.Repeat([]byte("x"), 700<<10), s.dialAs("app")
	known.send(string(large))
	s.dialAs("app").send("a long header", "long", strings.Repeat("y", 20_000))
	s.dial().sendRefused(large, "not signed")
	s.dialAs("nobody").sendRefused(large, "wrong user or password")

	hog := s.dialAs("nobody")
	eventually(t, "earlier frames are done with", func() bool { return s.budgets.strangers.Used() == 0 })
	hog.write(hog.encode(requestSendShort, sendFields("t"), large)[:100<<10])
	eventually(t, "the frame is being read", func() bool { return s.budgets.strangers.Used() > 0 })
	eventually(t, "it holds no other memory", func() bool { return s.budgets.reads.Used()+s.budgets.sends.Used() == 0 })
	s.dialAs("app").call(requestSendShort, sendFields("t"), large, codeBusy)
	known.send(string(large))
	s.dialAs("app").send("small")
	equal(t, "close", hog.socket.Close(), nil)
}

func TestStrangersDoNotStay(t *testing.T) {
	t.Parallel()
	s := startSecured(t, func(l *limits) { l.strangers, l.login = 2, time.Hour })
	s.newUser("app", writeT)
	known := s.dialAs("app")
	known.send("a")
	oldest := s.dial()
	oldest.sendRefused(nil, "not signed")
	s.dial().sendRefused(nil, "not signed")
	stubborn := s.dial()
	oldest.awaitClosed()
	for range maxStrangerRefusals {
		stubborn.sendRefused(nil, "not signed")
	}
	stubborn.awaitClosed()
	known.send("b")

	startSecured(t, func(l *limits) { l.login = 10 * time.Millisecond }).dial().awaitClosed()
}

func TestRefusedOneWaySendsAreCountedAndLoggedOnce(t *testing.T) {
	t.Parallel()
	s := startSecured(t)
	s.newUser("app", readT)
	c := s.dialAs("app")
	c.header.Flag = remoting.FlagOneWay
	c.write(bytes.Repeat(c.encode(requestSendShort, sendFields("t"), nil), 50))
	c.header.Flag = 0
	c.sendRefused(nil, "plaitmq user grant app write topic t")
	var unanswered dto.Metric
	equal(t, "error", s.metrics.unanswered.Write(&unanswered), nil)
	equal(t, "counted", unanswered.GetCounter().GetValue(), 50)
	equal(t, "logged", strings.Count(s.log.String(), "plaitmq user grant app write topic t"), 1)
}

func TestRoutesWithoutASignature(t *testing.T) {
	t.Parallel()
	s := startSecured(t)
	s.newUser("app")
	topic := func(name string) fields { return fields{"topic": name} }
	java, user, goClient := s.dialNameServer(), s.dialNameServer().as("app"), s.dialNameServer()
	for _, c := range []*client{java, user} {
		c.call(requestRoute, topic("t"), nil, codeDenied)
		c.call(requestRoute, topic("absent"), nil, codeDenied)
		c.call(requestRoute, topic(templateTopic), nil, codeSuccess)
	}
	goClient.header.Language = remoting.Go
	goClient.call(requestRoute, topic("t"), nil, codeSuccess)
	goClient.call(206, nil, nil, codeDenied)
	for guess := 0; ; guess++ {
		opaque := goClient.post(requestRoute, topic(fmt.Sprint("guess", guess)), nil)
		if code := goClient.await(func(f *remoting.Frame) bool { return f.Opaque == opaque }).Code; code != codeNoTopic || guess > 2*maxGuesses {
			equal(t, "code in the end", code, codeBusy)
			equal(t, "allowed the guesses", guess >= maxGuesses, true)
			break
		}
	}
}

func TestGoClientWithCredentials(t *testing.T) {
	if raceDetector {
		t.Skip("the client has data races of its own")
	}
	rlog.SetLogLevel("fatal")
	s := startSecured(t)
	s.newUser("app", writeT, readT, auth.Grant{Actions: auth.Read, On: auth.Group("g*")})
	address := s.options.NameServer.Addr().String()
	resolver := primitive.NewPassthroughResolver([]string{address})
	credentials := primitive.Credentials{AccessKey: "app", SecretKey: brokertest.Password, SecurityToken: "ignored"}

	p := must(producer.NewDefaultProducer(producer.WithNsResolver(resolver), producer.WithInstanceName("p"+address), producer.WithCredentials(credentials)))
	equal(t, "start", p.Start(), nil)
	defer func() { equal(t, "shutdown", p.Shutdown(), nil) }()
	must(p.SendSync(t.Context(), primitive.NewMessage("t", []byte("signed")).WithKeys([]string{"café"})))
	_, err := p.SendSync(t.Context(), primitive.NewMessage("other", []byte("refused")))
	contains(t, fmt.Append(nil, err), `may not write topic "other"`)

	options := func(group string) []consumer.Option {
		return []consumer.Option{
			consumer.WithNsResolver(resolver), consumer.WithGroupName(group), consumer.WithInstance(group + address), consumer.WithCredentials(credentials),
		}
	}
	got, pusher := make(chan string, 1), must(consumer.NewPushConsumer(options("g")...))
	equal(t, "subscribe", pusher.Subscribe("t", consumer.MessageSelector{}, func(_ context.Context, m ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		got <- string(m[0].Body)
		return consumer.ConsumeSuccess, nil
	}), nil)
	equal(t, "start", pusher.Start(), nil)
	defer func() { equal(t, "shutdown", pusher.Shutdown(), nil) }()
	select {
	case body := <-got:
		equal(t, "pushed", body, "signed")
	case <-time.After(patience):
		t.Fatal("no message came")
	}

	puller := must(consumer.NewPullConsumer(append(options("g2"), consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset))...))
	equal(t, "subscribe", puller.Subscribe("t", consumer.MessageSelector{}), nil)
	equal(t, "start", puller.Start(), nil)
	defer func() { equal(t, "shutdown", puller.Shutdown(), nil) }()
	equal(t, "polled", string(must(puller.Poll(t.Context(), patience)).GetMsgList()[0].Body), "signed")
}
