package secure

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/plaitmq/plaitmq/internal/metric"
)

const maxPEMBytes = 1 << 20

// certificate is the one that clients are shown. One goroutine refreshes it.
type certificate struct {
	options   Options
	authority *Authority // nil if there are files
	current   atomic.Pointer[tls.Certificate]
	failing   atomic.Bool

	chainPEM, keyPEM []byte // of current
	problem          string // that was last logged
}

func newCertificate(options Options) (c *certificate, err error) {
	c = &certificate{options: options}
	if options.CertificateFile == "" {
		if c.authority, err = NewAuthority(options.Key); err != nil {
			return nil, err
		}
	}
	now := time.Now()
	if _, err := c.replace(now); err != nil {
		return nil, err
	}
	// Refusing to start would also shut out the clients that need no TLS, and the other nodes.
	if err := checkDates(c.current.Load().Leaf, now); err != nil {
		options.Logger.Warn("clients will refuse the TLS certificate", "path", options.CertificateFile, "error", err)
	}
	return c, nil
}

func (c *certificate) refresh(now time.Time) {
	replaced, err := c.replace(now)
	switch logger := c.options.Logger; {
	case replaced:
		logger.Info("a new TLS certificate is in use", "expires", c.current.Load().Leaf.NotAfter)
	case err != nil && err.Error() != c.problem:
		logger.Warn("the TLS certificate stays as it was", "error", err)
	}
	if c.problem = ""; err != nil {
		c.problem = err.Error()
	}
	c.failing.Store(err != nil)
}

func (c *certificate) replace(now time.Time) (replaced bool, err error) {
	var next *tls.Certificate
	if old := c.current.Load(); c.authority == nil {
		next, err = c.load(old != nil, now)
	} else if old == nil || now.Before(old.Leaf.NotBefore) || old.Leaf.NotAfter.Sub(now) < renewBefore {
		next, err = c.authority.Issue(c.options.Hosts, now)
	}
	if err != nil || next == nil {
		return false, err
	}
	c.current.Store(next)
	return true, nil
}

// load returns nil if the files are as they were. It compares their contents, since
// Kubernetes and certbot swap links, and a copy may keep its time.
func (c *certificate) load(hasOne bool, now time.Time) (*tls.Certificate, error) {
	chainPEM, err := readPEM(c.options.CertificateFile)
	if err != nil {
		return nil, fmt.Errorf("tls-cert: %w", err)
	}
	keyPEM, err := readPEM(c.options.KeyFile)
	if err != nil {
		return nil, fmt.Errorf("tls-key: %w", err)
	} else if hasOne && bytes.Equal(chainPEM, c.chainPEM) && bytes.Equal(keyPEM, c.keyPEM) {
		return nil, nil
	}
	pair, err := tls.X509KeyPair(chainPEM, keyPEM)
	if err == nil && bytes.Count(chainPEM, []byte("BEGIN CERTIFICATE")) != len(pair.Certificate) {
		err = errors.New("a certificate of the chain is cut short or damaged")
	}
	if err == nil {
		pair.Leaf, err = x509.ParseCertificate(pair.Certificate[0])
	}
	if err == nil && hasOne {
		err = checkDates(pair.Leaf, now)
	}
	if err != nil && bytes.Contains(keyPEM, []byte("ENCRYPTED")) {
		err = errors.New(`the key has a passphrase; "openssl pkey" takes it off`)
	}
	if err != nil {
		return nil, fmt.Errorf("tls-cert %s and tls-key %s: %w", c.options.CertificateFile, c.options.KeyFile, err)
	}
	c.chainPEM, c.keyPEM = chainPEM, keyPEM
	return &pair, nil
}

func readPEM(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	text, err := io.ReadAll(io.LimitReader(file, maxPEMBytes))
	return bytes.TrimPrefix(text, []byte("\ufeff")), errors.Join(err, file.Close())
}

func checkDates(leaf *x509.Certificate, now time.Time) error {
	if now.Before(leaf.NotBefore) || now.After(leaf.NotAfter) {
		return fmt.Errorf("it is valid only from %s to %s", leaf.NotBefore.Format(time.RFC3339), leaf.NotAfter.Format(time.RFC3339))
	}
	return nil
}

func (c *certificate) collectors() []prometheus.Collector {
	return []prometheus.Collector{
		metric.Gauge("plaitmq_tls_certificate_expiry_timestamp_seconds", "When the certificate that clients are shown expires.",
			func() int64 { return c.current.Load().Leaf.NotAfter.Unix() }),
		metric.Gauge("plaitmq_tls_reload_failing", "1 while the files of `--tls-cert` and `--tls-key` are unusable, and an earlier pair is served.", func() int {
			if c.failing.Load() {
				return 1
			}
			return 0
		}),
	}
}
