package peers

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/plaitmq/plaitmq/bench/process"
)

// RocketMQ is a name server and one broker.
type RocketMQ struct {
	Settings []string // lines of broker.conf; of two with one key, the later counts
	// Loaded commits and touches the broker's heap at start, as RocketMQ's own scripts do. That is
	// faster under load, but would overstate start-up time and idle memory.
	Loaded                     bool
	Host                       string // default 127.0.0.1
	NameServerPort, BrokerPort int    // default any free port; the broker also takes BrokerPort-2

	classPath string
}

// What RocketMQ's start scripts pass, but for the heap sizes and the GC log.
var scriptJVMFlags = []string{
	"-XX:+UseG1GC", "-XX:G1HeapRegionSize=16m", "-XX:G1ReservePercent=25", "-XX:InitiatingHeapOccupancyPercent=30",
	"-XX:SoftRefLRUPolicyMSPerMB=0", "-XX:-OmitStackTraceInFastThrow", "-XX:MaxDirectMemorySize=15g",
}

const (
	nameServerClass = "org.apache.rocketmq.namesrv.NamesrvStartup"
	brokerClass     = "org.apache.rocketmq.broker.BrokerStartup"
)

var nameServerHeap = []string{"-Xms64m", "-Xmx512m"}

func (r *RocketMQ) brokerHeap() []string {
	if r.Loaded {
		return []string{"-Xms4g", "-Xmx4g", "-XX:+AlwaysPreTouch"}
	}
	return []string{"-Xms256m", "-Xmx4g"}
}

// Install implements Peer.
func (r *RocketMQ) Install(ctx context.Context) (Description, error) {
	path, err := rocketMQJars.withoutReplicas(ctx)
	if err != nil {
		return Description{}, err
	}
	r.classPath = path
	version, err := onJava(ctx, "RocketMQ "+RocketMQVersion)
	return Description{
		Version: version,
		Settings: append(slices.Clone(r.Settings),
			"broker heap: "+strings.Join(r.brokerHeap(), " "), "name server heap: "+strings.Join(nameServerHeap, " "),
			"no GC log", "replication port closed"),
	}, err
}

func (r *RocketMQ) launch(ctx context.Context, server *Server) (err error) {
	host, nameServerPort, brokerPort := cmp.Or(r.Host, loopback), r.NameServerPort, r.BrokerPort
	if nameServerPort == 0 {
		if nameServerPort, err = freePort(ctx, host, 0); err != nil {
			return err
		}
	}
	if brokerPort == 0 {
		if brokerPort, err = freePort(ctx, host, 2); err != nil {
			return err
		}
	}
	server.Addresses[NameServer] = address(host, nameServerPort)
	server.Addresses[Remoting] = address(host, brokerPort)

	// Side by side is the quickest way up: the name server listens long before the broker registers.
	err = server.startJava(ctx, r.classPath, "namesrv", nameServerClass, nameServerHeap, "bindAddress="+host, fmt.Sprint("listenPort=", nameServerPort))
	if err != nil {
		return err
	}
	err = server.startJava(ctx, r.classPath, "broker", brokerClass, r.brokerHeap(), append(brokerAddresses(host, brokerPort, server), r.Settings...)...)
	if err != nil {
		return err
	}
	return awaitBoot(ctx, server.Group)
}

func brokerAddresses(host string, port int, server *Server) []string {
	return []string{
		"bindAddress=" + host, "brokerIP1=" + host, "brokerIP2=" + host, fmt.Sprint("listenPort=", port),
		"namesrvAddr=" + server.Addresses[NameServer], "brokerName=broker-a",
	}
}

func awaitBoot(ctx context.Context, group process.Group) error {
	for _, p := range group {
		if _, err := p.Await(ctx, "boot success", startLimit); err != nil {
			return err
		}
	}
	return nil
}

// startJava starts one of RocketMQ's servers. It keeps its store and logs under user.home.
func (s *Server) startJava(ctx context.Context, classPath, name, class string, heap []string, settings ...string) error {
	home := filepath.Join(s.Dir, name)
	if err := writeSettings(home, settings); err != nil {
		return err
	}
	_, err := s.start(javaCommand(ctx, home, classPath, heap, class, "-c", filepath.Join(home, settingsFile)), name)
	return err
}

const settingsFile = "settings.conf"

// writeSettings makes a server's home.
func writeSettings(home string, settings []string) error {
	if err := os.Mkdir(home, 0o750); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(home, settingsFile), []byte(strings.Join(settings, "\n")), 0o600)
}

func javaCommand(ctx context.Context, home, classPath string, heap []string, classAndArgs ...string) *exec.Cmd {
	return exec.CommandContext(ctx, "java", slices.Concat(heap, scriptJVMFlags, []string{
		"-Duser.home=" + home, "-Drocketmq.home.dir=" + home, "-Djava.io.tmpdir=" + home, "-cp", classPath,
	}, classAndArgs)...)
}
