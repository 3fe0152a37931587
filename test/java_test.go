//go:build java

package test

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/plaitmq/plaitmq/test/plaittest"
)

// TestJava runs the JUnit tests in java/src, in one JVM for each client version
// and header format, and three more on clusters. PLAITTEST_JAVA_TESTS
// selects the single-node classes by a regular expression; "." runs them all in every JVM.
func TestJava(t *testing.T) {
	versions, classpaths := []string{"4.9.8", "5.5.1"}, map[string]string{}
	for _, version := range versions {
		classpaths[version] = plaittest.Maven(t, "java/target/"+version+"/test-classes",
			"--file", "java/pom.xml", "-Drocketmq.version="+version, "compiler:testCompile")
	}
	// The cluster tests mostly wait for the clients' timers. The others keep two cores busy.
	var beside sync.WaitGroup
	defer beside.Wait()
	for _, version := range versions {
		beside.Go(func() { t.Run(version+"/cluster", func(t *testing.T) { runOnCluster(t, classpaths[version]) }) })
	}
	beside.Go(func() { t.Run("5.5.1/tools", func(t *testing.T) { runToolsOnCluster(t, classpaths["5.5.1"]) }) })
	// Each version and each header format gets every test once.
	wholeWith := map[string]string{"4.9.8": "ROCKETMQ", "5.5.1": "JSON"}
	for _, version := range versions {
		for _, headers := range []string{"JSON", "ROCKETMQ"} {
			selected := os.Getenv("PLAITTEST_JAVA_TESTS")
			if selected == "" && headers != wholeWith[version] {
				selected = "SendTest|PullTest|SecuredTest"
			}
			t.Run(version+"/"+headers, func(t *testing.T) { runOnSingleNodes(t, classpaths[version], version, headers, selected) })
		}
	}
}

// jvmFlags suit a program that runs for seconds. On a busy machine a client's first
// connection can spend its usual 3 s loading classes.
var jvmFlags = []string{"-Xmx1g", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Dcom.rocketmq.remoting.client.connect.timeout=30000"}

func runOnSingleNodes(t *testing.T, classpath, version, headers, selected string) {
	node, aged, restarting := plaittest.Start(t), plaittest.Start(t, noYoungTopics...), plaittest.Start(t)
	inquisitive := plaittest.Start(t, "--txn-check-after", "200ms", "--txn-check-interval", "200ms", "--txn-max-checks", "1000")
	secured := plaittest.Start(t, plaittest.SecureFlags(t)...)
	secured.CreateUser("app", plaittest.AdminPassword, "read,write topic app*", "read group app*", "write topic DefaultCluster_REPLY_TOPIC")
	classes := "(?=.*Test$)"
	if selected == "" && version == "5.5.1" {
		classes += "(?!" + toolTests + ")" // these run on a cluster instead
	}
	junit{
		classpath: classpath, classes: classes + ".*(" + selected + ").*",
		properties: map[string]string{
			"rocketmq.serialize.type": headers,
			"rocketmq.namesrv.addr":   node.NameServer,
			"plaitmq.client":          version,
			"plaitmq.main":            addressesOf(node),
			"plaitmq.inquisitive":     addressesOf(inquisitive),
			"plaitmq.closed":          addressesOf(plaittest.Start(t, noNewTopics...)),
			"plaitmq.secured":         addressesOf(secured),
			"plaitmq.password":        plaittest.AdminPassword,
			"plaitmq.aged":            addressesOf(aged),
			"plaitmq.restarting":      addressesOf(restarting),
		},
		request: "restart the node",
		serve: func() {
			restarting.Stop()
			restarting.Start()
		},
	}.run(t)
	if regexp.MustCompile(selected).MatchString("plaitmq.SendTest") {
		expectJavaCodecsReadable(t, node)
	}
}

func runOnCluster(t *testing.T, classpath string) {
	nodes := startCluster(t, nil)
	everyNode, victim := *nodes[0], nodes[2]
	everyNode.NameServer += ";" + nodes[1].NameServer + ";" + victim.NameServer
	junit{
		classpath: classpath, classes: ".*OrderThroughFailover",
		properties: map[string]string{"plaitmq.main": addressesOf(&everyNode), "plaitmq.victim": victim.Broker},
		request:    "kill a leader",
		serve:      victim.Kill,
	}.run(t)
}

const toolTests = `.*\.Tool.+Test`

var noNewTopics = []string{"--auto-create-topics=false"}

func runToolsOnCluster(t *testing.T, classpath string) {
	node := startCluster(t, func(string) []string { return noNewTopics })[0]
	node.CreateTopic("warm-up", 1)
	junit{
		classpath: classpath, classes: toolTests,
		properties: map[string]string{"plaitmq.main": addressesOf(node), "plaitmq.closed": addressesOf(node)},
	}.run(t)
}

func addressesOf(node *plaittest.Node) string {
	return strings.Join([]string{node.NameServer, node.Broker, node.HTTP}, ",")
}

// junit is one JVM's worth of tests. One of them may print request, and is answered
// with a line once serve has returned.
type junit struct {
	classpath, classes string
	properties         map[string]string
	request            string
	serve              func()
}

func (j junit) run(t *testing.T) {
	t.Helper()
	maps.Copy(j.properties, map[string]string{
		"file.encoding":             "UTF-8",
		"user.home":                 t.TempDir(), // for the clients' logs and local offsets
		"rocketmq.home.dir":         "java",
		"logback.configurationFile": "java/conf/logback_tools.xml",
		"plaitmq.binary":            plaittest.Binary(t),
	})
	args := slices.Clone(jvmFlags)
	for name, value := range j.properties {
		args = append(args, "-D"+name+"="+value)
	}
	command := exec.Command("java", append(args, "org.junit.platform.console.ConsoleLauncher", "execute",
		"--select-package", "plaitmq", "--include-classname", j.classes, "--fail-if-no-tests",
		"--disable-banner", "--disable-ansi-colors",
		"--config", "junit.jupiter.execution.parallel.enabled=true",
		"--config", "junit.jupiter.execution.parallel.mode.default=concurrent",
		"--config", "junit.jupiter.execution.parallel.config.strategy=fixed",
		"--config", "junit.jupiter.execution.parallel.config.fixed.parallelism=8")...)
	command.Env = append(plaittest.Environment(), "CLASSPATH="+j.classpath)
	answers, err := command.StdinPipe()
	check(t, err)
	java, served := plaittest.Spawn(t, command), 0
	plaittest.Within(t, 5*time.Minute, "JUnit to end", func() bool {
		if j.serve != nil && strings.Count(java.Stdout(), j.request+"\n") > served {
			served++
			j.serve()
			_, err := fmt.Fprintln(answers, "done")
			check(t, err)
		}
		return java.Exited()
	})
	equal(t, "JUnit's exit code", java.Wait(), 0)
	t.Log(java.Stdout())
}

// expectJavaCodecsReadable reads what SendTest compressed. The Go client itself knows only zlib.
func expectJavaCodecsReadable(t *testing.T, node *plaittest.Node) {
	t.Helper()
	var want []string
	for _, codec := range []string{"LZ4", "ZSTD", "ZLIB"} {
		want = append(want, strings.Repeat(codec+" ", 20_000))
	}
	equalLists(t, "read by the Go client", bodiesOf(readTopic(t, node, "compressed")), want)
	equal(t, "read by the CLI", node.CLI("consume", "compressed"), strings.Join(want, "\n")+"\n")
}
