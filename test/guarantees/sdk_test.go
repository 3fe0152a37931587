package guarantees

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	api "github.com/plaitmq/plaitmq/api/plaitmq/v1/plaitmqv1connect"
	"github.com/plaitmq/plaitmq/client"
	"github.com/plaitmq/plaitmq/client/inbox"
)

type sdk struct{}

func newClient(a *app, node string) *client.Client {
	c, err := client.New(client.Options{Nodes: []string{node}, Logger: a.logger()})
	check(a.t, err)
	a.t.Cleanup(func() { check(a.t, c.Close()) })
	return c
}

func (sdk) send(a *app, messages ...message) {
	c := newClient(a, a.HTTP)
	for _, m := range messages {
		_, err := c.Send(a.t.Context(), client.Message{Topic: topic, Key: m.key, Body: []byte(m.body), Delay: m.delay})
		check(a.t, err)
	}
}

// losingOneReply starts a proxy that hangs up in place of the first reply to a send. The test fails if there is none.
func (a *app) losingOneReply() (address string) {
	var lost atomic.Bool
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: a.HTTP})
	proxy.Transport, proxy.ErrorLog = a.web.Transport, log.New(io.Discard, "", 0)
	proxy.ModifyResponse = func(reply *http.Response) error {
		if reply.StatusCode == http.StatusSwitchingProtocols {
			reply.Body = lossyPipe{reply.Body.(io.ReadWriteCloser), &lost}
		} else if reply.Request.URL.Path == api.MessageServiceSendProcedure && !lost.Swap(true) {
			_ = reply.Body.Close()
			panic(http.ErrAbortHandler)
		}
		return nil
	}
	server := httptest.NewServer(proxy)
	a.t.Cleanup(func() {
		server.Close()
		equal(a.t, "a reply was lost", lost.Load(), true)
	})
	return server.Listener.Addr().String()
}

// lossyPipe is one of the SDK's connections for sends, which breaks as the first reply arrives.
type lossyPipe struct {
	io.ReadWriteCloser
	lost *atomic.Bool
}

func (p lossyPipe) Read(reply []byte) (int, error) {
	n, err := p.ReadWriteCloser.Read(reply)
	if n > 0 && !p.lost.Swap(true) {
		return 0, io.ErrUnexpectedEOF
	}
	return n, err
}

func (sdk) sendLosingTheReply(a *app, m message) {
	proxy := a.losingOneReply()
	if a.StoredOnce {
		_, err := newClient(a, proxy).Send(a.t.Context(), client.Message{Topic: topic, Body: []byte(m.body)})
		check(a.t, err)
		return
	}
	request := &pb.SendRequest{Topic: topic, Messages: []*pb.NewMessage{{Body: []byte(m.body)}}}
	for _, fails := range []bool{true, false} {
		_, err := api.NewMessageServiceClient(a.web, "http://"+proxy).Send(a.t.Context(), request)
		equal(a.t, "a bare send failed", err != nil, fails)
	}
}

func (sdk) consume(ctx context.Context, a *app, h handler) error {
	if a.AtMostOnce {
		if err := a.setGroup(&pb.GroupSettings{RetryMax: new(int32(0))}); err != nil {
			return err
		}
	}
	c, err := client.New(client.Options{Nodes: []string{a.HTTP}, Logger: a.logger()})
	if err != nil {
		return err
	}
	defer c.Close()
	handle := func(_ context.Context, d *client.Delivery) error { return h(a.db, string(d.Body)) }
	if a.ExactlyOnce {
		handle = inbox.Inbox{DB: a.db, Dialect: inbox.SQLite}.Handler(func(_ context.Context, tx *sql.Tx, d *client.Delivery) error {
			return h(tx, string(d.Body))
		})
	}
	subscription := client.Subscription{Topic: topic, Group: group, Ordered: a.ordered(), Concurrency: workers, Lease: a.lease()}
	return c.Consume(ctx, subscription, func(ctx context.Context, d *client.Delivery) error {
		if err := a.finish(handle(ctx, d)); err != nil {
			return client.RetryAfter(0, err)
		}
		return nil
	})
}

func (sdk) sendHalf(a *app, body string, local func()) {
	orders := newClient(a, a.HTTP).Transactor("shop", func(context.Context, client.Message) client.Verdict { return client.Undecided })
	defer orders.Close()
	noVerdict := errors.New("the producer is gone")
	err := orders.Send(a.t.Context(), client.Message{Topic: topic, Body: []byte(body)}, func(context.Context) error {
		local()
		return noVerdict
	})
	equal(a.t, "outcome", err, noVerdict)
}

func (sdk) answerChecks(a *app, committed func(string) bool) {
	a.t.Cleanup(newClient(a, a.HTTP).Transactor("shop", func(_ context.Context, m client.Message) client.Verdict {
		if committed(string(m.Body)) {
			return client.Commit
		}
		return client.Rollback
	}).Close)
}
