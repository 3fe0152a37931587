package client

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"github.com/plaitmq/plaitmq/api"
	"github.com/plaitmq/plaitmq/api/plaitmq/v1/plaitmqv1connect"
	"github.com/plaitmq/plaitmq/internal/dial"
)

const (
	defaultPort    = "9800"
	dialTimeout    = time.Second
	maxAnswerBytes = 256 << 20
	// The broker closes a connection after a minute, perhaps just as a request sets out.
	idleTimeout = 45 * time.Second
)

// node is one address of the native API.
type node struct {
	base string
	// given means that the user named it. Others are forgotten when they leave the cluster.
	given bool

	messages     plaitmqv1connect.MessageServiceClient
	leases       plaitmqv1connect.LeaseServiceClient
	timers       plaitmqv1connect.TimerServiceClient
	transactions plaitmqv1connect.TransactionServiceClient
	status       plaitmqv1connect.NodeServiceClient

	pipes pipes

	number  atomic.Uint32 // 0 until it has answered
	down    atomic.Bool   // it is tried last
	calls   atomic.Int32  // in progress
	probing atomic.Bool

	mu sync.Mutex
	// responsive ends when the node stops answering, and is then replaced.
	responsive context.Context
	giveUp     context.CancelFunc
}

func baseURL(address, scheme string) (string, error) {
	text := strings.TrimSpace(address)
	bare := !strings.Contains(text, "://")
	if bare {
		text = scheme + "://" + text
	}
	base, err := url.Parse(text)
	if err != nil || base.Hostname() == "" || base.Scheme != "http" && base.Scheme != "https" || base.RawQuery != "" || base.User != nil {
		return "", fmt.Errorf("%w node: give HOST:PORT, or a URL without a query or a password", ErrInvalid)
	}
	if bare && base.Port() == "" {
		base.Host = net.JoinHostPort(base.Hostname(), defaultPort)
	}
	return strings.TrimSuffix(base.String(), "/"), nil
}

func newNode(base string, via *transport, given bool) *node {
	options := connect.WithClientOptions(connect.WithReadMaxBytes(maxAnswerBytes), connect.WithAcceptCompression("gzip", nil, nil))
	n := &node{
		base: base, given: given, pipes: pipes{transport: via, slots: make(chan struct{}, maxSendsPerNode)},
		messages:     plaitmqv1connect.NewMessageServiceClient(via, base, options),
		leases:       plaitmqv1connect.NewLeaseServiceClient(via, base, options),
		timers:       plaitmqv1connect.NewTimerServiceClient(via, base, options),
		transactions: plaitmqv1connect.NewTransactionServiceClient(via, base, options),
		status:       plaitmqv1connect.NewNodeServiceClient(via, base, options),
	}
	n.responsive, n.giveUp = context.WithCancel(context.Background())
	return n
}

// run ends the call early if the node is abandoned.
func (n *node) run(ctx context.Context, call func(context.Context, *node) error) error {
	n.calls.Add(1)
	defer n.calls.Add(-1)
	n.mu.Lock()
	responsive := n.responsive
	n.mu.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(responsive, cancel)()
	err := call(ctx, n)
	if errors.Is(err, context.Canceled) && responsive.Err() != nil {
		return fmt.Errorf("%w: %s stopped answering", ErrOutcomeUnknown, n.base)
	}
	return classify(err)
}

// abandon ends the calls in progress.
func (n *node) abandon() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.giveUp()
	n.responsive, n.giveUp = context.WithCancel(context.Background())
}

// transport uses no proxy and follows no redirect, so messages go only to the cluster.
type transport struct {
	http.Transport
	name, authorization string
	trusts              bool // it was given a CA, or other settings for TLS
}

func newTransport(name string, trusted *tls.Config) *transport {
	dialer := &net.Dialer{Timeout: dialTimeout}
	return &transport{Transport: http.Transport{
		DialContext: dialer.DialContext, DialTLSContext: dial.TLS(dialer, trusted), DisableCompression: true,
		MaxIdleConnsPerHost: 64, IdleConnTimeout: idleTimeout, WriteBufferSize: 32 << 10,
	}, name: name, trusts: trusted != nil}
}

// identify says who is calling.
func (t *transport) identify(request *http.Request) {
	if t.name != "" {
		request.Header.Set(api.ClientHeader, t.name)
	}
	if t.authorization != "" {
		request.Header.Set("Authorization", t.authorization)
	}
}

func (t *transport) Do(request *http.Request) (*http.Response, error) {
	t.identify(request)
	response, err := t.RoundTrip(request)
	if err == nil {
		err = proxyError(response)
	}
	if err != nil || response.StatusCode != http.StatusForbidden || !strings.HasPrefix(response.Header.Get("Content-Type"), "text/plain") {
		return response, err
	}
	// The broker refuses a foreign host in plain text, which Connect would drop.
	defer func() { _ = response.Body.Close() }()
	reason, _ := io.ReadAll(io.LimitReader(response.Body, 512))
	return nil, connect.NewError(connect.CodePermissionDenied, errors.New(strings.TrimSpace(string(reason))))
}
