//go:build rocketmq5clients

package rocketmq5clients

import (
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/plaitmq/plaitmq/test/plaittest"
)

func TestMain(m *testing.M) { plaittest.Main(m) }

var quickChecks = []string{
	"--txn-check-after", "1s", "--txn-check-interval", "1s", "--txn-max-checks", "1000", "--txn-rollback-age", "0",
}

// startSecured returns the environment for a node that requires a login. Its user "app" may use the
// topic and the group "app-LANGUAGE", and not the topic "private".
func startSecured(t *testing.T, language string) []string {
	const password = "the app's password"
	node := plaittest.Start(t, append(plaittest.SecureFlags(t), quickChecks...)...)
	node.CreateUser("app", password, "read,write topic app*", "read group app*", "write transaction app*")
	node.CreateTopic("app-"+language, 1)
	node.CreateTopic("private", 1)
	return []string{"PLAITTEST_SECURED_GRPC=" + node.GRPC, "PLAITTEST_PASSWORD=" + password}
}

// TestJava leaves the nodes their own certificates, which this SDK trusts unseen.
func TestJava(t *testing.T) {
	t.Parallel()
	classpath := plaittest.Maven(t, "java/target/test-classes", "--file", "java/pom.xml", "compiler:testCompile")
	junit := func(t *testing.T, classes string) *exec.Cmd {
		return plaittest.JUnit(classpath, "plaitmq.rocketmq5", classes, "-Duser.home="+t.TempDir()) // for the SDK's log
	}
	t.Run("single", func(t *testing.T) {
		t.Parallel()
		command := junit(t, ".*Test")
		command.Env = append(command.Env, startSecured(t, "java")...)
		plaittest.RunSuite(t, command, plaittest.Start(t, quickChecks...))
	})
	t.Run("failover", func(t *testing.T) {
		t.Parallel()
		if plaittest.RunSuite(t, junit(t, ".*ThroughFailover"), plaittest.StartCluster(t, nil)...) == 0 {
			t.Error("no node was killed")
		}
	})
}

// TestScripts runs the SDKs that verify a certificate. Both are tried on one node and on three.
func TestScripts(t *testing.T) {
	t.Parallel()
	certificate, key := newCertificate(t)
	flags := append([]string{"--tls-cert", certificate, "--tls-key", key}, quickChecks...)
	layouts := map[string][]*plaittest.Node{
		"single":  {plaittest.Start(t, flags...)},
		"cluster": plaittest.StartCluster(t, func(string) []string { return flags }),
	}
	for layout, nodes := range layouts {
		node := plaittest.NodeTest("sdk.test.js")
		node.Args = slices.Insert(node.Args, 1, "--test-force-exit")
		for language, command := range map[string]*exec.Cmd{"python": plaittest.Pytest("test_sdk.py"), "node": node} {
			t.Run(language+"/"+layout, func(t *testing.T) {
				t.Parallel()
				command.Env = append(os.Environ(), "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH="+certificate,
					"HOME="+t.TempDir()) // for the SDK's log
				if layout == "single" {
					command.Env = append(command.Env, startSecured(t, language)...)
				}
				plaittest.RunSuite(t, command, nodes...)
			})
		}
	}
}
