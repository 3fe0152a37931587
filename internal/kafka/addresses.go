package kafka

import (
	"cmp"
	"encoding/base64"
	"net/netip"

	"github.com/plaitmq/plaitmq/internal/advertise"
	"github.com/plaitmq/plaitmq/internal/broker"
)

// The keys under which a node publishes its listener and its advertised addresses.
const (
	Endpoint          = "kafka"
	AdvertiseEndpoint = "kafka-advertise"
)

// address is where one client finds a node.
type address struct {
	number int32
	host   string
	port   int32
}

// addressOf returns false for a node that has not published a listener.
func (c *conn) addressOf(node broker.Node, alone bool) (address, bool) {
	listener, advertised := node.Endpoints[Endpoint], c.server.options.Advertise
	if node.Self {
		listener = c.server.options.Listener.Addr().String()
	} else {
		advertised, _ = advertise.Parse(node.Endpoints[AdvertiseEndpoint]) // that node has checked it
	}
	bound, err := netip.ParseAddrPort(listener)
	host, mapped := advertised.Locate(c.remote.Addr(), bound.Addr(), advertise.AnyHost(node.Address, alone, c.local))
	return address{int32(node.Number), host, int32(cmp.Or(mapped, int(bound.Port())))}, err == nil
}

// nodeView is the cluster as one client is told of it.
type nodeView struct {
	self    int32
	numbers map[uint64]int32   // of every member
	up      map[uint64]address // of those that are up
	brokers []address          // the same, by number
}

func (c *conn) viewNodes() nodeView {
	nodes := c.server.broker.Nodes()
	view := nodeView{numbers: map[uint64]int32{}, up: map[uint64]address{}}
	for _, node := range nodes {
		if view.numbers[node.ID] = int32(node.Number); node.Self {
			view.self = int32(node.Number)
		}
		if at, ok := c.addressOf(node, len(nodes) == 1); ok && node.Up {
			view.up[node.ID], view.brokers = at, append(view.brokers, at)
		}
	}
	return view
}

// clusterID has the shape of Kafka's, which some tools parse.
func (s *Server) clusterID() string {
	return base64.RawURLEncoding.EncodeToString(be.AppendUint64([]byte("plaitmq:"), s.broker.ClusterID()))
}
