package node

import (
	"context"
	"net"
	"os"
	"sync"
	"time"

	"github.com/plaitmq/plaitmq/internal/admin"
	"github.com/plaitmq/plaitmq/internal/advertise"
	"github.com/plaitmq/plaitmq/internal/config"
	"github.com/plaitmq/plaitmq/internal/kafka"
	"github.com/plaitmq/plaitmq/internal/rocketmq"
	"github.com/plaitmq/plaitmq/internal/rocketmq5"
	"github.com/plaitmq/plaitmq/internal/secret"
	"github.com/plaitmq/plaitmq/internal/secure"
)

func (n *Node) openGate() (*secure.Gate, error) {
	options := secure.Options{
		Logger: n.logger, Plain: secure.PlainForAll, CertificateFile: n.settings.TLSCertificate, KeyFile: n.settings.TLSKey,
		Key: n.key.Key, Hosts: append(n.hosts(), "localhost", "127.0.0.1", "::1"), NoTLS: n.settings.TLS == config.TLSOff,
	}
	if n.settings.TLS == config.TLSRequired {
		options.Plain = secure.PlainForNobody
	} else if n.settings.TLS == config.TLSAuto && n.settings.RequiresLogin() {
		options.Plain = secure.PlainForLoopback
	}
	if options.Key.IsZero() {
		options.Key = secret.New() // RocketMQ 5's Java SDK insists on TLS, and checks nothing
	}
	gate, err := secure.Open(options)
	if err != nil {
		return nil, err
	}
	n.closers = append(n.closers, gate.Close)
	n.metrics.MustRegister(gate.Collectors()...)
	return gate, nil
}

// hosts lists what clients may call the node.
func (n *Node) hosts() []string {
	hosts := n.settings.Hosts()
	if !advertise.IsWildcard(n.settings.Host) {
		if bound, ok := n.ports.sockets[0].Addr().(*net.TCPAddr); ok {
			hosts = append(hosts, bound.IP.String()) // routes give out this, where the host is a name
		}
		return hosts
	}
	if name, err := os.Hostname(); err == nil {
		if name, valid := advertise.ParseHost(name); valid {
			hosts = append(hosts, name)
		}
	}
	addresses, err := net.InterfaceAddrs()
	if err != nil {
		n.logger.Warn("cannot list this machine's addresses for the certificate; give them with --tls-names", "error", err)
	}
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok && !network.IP.IsLinkLocalUnicast() {
			hosts = append(hosts, network.IP.String())
		}
	}
	return hosts
}

// securePorts puts each listener behind TLS.
func (n *Node) securePorts() error {
	gate, err := n.openGate()
	if err != nil {
		return err
	}
	p := &n.ports
	if n.settings.GuardsPeers() {
		if p.peer, p.securePeer, err = gate.GuardPeers(p.peer); err != nil {
			return err
		}
	}
	n.gate = gate
	p.nameServer = gate.Listen(p.nameServer, n.probed("rocketmq-nameserver", secure.Port{Name: "rocketmq-nameserver"}))
	for lane := range p.lanes {
		p.lanes[lane] = gate.Listen(p.lanes[lane], n.probed(rocketmq.LaneEndpoint(lane), secure.Port{Name: rocketmq.LaneEndpoint(0)}))
	}
	p.grpc = gate.Listen(p.grpc, n.probed(rocketmq5.Endpoint, secure.Port{Name: rocketmq5.Endpoint, Protocols: []string{"h2"}}))
	p.kafka = gate.Listen(p.kafka, n.probed(kafka.Endpoint, secure.Port{Name: kafka.Endpoint}))
	p.amqp = gate.Listen(p.amqp, n.probed("amqp", secure.Port{Name: "amqp"}))
	p.http = gate.Listen(p.http, n.probed(admin.Endpoint, admin.SecurePort))
	return nil
}

// watchForKeyedPeers says why a node without the key gets no answer, which the peers
// will not tell it. A node with a key learns the cause from its own handshakes.
func (n *Node) watchForKeyedPeers(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		for pause := time.Second; !n.settings.GuardsPeers(); pause = 10 * time.Second {
			select {
			case <-time.After(pause):
			case <-ctx.Done():
				return
			}
			for _, address := range n.settings.PeerAddresses() {
				asking, cancel := context.WithTimeout(ctx, time.Second)
				if key := secure.KeyOfPeer(asking, address); key != "" {
					n.logger.Warn("a peer talks only to nodes with its cluster key; give this one that key with "+howToGiveKey, "node", address, "fingerprint", key)
				}
				cancel()
			}
		}
	})
	return func() {
		cancel()
		watching.Wait()
	}
}
