package databases

import (
	"bytes"
	"context"
	"database/sql"
	"database/sql/driver"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/plaitmq/plaitmq/client"
)

// hookedDB is the rig's database, with each commit of a change left to a hook.
func (r *rig) hookedDB(hook func(driver.Tx) error) *sql.DB {
	return r.openHooked(hookedConnector{DB: r.open(r.url), hook: hook})
}

// slowDB is the rig's database, in which each read of the outbox's rows takes a time.
func (r *rig) slowDB(delay time.Duration) *sql.DB {
	return r.openHooked(hookedConnector{DB: r.open(r.url), hook: driver.Tx.Commit, delay: delay})
}

func (r *rig) openHooked(connector hookedConnector) *sql.DB {
	db := sql.OpenDB(connector)
	r.Cleanup(func() { _ = db.Close() })
	return db
}

// hookedConnector lends the connections of another pool.
type hookedConnector struct {
	*sql.DB
	hook  func(driver.Tx) error
	delay time.Duration
}

type fullConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ExecerContext
	driver.QueryerContext
}

func (c hookedConnector) Connect(ctx context.Context) (driver.Conn, error) {
	lent, err := c.Conn(ctx)
	if err != nil {
		return nil, err
	}
	conn := &hookedConn{lent: lent, hook: c.hook, delay: c.delay}
	return conn, lent.Raw(func(raw any) error {
		conn.fullConn = raw.(fullConn)
		return nil
	})
}

type hookedConn struct {
	fullConn
	lent  *sql.Conn
	hook  func(driver.Tx) error
	delay time.Duration
	wrote bool
}

func (c *hookedConn) Close() error { return c.lent.Close() }

func (c *hookedConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	c.wrote = c.wrote || query[:6] != "SELECT"
	return c.fullConn.ExecContext(ctx, query, args)
}

func (c *hookedConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	if strings.Contains(query, "binary_body") {
		time.Sleep(c.delay)
	}
	return c.fullConn.QueryContext(ctx, query, args)
}

func (c *hookedConn) BeginTx(ctx context.Context, options driver.TxOptions) (driver.Tx, error) {
	tx, err := c.fullConn.BeginTx(ctx, options)
	c.wrote = false
	return hookedTx{tx, c}, err
}

type hookedTx struct {
	driver.Tx
	conn *hookedConn
}

func (tx hookedTx) Commit() error {
	if !tx.conn.wrote {
		return tx.Tx.Commit()
	}
	return tx.conn.hook(tx.Tx)
}

// call is a request on its way to the broker.
type call struct {
	method string // such as "Send"
	body   []byte
	// forward passes body on, even if the caller has gone.
	forward func()
}

// hookedClient reaches the broker through a hook. The broker's answer is lost unless that returns true.
func (r *rig) hookedClient(options client.Options, hook func(*call) (answer bool)) *client.Client {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: r.broker.Address()})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		c, answer := &call{method: path.Base(request.URL.Path)}, httptest.NewRecorder()
		c.body, _ = io.ReadAll(request.Body)
		c.forward = func() {
			onward := request.Clone(r.Context())
			onward.Body, onward.ContentLength = io.NopCloser(bytes.NewReader(c.body)), int64(len(c.body))
			proxy.ServeHTTP(answer, onward)
		}
		if c.method == "ListNodes" {
			c.forward()
		} else if !hook(c) {
			panic(http.ErrAbortHandler)
		}
		maps.Copy(w.Header(), answer.Header())
		w.WriteHeader(answer.Code)
		_, _ = answer.Body.WriteTo(w)
	}))
	r.Cleanup(server.Close)
	options.Nodes = []string{server.URL}
	return r.connect(options)
}
