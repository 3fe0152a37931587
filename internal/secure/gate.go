// Package secure owns TLS: the node's certificate, telling TLS from plain text on one port, and
// the proof between nodes that they have the cluster key. It may import secret, advertise, budget and metric.
//
// A plain connection leaves this package as the *net.TCPConn that it was, and costs nothing after its first byte.
package secure

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/plaitmq/plaitmq/internal/budget"
	"github.com/plaitmq/plaitmq/internal/secret"
)

// Plain says who may do without TLS.
type Plain int

// The choices of Plain.
const (
	PlainForNobody Plain = iota
	PlainForLoopback
	PlainForAll
)

func (p Plain) allows(remote net.Addr) bool {
	address, isTCP := remote.(*net.TCPAddr)
	return p == PlainForAll || p == PlainForLoopback && isTCP && address.IP.IsLoopback()
}

// Options configure a Gate.
type Options struct {
	Logger *slog.Logger
	Plain  Plain
	// NoTLS leaves a client's handshake to its protocol, which refuses it. It needs PlainForAll.
	NoTLS bool
	// CertificateFile and KeyFile are PEM, and are watched for changes.
	CertificateFile, KeyFile string
	// Without those, the Authority of Key issues a certificate for Hosts.
	Key   secret.Key
	Hosts []string
}

type limits struct {
	// handshake is a client's time from connecting to the end of its handshake.
	handshake time.Duration
	// When there are as many, others wait, and any that has taken longer than grace gives way.
	arrivals   int // connections of one port that its server has yet to get
	handshakes int // over all client ports, and again on the peer port
	grace      time.Duration
	// refresh is how often the certificate is looked after.
	refresh time.Duration
}

var defaultLimits = limits{handshake: 10 * time.Second, arrivals: 4096, handshakes: 256, grace: 2 * time.Second, refresh: time.Second}

// Gate is a node's TLS.
type Gate struct {
	options     Options
	limits      limits
	certificate *certificate
	handshakes  *budget.Pool
	outcomes    *prometheus.CounterVec
	mismatches  rate.Sometimes

	stop    context.CancelFunc
	running sync.WaitGroup
}

// Open loads or issues the certificate, and keeps it current until Close.
func Open(options Options) (*Gate, error) { return open(options, defaultLimits) }

func open(options Options, limits limits) (*Gate, error) {
	g := &Gate{
		options: options, limits: limits, handshakes: budget.New(limits.handshakes, limits.grace),
		mismatches: rate.Sometimes{First: 2, Interval: 10 * time.Second},
		outcomes: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "plaitmq_tls_connections_total",
			Help: "New connections by how they began: `tls`, `plain`, `refused` for lack of TLS, or with a handshake that `failed`.",
		}, []string{"port", "outcome"}),
	}
	var err error
	if g.certificate, err = newCertificate(options); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	g.stop = stop
	g.running.Go(func() {
		ticks := time.NewTicker(limits.refresh)
		defer ticks.Stop()
		for {
			select {
			case now := <-ticks.C:
				g.certificate.refresh(now)
			case <-ctx.Done():
				return
			}
		}
	})
	return g, nil
}

// Port is what differs between listeners.
type Port struct {
	Name string
	// Protocols are offered by ALPN.
	Protocols []string
	// Refusal is written to a client that may not do without TLS.
	Refusal string
	// Identity, unless nil, is what the port answers a probe with; see package advertise.
	Identity func() string
}

// Listen returns a listener whose connections are each a *Conn, or the *net.TCPConn of a client that
// may do without TLS. Closing it closes sockets.
func (g *Gate) Listen(sockets net.Listener, port Port) net.Listener {
	l := g.newListener(sockets, port, &tls.Config{
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return g.certificate.current.Load(), nil },
		NextProtos:     port.Protocols, MinVersion: tls.VersionTLS12, DynamicRecordSizingDisabled: true,
		CipherSuites: []uint16{ // for TLS 1.2; those of 1.3 are all as good
			tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
			tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384, tls.TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
		},
	})
	if g.options.NoTLS {
		l.config = nil
	}
	l.plain, l.handshakes, l.advice = g.options.Plain, g.handshakes, "turn on TLS in the client, or start this node with --tls optional"
	return l
}

// Plain says who may do without TLS.
func (g *Gate) Plain() Plain { return g.options.Plain }

// Certificate says when the one that clients are shown expires, and whether newer files are unusable.
func (g *Gate) Certificate() (expires time.Time, stale bool) {
	return g.certificate.current.Load().Leaf.NotAfter, g.certificate.failing.Load()
}

// Collectors returns the metrics.
func (g *Gate) Collectors() []prometheus.Collector {
	return append(g.certificate.collectors(), g.outcomes)
}

// Close stops looking after the certificate. Listeners are closed by their servers.
func (g *Gate) Close() error {
	g.stop()
	g.running.Wait()
	return nil
}
