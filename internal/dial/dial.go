// Package dial is TLS for the clients of the native API, the command line and the Go SDK: whom to
// trust, and what to say when a handshake fails. It imports nothing of plaitmq.
package dial

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"time"
)

const handshakeTimeout = 10 * time.Second

// Trust returns a copy of config, which may be nil, that trusts only the certificates in a PEM file.
func Trust(config *tls.Config, caFile string) (*tls.Config, error) {
	text, err := os.ReadFile(caFile)
	if err != nil {
		return nil, err
	}
	if config = config.Clone(); config == nil {
		config = new(tls.Config)
	}
	if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(bytes.TrimPrefix(text, []byte("\ufeff"))) {
		return nil, fmt.Errorf(`%s holds no PEM certificate; "plaitmq key ca" prints a cluster's own`, caFile)
	}
	return config, nil
}

// Mismatch is a handshake's failure that will stay until a setting is changed.
type Mismatch struct {
	cause  error
	advice string
}

func (m *Mismatch) Error() string { return m.cause.Error() + "; " + m.advice }
func (m *Mismatch) Unwrap() error { return m.cause }

// TLS returns a DialTLSContext for HTTP/1.1. A nil config trusts what the system does. Every
// error is a *net.OpError of the operation "dial", since no request has been sent.
func TLS(dialer *net.Dialer, config *tls.Config) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		socket, err := dialer.DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		own := config.Clone()
		if own == nil {
			own = new(tls.Config)
		}
		if own.NextProtos, own.DynamicRecordSizingDisabled = nil, true; own.ServerName == "" {
			own.ServerName, _, _ = net.SplitHostPort(address)
		}
		ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
		defer cancel()
		conn := tls.Client(socket, own)
		if err := conn.HandshakeContext(ctx); err != nil {
			_ = socket.Close() // the handshake's error says more
			return nil, &net.OpError{Op: "dial", Net: network, Addr: socket.RemoteAddr(), Err: explain(err)}
		}
		return conn, nil
	}
}

func explain(err error) error {
	if _, is := errors.AsType[x509.HostnameError](err); is {
		return &Mismatch{err, "use one of those names, or add this one to the node's --tls-names or its certificate"}
	} else if _, is := errors.AsType[tls.RecordHeaderError](err); is {
		return &Mismatch{err, "this port has no TLS, so write http:// before its address"}
	} else if invalid, is := errors.AsType[x509.CertificateInvalidError](err); is && invalid.Reason == x509.Expired {
		return &Mismatch{err, "renew the node's certificate, or correct the clock"}
	} else if _, is := errors.AsType[*tls.CertificateVerificationError](err); is {
		return &Mismatch{err, `give the broker's CA with --ca or PLAITMQ_CA; "plaitmq key ca" on a node prints the cluster's own`}
	}
	return err
}
