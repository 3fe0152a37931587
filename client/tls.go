package client

import (
	"crypto/tls"
	"fmt"
	"os"

	"github.com/plaitmq/plaitmq/internal/dial"
)

// trust returns nil if nothing asks for TLS.
func (o *Options) trust() (*tls.Config, error) {
	origin, path := "CAFile", o.CAFile
	if path == "" && o.TLS == nil {
		origin, path = "PLAITMQ_CA", os.Getenv("PLAITMQ_CA")
	}
	if path == "" {
		return o.TLS.Clone(), nil
	}
	config, err := dial.Trust(o.TLS, path)
	if err != nil {
		return nil, fmt.Errorf("%w %s: %w", ErrInvalid, origin, err)
	}
	return config, nil
}
