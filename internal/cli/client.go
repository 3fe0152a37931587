package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/api/plaitmq/v1/plaitmqv1connect"
	"github.com/plaitmq/plaitmq/internal/config"
	"github.com/plaitmq/plaitmq/internal/dial"
)

const maxAnswerBytes = 256 << 20

// client calls one broker.
type client struct {
	topics   plaitmqv1connect.TopicServiceClient
	groups   plaitmqv1connect.GroupServiceClient
	messages plaitmqv1connect.MessageServiceClient
	node     plaitmqv1connect.NodeServiceClient
	cluster  plaitmqv1connect.ClusterServiceClient
	disk     plaitmqv1connect.DiskServiceClient
	backups  plaitmqv1connect.BackupServiceClient

	timers       plaitmqv1connect.TimerServiceClient
	traces       plaitmqv1connect.TraceServiceClient
	transactions plaitmqv1connect.TransactionServiceClient
	deadLetters  plaitmqv1connect.DeadLetterServiceClient
	limits       plaitmqv1connect.LimitServiceClient
	amqp         plaitmqv1connect.AmqpServiceClient
	users        plaitmqv1connect.UserServiceClient
	diagnosis    plaitmqv1connect.DiagnosisServiceClient

	peer peer
}

// peer is where calls go, and how long each waits for an answer.
type peer struct {
	address string
	timeout time.Duration
}

func defaultServer() string {
	defaults := config.Default()
	return net.JoinHostPort(defaults.Host, strconv.Itoa(defaults.HTTPPort))
}

// serverURL accepts HOST, HOST:PORT, which get a scheme, or the URL of the broker or of a proxy in front of it.
func serverURL(address, scheme string) (*url.URL, error) {
	text := strings.TrimSpace(address)
	bare := !strings.Contains(text, "://")
	if bare {
		text = scheme + "://" + text
	}
	base, err := url.Parse(text)
	if err != nil || base.Hostname() == "" || base.Scheme != "http" && base.Scheme != "https" || base.RawQuery != "" {
		return nil, fmt.Errorf("%q is not valid; use HOST:PORT, such as %s", address, defaultServer())
	}
	if bare && base.Port() == "" {
		base.Host = net.JoinHostPort(base.Hostname(), strconv.Itoa(config.Default().HTTPPort))
	}
	return base, nil
}

func (p *program) newClient(base *url.URL) client {
	transport, peer := &directTransport{http.Transport{MaxIdleConnsPerHost: declaresAtOnce}, p.login.header()}, peer{base.Host, p.timeout}
	transport.DialTLSContext = dial.TLS(new(net.Dialer), p.tls)
	options := connect.WithClientOptions(
		connect.WithReadMaxBytes(maxAnswerBytes),
		connect.WithInterceptors(connect.UnaryInterceptorFunc(obeyLimits), connect.UnaryInterceptorFunc(peer.supervise)),
	)
	return client{
		topics:   plaitmqv1connect.NewTopicServiceClient(transport, base.String(), options),
		groups:   plaitmqv1connect.NewGroupServiceClient(transport, base.String(), options),
		messages: plaitmqv1connect.NewMessageServiceClient(transport, base.String(), options),
		node:     plaitmqv1connect.NewNodeServiceClient(transport, base.String(), options),
		cluster:  plaitmqv1connect.NewClusterServiceClient(transport, base.String(), options),
		disk:     plaitmqv1connect.NewDiskServiceClient(transport, base.String(), options),
		backups:  plaitmqv1connect.NewBackupServiceClient(transport, base.String(), options),

		timers:       plaitmqv1connect.NewTimerServiceClient(transport, base.String(), options),
		traces:       plaitmqv1connect.NewTraceServiceClient(transport, base.String(), options),
		transactions: plaitmqv1connect.NewTransactionServiceClient(transport, base.String(), options),
		deadLetters:  plaitmqv1connect.NewDeadLetterServiceClient(transport, base.String(), options),
		diagnosis:    plaitmqv1connect.NewDiagnosisServiceClient(transport, base.String(), options),
		limits:       plaitmqv1connect.NewLimitServiceClient(transport, base.String(), options),
		amqp:         plaitmqv1connect.NewAmqpServiceClient(transport, base.String(), options),
		users:        plaitmqv1connect.NewUserServiceClient(transport, base.String(), options),

		peer: peer,
	}
}

// directTransport uses no proxy and follows no redirect, so messages go only to
// the address that the user gave.
type directTransport struct {
	http.Transport
	authorization string
}

func (t *directTransport) Do(request *http.Request) (*http.Response, error) {
	if t.authorization != "" {
		request.Header.Set("Authorization", t.authorization)
	}
	response, err := t.RoundTrip(request)
	if err != nil || response.StatusCode != http.StatusForbidden || !strings.HasPrefix(response.Header.Get("Content-Type"), "text/plain") {
		return response, err
	}
	// The broker refuses a foreign host in plain text, which Connect would drop.
	defer func() { _ = response.Body.Close() }()
	reason, _ := io.ReadAll(io.LimitReader(response.Body, 512))
	return nil, connect.NewError(connect.CodePermissionDenied, errors.New(strings.TrimSpace(string(reason))))
}

// supervise bounds each call in time.
func (p peer) supervise(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
		read, isRead := request.Any().(*pb.ReadRequest)
		ctx, cancel := context.WithTimeout(ctx, p.timeout+read.GetWait().AsDuration())
		defer cancel()
		ctx, connected := watchConnection(ctx)
		response, err := next(ctx, request)
		changes := !isRead && request.Spec().IdempotencyLevel != connect.IdempotencyNoSideEffects
		return response, p.explainSilence(err, request.Any().(proto.Message), changes && connected.Load())
	}
}

func watchConnection(ctx context.Context) (_ context.Context, connected *atomic.Bool) {
	connected = new(atomic.Bool)
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}), connected
}

// explainSilence says what a call that got no answer means, and leaves other errors as they are.
func (p peer) explainSilence(err error, request proto.Message, mayHaveChanged bool) error {
	failure, failed := errors.AsType[*connect.Error](err)
	if !failed || connect.IsWireError(err) || failure.Code() == connect.CodePermissionDenied {
		return err
	}
	if mismatch, is := errors.AsType[*dial.Mismatch](err); is {
		return connect.NewError(connect.CodePermissionDenied, fmt.Errorf("TLS with %s failed: %w", p.address, mismatch))
	}
	if _, err := proto.Marshal(request); err != nil {
		return usagef("names, tags and keys must be UTF-8 text: %w", err)
	}
	cause := failure.Message()
	if failure.Code() == connect.CodeDeadlineExceeded {
		cause = "timed out after " + p.timeout.String()
	}
	if mayHaveChanged {
		return connect.NewError(connect.CodeUnknown, fmt.Errorf(
			"no broker answered at %s (%s)\nif that is a broker's HTTP port, the change may or may not have been made", p.address, cause))
	}
	return connect.NewError(connect.CodeUnavailable, fmt.Errorf(
		"no broker answers at %s (%s)\nstart one with `plaitmq serve`, or give its HTTP port with --server or %s",
		p.address, cause, config.ServerVariable))
}
