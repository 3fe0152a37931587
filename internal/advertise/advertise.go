// Package advertise owns the addresses that a node gives out: how they are written,
// which one a client gets, and which clients never arrive. It imports nothing of plaitmq.
package advertise

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

const (
	// Endpoint is the key under which a node publishes its List to the others.
	Endpoint = "advertise"

	maxEntries = 16
)

// LaneOffsets is how far above the first each lane's port is, both as bound and as mapped.
var LaneOffsets = [...]int{0, 4, 8}

// Address is a host with an optional port.
type Address struct {
	Host string
	Port int // 0 if none was given
}

// The last label starts with a letter, so that a mistyped IP address is not a name.
var hostName = regexp.MustCompile(`^([\w-]+\.)*[A-Za-z][\w-]*\.?$|^\d+[A-Za-z][\w-]*$`)

// ParseHost returns the usual form of an IP address or host name, if text is one.
func ParseHost(text string) (string, bool) {
	if ip, err := netip.ParseAddr(strings.Trim(text, "[]")); err == nil {
		return ip.String(), true
	}
	return text, hostName.MatchString(text)
}

// ParseAddress reads HOST[:PORT], which must be something that can be dialled.
func ParseAddress(text string) (Address, error) {
	var a Address
	host, valid := ParseHost(text)
	if name, port, err := net.SplitHostPort(text); !valid && err == nil {
		number, err := strconv.ParseUint(port, 10, 16)
		if host, valid = ParseHost(name); valid && !strings.HasPrefix(port, "//") && (err != nil || number == 0) {
			return a, fmt.Errorf("the port of %q is not a number from 1 to 65535", text)
		}
		a.Port, valid = int(number), valid && err == nil
	}
	if !valid {
		return a, fmt.Errorf("%q is not HOST or HOST:PORT", text)
	}
	if IsWildcard(host) {
		return a, fmt.Errorf("others cannot connect to %q; use the address at which they reach the machine", text)
	}
	a.Host = host
	return a, nil
}

// IsWildcard reports whether host stands for every address of a machine.
func IsWildcard(host string) bool {
	ip, err := netip.ParseAddr(host)
	return err == nil && ip.IsUnspecified()
}

func (a Address) String() string {
	if a.Port == 0 {
		return a.Host
	}
	return net.JoinHostPort(a.Host, strconv.Itoa(a.Port))
}

// Split returns the items of a list that has commas, semicolons or spaces between them.
func Split(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ';' || unicode.IsSpace(r) })
}

// Entry is where some clients reach a node.
type Entry struct {
	Address
	Clients netip.Prefix // unset for all of them
}

func (e Entry) String() string {
	if !e.Clients.IsValid() {
		return e.Address.String()
	}
	return e.Address.String() + "@" + e.Clients.String()
}

// List is a node's entries. The first that covers a client counts.
type List []Entry

// Parse reads HOST[:PORT][@CIDR],...
func Parse(text string) (List, error) {
	var list List
	for _, item := range Split(text) {
		entry, err := parseEntry(item)
		if err != nil {
			return nil, err
		}
		if list = append(list, entry); len(list) > maxEntries {
			return nil, fmt.Errorf("the limit is %d entries", maxEntries)
		}
	}
	return list, nil
}

func parseEntry(text string) (e Entry, err error) {
	address, network, limited := strings.Cut(text, "@")
	if e.Address, err = ParseAddress(address); err != nil || !limited {
		return e, err
	}
	if ip, err := netip.ParseAddr(network); err == nil {
		network = ip.WithZone("").String() + "/" + strconv.Itoa(ip.BitLen())
	}
	if e.Clients, err = netip.ParsePrefix(network); err != nil {
		return e, fmt.Errorf("%q has no network after the @; write one as 10.0.0.0/8", text)
	}
	e.Clients = e.Clients.Masked()
	return e, nil
}

func (l List) String() string {
	items := make([]string, len(l))
	for i, entry := range l {
		items[i] = entry.String()
	}
	return strings.Join(items, ",")
}

// For returns the entry for a client that connects from an address, if there is one.
func (l List) For(client netip.Addr) (Entry, bool) {
	for _, entry := range l {
		if !entry.Clients.IsValid() || entry.Clients.Contains(client.Unmap().WithZone("")) {
			return entry, true
		}
	}
	return Entry{}, false
}

// Locate returns the host at which a client finds a listener, and the entry's port, or 0 if
// none is mapped. anyHost stands in for a listener on every address.
func (l List) Locate(client, bound netip.Addr, anyHost string) (host string, mappedPort int) {
	if entry, covered := l.For(client); covered {
		return entry.Host, entry.Port
	} else if bound.IsUnspecified() {
		return anyHost, 0
	}
	return bound.String(), 0
}

// AnyHost is for a node that listens on every address, and a client that has reached the cluster at local.
// In a cluster every node gives the same answer, or clients would keep reconnecting.
func AnyHost(nodeAddress string, alone bool, local netip.Addr) string {
	if host, _, _ := net.SplitHostPort(nodeAddress); !alone && host != "" && !IsWildcard(host) {
		return host
	}
	return local.String()
}
