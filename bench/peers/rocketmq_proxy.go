package peers

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// RocketMQProxy is a name server, one broker, and the proxy that serves gRPC for it.
type RocketMQProxy struct {
	// Cluster gives the proxy a process of its own. In local mode the broker runs inside it.
	Cluster  bool
	Settings []string // lines of broker.conf

	classPath string
}

const proxyClass = "org.apache.rocketmq.proxy.ProxyStartup"

// Four such systems are in memory at once, so each has 3 GiB in all.
var (
	localProxyHeap   = []string{"-Xms3g", "-Xmx3g", "-XX:+AlwaysPreTouch"}
	clusterProxyHeap = []string{"-Xms1g", "-Xmx1g", "-XX:+AlwaysPreTouch"}
	proxiedHeap      = []string{"-Xms2g", "-Xmx2g", "-XX:+AlwaysPreTouch"}
)

// Install implements Peer.
func (r *RocketMQProxy) Install(ctx context.Context) (Description, error) {
	jars := release{"rocketmq-proxy", RocketMQVersion, rocketMQProxyPom}
	confined, err := jars.confine(ctx, "ConfineProxy", confineProxySource)
	if err != nil {
		return Description{}, err
	}
	path, err := jars.withoutReplicas(ctx)
	if err != nil {
		return Description{}, err
	}
	r.classPath = confined + string(os.PathListSeparator) + path
	mode := []string{"proxyMode=local", "heap of the proxy with its broker: " + strings.Join(localProxyHeap, " ")}
	if r.Cluster {
		mode = []string{"proxyMode=cluster", "proxy heap: " + strings.Join(clusterProxyHeap, " "), "broker heap: " + strings.Join(proxiedHeap, " ")}
	}
	version, err := onJava(ctx, "RocketMQ "+RocketMQVersion)
	return Description{Version: version, Settings: slices.Concat(r.Settings, mode, []string{
		"enableGrpcEpoll=true", "name server heap: " + strings.Join(nameServerHeap, " "), "no GC log", "replication port closed", "proxy ports on loopback",
	})}, err
}

func (r *RocketMQProxy) launch(ctx context.Context, server *Server) error {
	ports, err := freePorts(ctx, loopback, 4)
	if err != nil {
		return err
	}
	server.Addresses[NameServer], server.Addresses[Remoting], server.Addresses[GRPC] = address(loopback, ports[0]), address(loopback, ports[1]), address(loopback, ports[2])
	if err := server.startJava(ctx, r.classPath, "namesrv", nameServerClass, nameServerHeap, "bindAddress="+loopback, fmt.Sprint("listenPort=", ports[0])); err != nil {
		return err
	}
	// A proxy gives up unless the broker's first registration succeeds.
	if err := awaitBoot(ctx, server.Group); err != nil {
		return err
	}
	broker := append(brokerAddresses(loopback, ports[1], server), r.Settings...)
	home, heap := filepath.Join(server.Dir, "proxy"), localProxyHeap
	config := map[string]any{
		"proxyMode": "local", "rocketMQClusterName": "DefaultCluster", "namesrvAddr": server.Addresses[NameServer], "localServeAddr": loopback,
		"grpcServerPort": ports[2], "remotingListenPort": ports[3], "enableGrpcEpoll": true, "brokerConfigPath": filepath.Join(home, settingsFile),
	}
	if r.Cluster {
		config["proxyMode"], heap = "cluster", clusterProxyHeap
		if err := server.startJava(ctx, r.classPath, "broker", brokerClass, proxiedHeap, broker...); err != nil {
			return err
		}
	}
	if err := awaitBoot(ctx, server.Group[1:]); err != nil {
		return err
	}
	text, err := json.Marshal(config)
	if err != nil {
		return err
	}
	path := filepath.Join(server.Dir, "proxy.json")
	if err := os.WriteFile(path, text, 0o600); err != nil {
		return err
	}
	if err := writeSettings(home, broker); err != nil {
		return err
	}
	proxy, err := server.start(javaCommand(ctx, home, r.classPath, heap, proxyClass, "-pc", path), "proxy")
	if err == nil {
		_, err = proxy.Await(ctx, "startup successfully", startLimit)
	}
	return err
}
