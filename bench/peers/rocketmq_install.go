package peers

import (
	"context"
	_ "embed" // for the sources below
	"os"
	"os/exec"
	"path/filepath"

	"github.com/plaitmq/plaitmq/bench/process"
)

// RocketMQVersion is the release of the broker and of the stock Java client.
const RocketMQVersion = "5.5.1"

var (
	//go:embed rocketmq/pom.xml
	rocketMQPom []byte
	//go:embed rocketmq/NoReplicas.java
	noReplicasSource []byte
	//go:embed rocketmq/Confine.java
	confineSource []byte
	//go:embed rocketmq/proxy-pom.xml
	rocketMQProxyPom []byte
	//go:embed rocketmq/ConfineProxy.java
	confineProxySource []byte

	rocketMQJars = release{"rocketmq", RocketMQVersion, rocketMQPom}
)

// RocketMQClassPath fetches RocketMQ's jars with Maven, compiles the class with the given source
// against them, and returns a class path with both. The directory classes is first on that path.
func RocketMQClassPath(ctx context.Context, class string, source []byte) (path, classes string, err error) {
	return rocketMQJars.compile(ctx, class, source)
}

// withoutReplicas returns a class path on which a broker opens no replication port.
func (r release) withoutReplicas(ctx context.Context) (string, error) {
	path, classes, err := r.compile(ctx, "NoReplicas", noReplicasSource)
	if err != nil {
		return "", err
	}
	services := filepath.Join(classes, "META-INF", "service")
	if err := os.MkdirAll(services, 0o750); err != nil {
		return "", err
	}
	return path, os.WriteFile(filepath.Join(services, "org.apache.rocketmq.store.ha.HAService"), []byte("NoReplicas\n"), 0o600)
}

// confine runs a program that writes changed copies of the release's classes, and returns their directory.
func (r release) confine(ctx context.Context, class string, source []byte) (string, error) {
	path, classes, err := r.compile(ctx, class, source)
	if err != nil {
		return "", err
	}
	confined := filepath.Join(classes, "confined")
	return confined, fillOnce(confined, func(dir string) error {
		_, err := process.Run(exec.CommandContext(ctx, "java", "-cp", path, class, dir))
		return err
	})
}
