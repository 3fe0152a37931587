package secure

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"math/big"
	"net"

	"github.com/plaitmq/plaitmq/internal/budget"
	"github.com/plaitmq/plaitmq/internal/secret"
)

// ErrKeyMismatch is wrapped by the error of a node that has another cluster key, or none.
var ErrKeyMismatch = errors.New("the nodes do not share a cluster key")

// peerConfig is for both ends. Every node derives the same key pair, and accepts only that. So
// no name, date or clock can keep nodes apart, and no certificate of the Authority lets one in.
func peerConfig(key secret.Key) (*tls.Config, error) {
	seed := key.Derive("peer identity")
	private := ed25519.NewKeyFromSeed(seed[:])
	public := private.Public().(ed25519.PublicKey)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: key.Fingerprint()}}
	signed, err := x509.CreateCertificate(nil, template, template, public, private)
	return &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{signed}, PrivateKey: private}},
		MinVersion:   tls.VersionTLS13, SessionTicketsDisabled: true, DynamicRecordSizingDisabled: true,
		ClientAuth: tls.RequireAnyClientCert, InsecureSkipVerify: true, // VerifyConnection does it
		VerifyConnection: func(state tls.ConnectionState) error {
			if shown := state.PeerCertificates[0]; !public.Equal(shown.PublicKey) {
				return fmt.Errorf("%w: this one has %s, and the other %.16q", ErrKeyMismatch, key.Fingerprint(), shown.Subject.CommonName)
			}
			return nil
		},
	}, err
}

// GuardPeers returns a listener that yields only nodes with the gate's key, and what secures a
// connection to one. That closes a socket that it cannot secure.
func (g *Gate) GuardPeers(sockets net.Listener) (net.Listener, func(context.Context, net.Conn) (net.Conn, error), error) {
	config, err := peerConfig(g.options.Key)
	if err != nil {
		return nil, nil, err
	}
	l := g.newListener(sockets, Port{Name: "peer"}, config)
	l.plain, l.handshakes = PlainForNobody, budget.New(g.limits.handshakes, g.limits.grace)
	l.advice = "if it is a node, give it the cluster key " + g.options.Key.Fingerprint()
	return l, func(ctx context.Context, socket net.Conn) (net.Conn, error) {
		conn, err := handshake(ctx, socket, tls.Client, config)
		if err == nil {
			return conn, nil
		} else if _, isPlain := errors.AsType[tls.RecordHeaderError](err); isPlain {
			err = fmt.Errorf("%w: this one has %s, and the other was given none", ErrKeyMismatch, g.options.Key.Fingerprint())
		}
		if errors.Is(err, ErrKeyMismatch) {
			g.mismatches.Do(func() {
				g.options.Logger.Warn("cannot talk to a node", "node", socket.RemoteAddr().String(), "reason", err)
			})
		}
		_ = socket.Close() // the handshake's error says more
		return nil, err
	}, nil
}

// KeyOfPeer returns the fingerprint of the key that the node at an address asks for, if it answers and asks for one.
func KeyOfPeer(ctx context.Context, address string) (fingerprint string) {
	dialer := tls.Dialer{Config: &tls.Config{MinVersion: tls.VersionTLS13, InsecureSkipVerify: true, VerifyConnection: func(state tls.ConnectionState) error {
		fingerprint = fmt.Sprintf("%.16s", state.PeerCertificates[0].Subject.CommonName)
		return ErrKeyMismatch
	}}}
	_, _ = dialer.DialContext(ctx, "tcp", address) // it never succeeds
	return fingerprint
}
