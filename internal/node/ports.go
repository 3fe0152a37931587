package node

import (
	"context"
	"fmt"
	"net"
	"strconv"

	"github.com/plaitmq/plaitmq/internal/admin"
	"github.com/plaitmq/plaitmq/internal/advertise"
	"github.com/plaitmq/plaitmq/internal/config"
	"github.com/plaitmq/plaitmq/internal/kafka"
	"github.com/plaitmq/plaitmq/internal/rocketmq"
	"github.com/plaitmq/plaitmq/internal/rocketmq5"
)

// Listener says where a protocol is served.
type Listener struct{ Protocol, Address string }

// ports holds a node's sockets. All are bound before any is served, since the
// cluster publishes their addresses.
type ports struct {
	nameServer, grpc, kafka, amqp, http, peer net.Listener
	lanes                                     []net.Listener
	// securePeer is nil unless the nodes use TLS with each other.
	securePeer func(context.Context, net.Conn) (net.Conn, error)

	listeners []Listener
	sockets   []net.Listener
}

func (p *ports) bind(ctx context.Context, settings *config.Settings, earlier []Listener) (err error) {
	listen := func(protocol, flag string, port int) (socket net.Listener) {
		if err != nil {
			return nil
		}
		address := net.JoinHostPort(settings.Host, strconv.Itoa(port))
		if len(earlier) > 0 {
			address = earlier[len(p.listeners)].Address
		}
		if socket, err = new(net.ListenConfig).Listen(ctx, "tcp", address); err != nil {
			err = fmt.Errorf("%s: %w; free the address, or change --host or --%s", protocol, err, flag)
			return nil
		}
		p.sockets, p.listeners = append(p.sockets, socket), append(p.listeners, Listener{protocol, socket.Addr().String()})
		return socket
	}
	p.nameServer = listen("rocketmq-nameserver", "nameserver-port", settings.NameServerPort)
	for lane, offset := range advertise.LaneOffsets {
		if settings.RocketMQPort == 0 {
			offset = 0
		}
		p.lanes = append(p.lanes, listen(rocketmq.LaneEndpoint(lane), "rocketmq-port", settings.RocketMQPort+offset))
	}
	p.grpc = listen(rocketmq5.Endpoint, "grpc-port", settings.GRPCPort)
	p.kafka = listen(kafka.Endpoint, "kafka-port", settings.KafkaPort)
	p.amqp = listen("amqp", "amqp-port", settings.AMQPPort)
	p.http = listen(admin.Endpoint, "http-port", settings.HTTPPort)
	p.peer = listen("peer", "peer-port", settings.PeerPort)
	return err
}

func (p *ports) close() error {
	for _, socket := range p.sockets {
		_ = socket.Close() // its server has done so, if it got as far as starting
	}
	return nil
}

// peerAddress is where other nodes reach this one, unless its own peers say otherwise.
func (p *ports) peerAddress(advertised advertise.List) string {
	address := p.peer.Addr().String()
	if host, port, _ := net.SplitHostPort(address); advertise.IsWildcard(host) && len(advertised) > 0 {
		return net.JoinHostPort(advertised[0].Host, port)
	}
	return address
}

// endpoints is what other nodes need to send clients here.
func (p *ports) endpoints(settings *config.Settings) map[string]string {
	endpoints := map[string]string{}
	for _, listener := range p.listeners {
		endpoints[listener.Protocol] = listener.Address
	}
	for key, advertised := range map[string]advertise.List{advertise.Endpoint: settings.Advertise, kafka.AdvertiseEndpoint: settings.KafkaAdvertised()} {
		if len(advertised) > 0 {
			endpoints[key] = advertised.String()
		}
	}
	return endpoints
}
