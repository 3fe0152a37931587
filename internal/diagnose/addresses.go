package diagnose

import (
	"net"
	"net/netip"
	"strconv"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/advertise"
)

// Port is a listener for clients, which each node publishes under its name.
type Port struct {
	Listener string
	// Advertised is the key under which a node publishes the list that applies, and the name of that setting.
	Advertised string
	// Routed means that clients are told of it. Mapped means that an entry's port, and Offset, take the place of its own.
	Routed, Mapped bool
	Offset         int
	// Lane is how many lanes come before it. A cluster with no more than those does not use it.
	Lane int
}

// Caller is the two ends of a client's connection to this node.
type Caller struct{ Remote, Local netip.Addr }

func (s *Service) addresses(caller Caller, up []*checkup) (all []*pb.AdvertisedAddress) {
	alone, lanes := len(s.Broker.Nodes()) == 1, len(s.Broker.Lanes())
	for _, c := range up {
		for _, port := range s.Ports {
			bound, err := netip.ParseAddrPort(c.node.Endpoints[port.Listener])
			if err != nil || port.Lane >= lanes {
				continue
			}
			list, _ := advertise.Parse(c.node.Endpoints[port.Advertised]) // its node has checked it
			host, mapped := list.Locate(caller.Remote, bound.Addr(), advertise.AnyHost(c.node.Address, alone, caller.Local))
			number := int(bound.Port())
			if port.Mapped && mapped != 0 {
				number = mapped + port.Offset
			}
			all = append(all, &pb.AdvertisedAddress{
				Node: text(c.node.Address), Listener: port.Listener, Address: net.JoinHostPort(host, strconv.Itoa(number)), Routed: port.Routed,
				Setting: port.Advertised, Identity: advertise.Identity(s.Broker.ClusterID(), c.node.ID, port.Listener), Tls: c.TLS != "" && c.TLS != "off",
			})
		}
	}
	return all
}
