package cli

import (
	"crypto/tls"
	"net/url"
	"os"

	"github.com/spf13/pflag"

	"github.com/plaitmq/plaitmq/internal/config"
	"github.com/plaitmq/plaitmq/internal/dial"
)

// trust is how a client command reaches brokers with TLS.
type trust struct {
	caFile string
	tls    *tls.Config // nil for the system's roots
	named  *url.URL    // the broker of --server
}

func (t *trust) addCAFlag(flags *pflag.FlagSet) {
	flags.StringVar(&t.caFile, "ca", "", "PEM `FILE` of the CA to trust; with it, a server without http:// is reached by TLS (default $"+config.CAVariable+")")
}

func (t *trust) loadCA() (err error) {
	origin := "flag --ca"
	if t.caFile == "" {
		origin, t.caFile = "environment variable "+config.CAVariable, os.Getenv(config.CAVariable)
	}
	if t.caFile == "" {
		return nil
	} else if t.tls, err = dial.Trust(nil, t.caFile); err != nil {
		return usagef("%s: %w", origin, err)
	}
	return nil
}

// urlOf reaches another node as it did the broker that was named.
func (p *program) urlOf(address string) (*url.URL, error) {
	logsIn := p.login != credentials{}
	if p.named != nil && dial.MayFollow(p.named, address, logsIn) {
		return serverURL(address, p.named.Scheme)
	}
	return serverURL(address, dial.Scheme(address, p.tls != nil, logsIn))
}
