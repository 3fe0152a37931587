package secure

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"math/big"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/plaitmq/plaitmq/internal/secret"
)

const (
	day = 24 * time.Hour
	// Browsers refuse a certificate that lasts much over a year.
	issuedFor, renewBefore = 90 * day, 60 * day
)

// Authority is the CA that a cluster key stands for. Every node derives the same one, so nothing is stored.
type Authority struct {
	key         *ecdsa.PrivateKey
	certificate *x509.Certificate
}

// NewAuthority derives a key's CA. It is on P-256, since browsers and Java 8 lack Ed25519.
func NewAuthority(key secret.Key) (*Authority, error) {
	a := new(Authority)
	for try := 0; a.key == nil; try++ { // one number in 2^32 is too great for the curve
		scalar := key.Derive(fmt.Sprint("certificate authority ", try))
		a.key, _ = ecdsa.ParseRawPrivateKey(elliptic.P256(), scalar[:])
	}
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{Organization: []string{"plaitmq"}, CommonName: "plaitmq CA " + key.Fingerprint()},
		NotBefore: time.Date(2025, 1, 1, 0, 0, 0, 0, time.UTC), NotAfter: time.Date(2125, 1, 1, 0, 0, 0, 0, time.UTC),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
	signed, err := x509.CreateCertificate(nil, template, template, a.key.Public(), a.key) // without randomness, the bytes are always the same
	if err == nil {
		a.certificate, err = x509.ParseCertificate(signed)
	}
	return a, err
}

// PEM is the certificate that clients are to trust.
func (a *Authority) PEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.certificate.Raw})
}

// Issue returns a server's certificate for some names and IP addresses, with a new key.
func (a *Authority) Issue(hosts []string, now time.Time) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"plaitmq"}, CommonName: "plaitmq node"},
		NotBefore: now.Add(-day), NotAfter: now.Add(issuedFor), BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range slices.Compact(slices.Sorted(slices.Values(hosts))) {
		if ip, err := netip.ParseAddr(host); err != nil {
			template.DNSNames = append(template.DNSNames, strings.TrimSuffix(host, "."))
		} else if !ip.IsUnspecified() {
			template.IPAddresses = append(template.IPAddresses, ip.Unmap().AsSlice())
		}
	}
	signed, err := x509.CreateCertificate(rand.Reader, template, a.certificate, key.Public(), a.key)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(signed)
	return &tls.Certificate{Certificate: [][]byte{signed}, PrivateKey: key, Leaf: leaf}, err
}
