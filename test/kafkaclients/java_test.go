//go:build kafkaclients

package kafkaclients

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/plaitmq/plaitmq/test/plaittest"
)

const newestJava = "4.4.0"

func TestJava(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"2.8.2", "3.9.1", newestJava} {
		t.Run(version, func(t *testing.T) {
			classpath := compileJava(t, version)
			t.Run("single", func(t *testing.T) {
				t.Parallel()
				node := plaittest.Start(t)
				runSuite(t, withSecured(t, junit(t, version, classpath, ".*Test", node)), node)
				expectCompressed(t, node, everyCodec)
			})
			if version == newestJava {
				t.Run("cluster", func(t *testing.T) {
					t.Parallel()
					nodes := plaittest.StartCluster(t, nil)
					runSuite(t, junit(t, version, classpath, ".*ThroughFailover", nodes[0]), nodes...)
				})
				t.Run("streams", func(t *testing.T) {
					t.Parallel()
					nodes := plaittest.StartCluster(t, nil)
					runSuite(t, junit(t, version, classpath, ".*StreamsThroughKills", nodes[0]), nodes...)
				})
			}
		})
	}
}

func compileJava(t *testing.T, version string) (classpath string) {
	t.Helper()
	args := []string{"--file", "java/pom.xml", "-Dkafka.version=" + version, "compiler:testCompile"}
	if version == newestJava {
		args = append(args, "--activate-profiles", "newest")
	}
	return plaittest.Maven(t, filepath.Join("java", "target", version, "test-classes"), args...)
}

func junit(t *testing.T, version, classpath, classes string, node *plaittest.Node) *exec.Cmd {
	command := plaittest.JUnit(classpath, "plaitmq.kafka", classes,
		"-Duser.home="+t.TempDir(), // for the RocketMQ client's log
		"-Drocketmq.namesrv.addr="+node.NameServer, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-Dorg.slf4j.simpleLogger.cacheOutputStream=true") // keeps logs out of what a tool prints
	command.Env = append(command.Env, "PLAITTEST_VERSION="+version)
	return command
}
