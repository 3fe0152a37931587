package dial

import (
	"net/netip"
	"net/url"
	"strings"
)

// Scheme is for an address that was given without one. A login never leaves the
// machine in plain text unless http:// asks for that: a broker's refusal would come too late.
func Scheme(address string, trusts, logsIn bool) string {
	if trusts || logsIn && !IsLoopback(address) {
		return "https"
	}
	return "http"
}

// IsLoopback takes HOST or HOST:PORT, and resolves no name.
func IsLoopback(address string) bool {
	host := (&url.URL{Host: strings.TrimSpace(address)}).Hostname()
	ip, err := netip.ParseAddr(host)
	return err == nil && ip.IsLoopback() || strings.EqualFold(host, "localhost")
}

// MayFollow reports whether a client that was given one node may reach another, at an address, by the same scheme.
func MayFollow(given *url.URL, address string, logsIn bool) bool {
	return given.Scheme == "https" || !logsIn || !IsLoopback(given.Host) || IsLoopback(address)
}
