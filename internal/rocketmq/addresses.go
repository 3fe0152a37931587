package rocketmq

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"time"

	"github.com/plaitmq/plaitmq/internal/advertise"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	format "github.com/plaitmq/plaitmq/internal/format/rocketmq"
)

// port says which kind of listener a connection came through.
type port uint8

const (
	nameServerPort port = iota
	brokerPort
)

func (p port) String() string { return [...]string{"nameserver", "broker"}[p] }

// site is where a node's lanes listen, and what it advertises.
type site struct {
	lanes      [catalog.MaxLanes]netip.AddrPort
	advertised advertise.List
	ipv4       map[string]netip.Addr // of the advertised hosts; only for this node
}

func ownSite(options Options) (*site, error) {
	s := &site{advertised: options.Advertise, ipv4: map[string]netip.Addr{}}
	if len(options.Lanes) != len(s.lanes) {
		return nil, fmt.Errorf("%d lanes need a listener, and %d have one", len(s.lanes), len(options.Lanes))
	}
	for i, listener := range options.Lanes {
		var err error
		if s.lanes[i], err = netip.ParseAddrPort(listener.Addr().String()); err != nil {
			return nil, fmt.Errorf("the listener of lane %d: %w", i, err)
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	for _, entry := range s.advertised {
		if ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip4", entry.Host); err == nil {
			s.ipv4[entry.Host] = ips[0].Unmap()
		} else {
			options.Logger.Warn("the advertised host has no IPv4 address, so message ids will hold a local one",
				"host", entry.Host, "error", err)
		}
	}
	return s, nil
}

func publishedSite(node broker.Lane, l lane) (*site, error) {
	var s site
	var err error
	if s.lanes[l], err = netip.ParseAddrPort(node.Endpoints[LaneEndpoint(int(l))]); err == nil {
		s.advertised, err = advertise.Parse(node.Endpoints[advertise.Endpoint])
	}
	if err != nil {
		return nil, fmt.Errorf("the address of %s on node %s: %w", l.name(), node.Address, err)
	}
	return &s, nil
}

// locate returns where a client finds a lane. anyHost stands in for a listener on
// every address.
func (s *site) locate(l lane, client netip.Addr, anyHost string) (host string, port int) {
	if host, port = s.advertised.Locate(client, s.lanes[l].Addr(), anyHost); port != 0 {
		return host, port + advertise.LaneOffsets[l]
	}
	return host, int(s.lanes[l].Port())
}

// storeHost is a lane's address in records and message ids, for a client that reached
// this node at local. Clients dial it, and the Go client understands only IPv4 there.
func (s *site) storeHost(l lane, client, local netip.Addr) format.Host {
	host, port := s.locate(l, client, "")
	for _, ip := range []netip.Addr{s.ipv4[host], local} {
		if ip.Is4() {
			return format.NewHost(ip.As4(), uint16(port))
		}
	}
	return format.NewHost([4]byte{127, 0, 0, 1}, uint16(port))
}

// laneAddress is where this client finds a lane. In a cluster every node gives the
// same answer, as clients keep one address for each brokerName.
func (c *conn) laneAddress(l lane, lanes []broker.Lane) (string, error) {
	node, at := lanes[l], c.server.site
	if !node.Self {
		var err error
		if at, err = publishedSite(node, l); err != nil {
			return "", err
		}
	}
	host, port := at.locate(l, c.remote.Addr(), advertise.AnyHost(node.Address, node.Self && len(lanes) == 1, c.local))
	return net.JoinHostPort(host, strconv.Itoa(port)), nil
}

// ownAddress is where routes send this client for the lane that it is connected to.
func (c *conn) ownAddress() (string, error) {
	lanes := c.server.options.Broker.Lanes()
	if int(c.lane) >= len(lanes) {
		return "", fmt.Errorf("%w: the cluster has no broker %s", errBadRequest, c.lane.name())
	}
	return c.laneAddress(c.lane, lanes)
}
