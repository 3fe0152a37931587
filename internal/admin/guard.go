package admin

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// hostGuard keeps web pages away from the port, which may require no login. A page
// can point a name of its own at this address, which shows in Host, or send
// across sites, which shows in Origin.
type hostGuard struct {
	names []string
	// An exposed port may be reached at any address, through NAT or a container's
	// mapping. That is safe, since an address cannot be rebound.
	anyAddress bool
}

func newHostGuard(listening net.Addr, names []string) hostGuard {
	address, isTCP := listening.(*net.TCPAddr)
	guard := hostGuard{names: []string{"localhost"}, anyAddress: isTCP && !address.IP.IsLoopback()}
	for _, name := range names {
		if name != "" {
			guard.names = append(guard.names, canonicalName(name))
		}
	}
	return guard
}

func canonicalName(name string) string { return strings.TrimSuffix(strings.ToLower(name), ".") }

func (g hostGuard) wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := g.check(r); err != nil {
			http.Error(w, err.Error(), http.StatusForbidden)
			return
		}
		w.Header().Set("X-Content-Type-Options", "nosniff")
		next.ServeHTTP(w, r)
	})
}

func (g hostGuard) check(r *http.Request) error {
	if !g.knows(r.Host) {
		return fmt.Errorf("host %q is not a name of this broker; use its IP address, or start it with --advertise NAME or --tls-names NAME", r.Host)
	}
	for _, origin := range r.Header.Values("Origin") {
		if page, err := url.Parse(origin); err != nil || !strings.EqualFold(page.Host, r.Host) {
			return fmt.Errorf("origin %q is another site, and web pages may not call this broker", origin)
		}
	}
	return nil
}

func (g hostGuard) knows(hostAndPort string) bool {
	name := canonicalName((&url.URL{Host: hostAndPort}).Hostname())
	if address, err := netip.ParseAddr(name); err == nil && (g.anyAddress || address.IsLoopback()) {
		return true
	}
	return slices.Contains(g.names, name)
}
