package node

import (
	"net"
	"slices"

	"github.com/plaitmq/plaitmq/internal/admin"
	"github.com/plaitmq/plaitmq/internal/advertise"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/config"
	"github.com/plaitmq/plaitmq/internal/diagnose"
	"github.com/plaitmq/plaitmq/internal/exchange"
	"github.com/plaitmq/plaitmq/internal/kafka"
	"github.com/plaitmq/plaitmq/internal/presence"
	"github.com/plaitmq/plaitmq/internal/rocketmq"
	"github.com/plaitmq/plaitmq/internal/rocketmq5"
	"github.com/plaitmq/plaitmq/internal/secure"
)

// sharedSettings change what a client gets, so nodes that differ in one surprise it.
var sharedSettings = []string{
	"flush", "retention", "max-message-size", "auto-create-topics", "young-topic-age", "kafka-partitions", "amqp-ack-timeout",
	"txn-check-after", "txn-check-interval", "txn-max-checks", "txn-rollback-age", "tls",
}

func clientPorts() []diagnose.Port {
	ports := []diagnose.Port{{Listener: "rocketmq-nameserver", Advertised: advertise.Endpoint}}
	for lane, offset := range advertise.LaneOffsets {
		ports = append(ports, diagnose.Port{Listener: rocketmq.LaneEndpoint(lane), Advertised: advertise.Endpoint, Routed: true, Mapped: true, Offset: offset, Lane: lane})
	}
	return append(ports,
		diagnose.Port{Listener: rocketmq5.Endpoint, Advertised: advertise.Endpoint},
		diagnose.Port{Listener: kafka.Endpoint, Advertised: kafka.AdvertiseEndpoint, Routed: true, Mapped: true},
		diagnose.Port{Listener: "amqp", Advertised: advertise.Endpoint},
		diagnose.Port{Listener: admin.Endpoint, Advertised: advertise.Endpoint},
	)
}

func (n *Node) newDiagnosis(b *broker.Broker, present *presence.Registry, routing *exchange.Service, version string) *diagnose.Service {
	started := diagnose.Self{
		Version: version, Settings: map[string]string{}, TLS: config.TLSRequired, RequiresLogin: b.RequiresLogin(),
		Exposed: !n.ports.sockets[0].Addr().(*net.TCPAddr).IP.IsLoopback(),
	}
	for _, setting := range n.settings.Table() {
		if slices.Contains(sharedSettings, setting.Name) {
			started.Settings[setting.Name] = setting.Value.String()
		}
	}
	if n.settings.TLS == config.TLSOff {
		started.TLS = config.TLSOff
	} else if n.gate.Plain() == secure.PlainForAll {
		started.TLS = config.TLSOptional
	}
	diagnosis := diagnose.New(diagnose.Options{
		Broker: b, Presence: present, Routing: routing, Logger: n.logger, Ports: clientPorts(),
		Self: func() diagnose.Self {
			self := started
			self.CertificateExpires, self.CertificateStale = n.gate.Certificate()
			return self
		},
	})
	n.metrics.MustRegister(diagnosis)
	return diagnosis
}

// probed has a port say who it is to the doctor. Ports accept nothing before the node has its id.
func (n *Node) probed(listener string, port secure.Port) secure.Port {
	port.Identity = func() string { return advertise.Identity(n.cluster.ID(), n.cluster.NodeID(), listener) }
	return port
}
