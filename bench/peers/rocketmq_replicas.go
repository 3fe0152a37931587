package peers

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
)

// Replicas is how many copies a replicated system keeps.
const Replicas = 3

// RocketMQReplicas is a name server and one replica set of three brokers.
type RocketMQReplicas struct {
	// Controller has the name server elect the master. Otherwise the brokers do, with DLedger.
	Controller bool
	Settings   []string // further lines of each broker.conf

	classPath string
}

// Both modes' brokers are in memory at once, so each has less than a lone broker.
var replicaHeap = []string{"-Xms1536m", "-Xmx1536m", "-XX:+AlwaysPreTouch"}

func (r *RocketMQReplicas) settings() []string {
	if !r.Controller {
		return append([]string{"enableDLegerCommitLog=true", "enableBatchPush=true"}, r.Settings...)
	}
	return append([]string{
		"enableControllerMode=true", "totalReplicas=3", "inSyncReplicas=2", "minInSyncReplicas=2",
		// A pause between turns must not look like a failure.
		"controllerHeartBeatTimeoutMills=600000", "haHousekeepingInterval=600000", "haMaxTimeSlaveNotCatchup=600000",
	}, r.Settings...)
}

// Install implements Peer.
func (r *RocketMQReplicas) Install(ctx context.Context) (Description, error) {
	confined, err := rocketMQJars.confine(ctx, "Confine", confineSource)
	if err != nil {
		return Description{}, err
	}
	_, path, err := rocketMQJars.fetch(ctx)
	if err != nil {
		return Description{}, err
	}
	r.classPath = confined + string(os.PathListSeparator) + path
	settings := append(r.settings(), "each broker's heap: "+strings.Join(replicaHeap, " "),
		"name server heap: "+strings.Join(nameServerHeap, " "), "no GC log", "replication ports on loopback")
	if r.Controller {
		settings = append(settings, "one controller, in the name server")
	} else {
		settings = append(settings, "DLedger's maxHeartBeatLeak=300")
	}
	version, err := onJava(ctx, "RocketMQ "+RocketMQVersion)
	return Description{Version: version, Settings: settings}, err
}

func (r *RocketMQReplicas) launch(ctx context.Context, server *Server) error {
	// Each of the four processes has a port for clients and one for replication.
	ports, err := freePorts(ctx, loopback, 2*(Replicas+1))
	if err != nil {
		return err
	}
	clientPorts, replicationPorts := ports[:Replicas+1], ports[Replicas+1:]
	server.Addresses[NameServer] = address(loopback, clientPorts[Replicas])
	controller := address(loopback, replicationPorts[Replicas])

	nameServer := []string{"bindAddress=" + loopback, fmt.Sprint("listenPort=", clientPorts[Replicas])}
	if r.Controller {
		nameServer = append(nameServer, "enableControllerInNamesrv=true", "controllerDLegerGroup=controller",
			"controllerDLegerSelfId=n0", "controllerDLegerPeers=n0-"+controller)
	}
	if err := server.startJava(ctx, r.classPath, "namesrv", nameServerClass, nameServerHeap, nameServer...); err != nil {
		return err
	}
	if err := awaitBoot(ctx, server.Group); err != nil {
		return err
	}
	var ledgers []string
	for i := range Replicas {
		ledgers = append(ledgers, fmt.Sprintf("n%d-%s", i, address(loopback, replicationPorts[i])))
	}
	for i := range Replicas {
		wiring := []string{"dLegerGroup=broker-a", fmt.Sprint("dLegerSelfId=n", i), "dLegerPeers=" + strings.Join(ledgers, ";")}
		if r.Controller {
			wiring = []string{"controllerAddr=" + controller, fmt.Sprint("haListenPort=", replicationPorts[i])}
		}
		settings := slices.Concat(brokerAddresses(loopback, clientPorts[i], server), wiring, r.settings())
		if err := server.startJava(ctx, r.classPath, fmt.Sprint("broker-", i), brokerClass, replicaHeap, settings...); err != nil {
			return err
		}
	}
	return awaitBoot(ctx, server.Group[1:])
}

// freePorts returns ports that differ from each other, also with the port 2 lower that a broker takes.
func freePorts(ctx context.Context, host string, count int) (ports []int, err error) {
	for len(ports) < count {
		port, err := freePort(ctx, host, 2)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(ports, func(taken int) bool { return max(taken-port, port-taken) <= 2 }) {
			ports = append(ports, port)
		}
	}
	return ports, nil
}
