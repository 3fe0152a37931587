package kafka

import (
	"net"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// noteRequest counts a client as arrived once it sends what it would not send to a
// bootstrap address, since that address and the advertised one end at the same port.
func (c *conn) noteRequest(key kmsg.Key) {
	if c.arrived {
		return
	}
	switch key {
	case kmsg.ApiVersions, kmsg.SASLHandshake, kmsg.SASLAuthenticate, kmsg.Metadata, kmsg.FindCoordinator, kmsg.InitProducerID, kmsg.DescribeCluster:
	default:
		c.arrived = true
		c.server.strays.Arrived(c.remote.Addr())
	}
}

func (c *conn) noteLeft() {
	if c.arrived {
		c.server.strays.Left(c.remote.Addr())
	}
}

// noteSentHere warns of a client that is told again and again to use this node, and does not.
func (c *conn) noteSentHere(nodes nodeView, told *kmsg.MetadataResponse) {
	ledHere := func(topic kmsg.MetadataResponseTopic) bool {
		return slices.ContainsFunc(topic.Partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return p.Leader == nodes.self })
	}
	s, at := c.server, slices.IndexFunc(nodes.brokers, func(a address) bool { return a.number == nodes.self })
	if at < 0 || len(nodes.brokers) > 1 && !slices.ContainsFunc(told.Topics, ledHere) || !s.strays.Asked(c.remote.Addr(), s.limits.stray) {
		return
	}
	given := nodes.brokers[at]
	s.options.Logger.Warn("a Kafka client keeps asking for metadata and never sends or reads; if it cannot reach the address that it was given, "+
		"set --kafka-advertise HOST[:PORT]@CIDR to one that it can",
		"client", c.remote.Addr().String(), "given", net.JoinHostPort(given.host, strconv.Itoa(int(given.port))), "advertise", s.options.Advertise.String())
}
