package plaittest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

// quickJVM suits a JVM that lives for seconds.
const quickJVM = "JAVA_TOOL_OPTIONS=-Xmx1g -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Dfile.encoding=UTF-8"

var nodeRequest = regexp.MustCompile(`(?m)^(kill|start) (\S+)\n`)

// RunSuite runs tests in another language, which must pass, and logs what they print.
//
// They find the nodes in PLAITTEST_KAFKA, PLAITTEST_AMQP, PLAITTEST_GRPC and PLAITTEST_HTTP. They may
// print "kill HOST:PORT" or "start HOST:PORT", and read the line "done" once that node is dead or ready.
// It returns how often they did.
func RunSuite(t testing.TB, command *exec.Cmd, nodes ...*Node) (served int) {
	t.Helper()
	var kafka, amqp, grpc, web []string
	for _, node := range nodes {
		kafka, amqp = append(kafka, node.Kafka), append(amqp, node.AMQP)
		grpc, web = append(grpc, node.GRPC), append(web, node.HTTP)
	}
	command.Env = append(command.Environ(), "PLAITTEST_KAFKA="+strings.Join(kafka, ","), "PLAITTEST_AMQP="+strings.Join(amqp, ","),
		"PLAITTEST_GRPC="+strings.Join(grpc, ","), "PLAITTEST_HTTP="+strings.Join(web, ","))
	answers, err := command.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	suite := Spawn(t, command)
	Within(t, 5*time.Minute, "the suite to end", func() bool {
		for _, request := range nodeRequest.FindAllStringSubmatch(suite.Stdout(), -1)[served:] {
			switch at := max(slices.Index(kafka, request[2]), slices.Index(amqp, request[2]), slices.Index(grpc, request[2])); {
			case at < 0:
				t.Fatalf("no node is at %s", request[2])
			case request[1] == "kill":
				nodes[at].Kill()
			default:
				nodes[at].Start()
			}
			served++
			if _, err := fmt.Fprintln(answers, "done"); err != nil {
				t.Fatal(err)
			}
		}
		return suite.Exited()
	})
	if code := suite.Wait(); code != 0 {
		t.Fatalf("the suite's exit code was %d", code)
	}
	t.Log(suite.Stdout())
	return served
}

// Pytest is the command for a file in the suite's directory python, in the virtualenv that .ci/run makes.
func Pytest(file string) *exec.Cmd {
	command := exec.Command("../../.venv/bin/python", "-m", "pytest", file)
	command.Dir = "python"
	return command
}

// NodeTest is the command for a file in the suite's directory node.
func NodeTest(file string) *exec.Cmd {
	return exec.Command("node", "--test-reporter=spec", filepath.Join("node", file))
}

// Maven builds a module that writes its dependencies' class path beside classes, and returns the whole path.
func Maven(t testing.TB, classes string, args ...string) (classpath string) {
	t.Helper()
	maven := exec.CommandContext(t.Context(), "mvn", append(args, "dependency:build-classpath", "--batch-mode", "--quiet")...)
	maven.Env = append(os.Environ(), quickJVM)
	if output, err := maven.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", maven, err, output)
	}
	jars, err := os.ReadFile(filepath.Join(filepath.Dir(classes), "classpath"))
	if err != nil {
		t.Fatal(err)
	}
	return classes + string(os.PathListSeparator) + string(jars)
}

// JUnit is the command for those classes of a package that match a regular expression. They run side by side.
func JUnit(classpath, javaPackage, classes string, jvmFlags ...string) *exec.Cmd {
	command := exec.Command("java", append(jvmFlags, "org.junit.platform.console.ConsoleLauncher", "execute",
		"--select-package", javaPackage, "--include-classname", classes, "--fail-if-no-tests",
		"--disable-banner", "--disable-ansi-colors",
		"--config", "junit.jupiter.execution.parallel.enabled=true",
		"--config", "junit.jupiter.execution.parallel.mode.default=concurrent",
		"--config", "junit.jupiter.execution.parallel.config.strategy=fixed",
		"--config", "junit.jupiter.execution.parallel.config.fixed.parallelism=8")...)
	command.Env = append(os.Environ(), quickJVM, "CLASSPATH="+classpath)
	return command
}
