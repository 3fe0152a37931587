package secure

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/plaitmq/plaitmq/internal/secret"
)

// Clients keep a copy of the CA, so no release may derive another.
func TestTheAuthorityIsFixed(t *testing.T) {
	a := must(NewAuthority(secret.Key{}))
	if !bytes.Equal(a.PEM(), must(NewAuthority(secret.Key{})).PEM()) {
		t.Error("one key gave two certificates")
	}
	if got := fmt.Sprintf("%x", sha256.Sum256(slices.Concat(a.certificate.RawSubject, a.certificate.RawSubjectPublicKeyInfo, a.certificate.SubjectKeyId))); got != "224d264631a6a784932b994e7b5516ad87aa794a91b3ca041e18e99907e6ba76" {
		t.Errorf("got %s", got)
	}
}

func TestAnIssuedCertificateIsRenewed(t *testing.T) {
	c := must(newCertificate(Options{Logger: slog.New(slog.DiscardHandler), Key: secret.New(), Hosts: []string{"mq.example"}}))
	first := c.current.Load()
	if c.refresh(time.Now().Add(day)); c.current.Load() != first {
		t.Error("it was replaced after a day")
	}
	for _, now := range []time.Time{time.Now().Add(31 * day), time.Now().Add(-400 * day)} {
		c.refresh(now)
		if leaf := c.current.Load().Leaf; checkDates(leaf, now) != nil || checkDates(leaf, now.Add(renewBefore)) != nil {
			t.Errorf("at %v it lasts from %v to %v", now, leaf.NotBefore, leaf.NotAfter)
		}
	}
}

func TestFilesAreReloadedOnlyWhenWhole(t *testing.T) {
	authority, dir := must(NewAuthority(secret.New())), t.TempDir()
	issue := func(host string, now time.Time) (chain, key []byte) {
		pair := must(authority.Issue([]string{host}, now))
		return append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]}), authority.PEM()...),
			pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(pair.PrivateKey))})
	}
	var log transcript
	options := Options{Logger: slog.New(slog.NewTextHandler(&log, nil)), CertificateFile: filepath.Join(dir, "cert.pem"), KeyFile: filepath.Join(dir, "key.pem")}
	write := func(chain, key []byte) {
		ok(t, os.WriteFile(options.CertificateFile, chain, 0o600))
		ok(t, os.WriteFile(options.KeyFile, key, 0o600))
	}
	if _, err := newCertificate(options); err == nil || !strings.Contains(err.Error(), "tls-cert: open "+options.CertificateFile) {
		t.Errorf("without files: %v", err)
	}
	oldChain, oldKey := issue("old", time.Now())
	write(oldChain, oldKey)
	c := must(newCertificate(options))
	chain, key := issue("new", time.Now())
	expiredChain, expiredKey := issue("expired", time.Now().Add(-100*day))
	for _, step := range []struct {
		chain, key     []byte
		serves, logged string
	}{
		{chain, oldKey, "old", "does not match"},
		{nil, key, "old", "failed to find any PEM data in certificate"},
		{chain, key[:100], "old", "failed to find any PEM data in key"},
		{chain[:len(chain)-100], key, "old", "cut short"},
		{expiredChain, expiredKey, "old", "valid only from"},
		{chain, bytes.ReplaceAll(key, []byte("PRIVATE"), []byte("ENCRYPTED PRIVATE"))[:100], "old", "passphrase"},
		{append([]byte("\ufeff"), bytes.ReplaceAll(chain, []byte("\n"), []byte("\r\n"))...), key, "new", "a new TLS certificate is in use"},
	} {
		write(step.chain, step.key)
		c.refresh(time.Now())
		c.refresh(time.Now())
		serves := c.current.Load().Leaf.DNSNames[0]
		if serves != step.serves || log.count(step.logged) != 1 || c.failing.Load() != (serves == "old") {
			t.Errorf("%s: it serves %s, is failing: %t, and logged\n%s", step.logged, serves, c.failing.Load(), &log.text)
		}
	}
}
