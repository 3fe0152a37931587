package cli

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/rlog"
	"github.com/rogpeppe/go-internal/testscript"
)

// No process of a script outlives this.
const processTimeout = time.Minute

func TestMain(m *testing.M) {
	rlog.SetLogLevel("fatal")
	testscript.Main(m, map[string]func(){"plaitmq": func() { os.Exit(Main(os.Args[1:])) }})
}

var usesRocketMQClient = regexp.MustCompile(`(?m)^(subscribe|shop|rocketmq-timer) `)

// scripts leaves those with the Go RocketMQ client, which has races of its own, to runs without the detector.
func scripts(t *testing.T) []string {
	paths, err := filepath.Glob("testdata/*.txtar")
	if err != nil || len(paths) == 0 {
		t.Fatal("no scripts", err)
	}
	build, _ := debug.ReadBuildInfo()
	if !slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return paths
	}
	return slices.DeleteFunc(paths, func(path string) bool {
		script, err := os.ReadFile(path)
		return err == nil && usesRocketMQClient.Match(script)
	})
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Files:               scripts(t),
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Values[processesKey{}] = map[string]*process{}
			env.Values[clientsKey{}] = newClients(env)
			// No script may reach a broker, or take a port, that is not its own.
			env.Setenv("PLAITMQ_SERVER", "not a broker")
			for _, name := range []string{"NAMESERVER", "ROCKETMQ", "GRPC", "KAFKA", "AMQP", "HTTP", "PEER"} {
				env.Setenv("PLAITMQ_"+name+"_PORT", "0")
			}
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"serve": serve, "start": start, "await": await, "feed": feed, "end": end, "exits": exits, "unquoted": unquoted,
			"member": member, "until": until, "repeat": repeat, "capture": capture,
			"shop": shop, "rocketmq-timer": scheduleByRocketMQ, "subscribe": subscribe, "heal": heal, "delivered": delivered, "kafka": kafka,
		},
	})
}

// process is a plaitmq that runs beside the script.
type process struct {
	command *exec.Cmd
	stdin   io.WriteCloser
	stdout  *bufio.Scanner
	stderr  bytes.Buffer
}

type processesKey struct{}

func processes(ts *testscript.TestScript) map[string]*process {
	return ts.Value(processesKey{}).(map[string]*process)
}

// start NAME ARGS... runs plaitmq ARGS in the background.
func start(ts *testscript.TestScript, _ bool, args []string) {
	ctx, cancel := context.WithTimeout(context.Background(), processTimeout)
	p := &process{command: exec.CommandContext(ctx, "plaitmq", args[1:]...)}
	ts.Defer(func() {
		cancel()
		_ = p.command.Wait()
	})
	p.command.Dir, p.command.Stderr = ts.MkAbs("."), &p.stderr
	for _, name := range []string{"SERVER", "NAMESERVER_PORT", "ROCKETMQ_PORT", "GRPC_PORT", "KAFKA_PORT", "AMQP_PORT", "HTTP_PORT", "PEER_PORT", "FLUSH"} {
		p.command.Env = append(p.command.Env, "PLAITMQ_"+name+"="+ts.Getenv("PLAITMQ_"+name))
	}
	stdout, err := p.command.StdoutPipe()
	ts.Check(err)
	p.stdout = bufio.NewScanner(stdout)
	p.stdin, err = p.command.StdinPipe()
	ts.Check(err)
	ts.Check(p.command.Start())
	processes(ts)[args[0]] = p
}

// readUntil copies the process's lines, up to one that holds want, to the script's stdout.
func (p *process) readUntil(ts *testscript.TestScript, want string) (lines []string) {
	for p.stdout.Scan() {
		lines = append(lines, p.stdout.Text())
		_, _ = fmt.Fprintln(ts.Stdout(), p.stdout.Text())
		if strings.Contains(p.stdout.Text(), want) {
			return lines
		}
	}
	ts.Fatalf("no line with %q before the process ended: %v\n%s", want, p.command.Wait(), &p.stderr)
	return nil
}

// serve ARGS... starts the process "broker" and points later commands at it.
func serve(ts *testscript.TestScript, _ bool, args []string) {
	start(ts, false, append([]string{"broker", "serve"}, args...))
	variables := map[string]string{"http": "PLAITMQ_SERVER", "rocketmq-nameserver": "NAMESERVER", "kafka": "KAFKA"}
	for _, line := range processes(ts)["broker"].readUntil(ts, "ready") {
		if fields := strings.Fields(line); len(fields) == 3 && variables[fields[1]] != "" {
			ts.Setenv(variables[fields[1]], fields[2])
		}
	}
}

// capture VARIABLE PATTERN keeps what the pattern's first group matches in the last output.
func capture(ts *testscript.TestScript, _ bool, args []string) {
	match := regexp.MustCompile("(?m)" + args[1]).FindStringSubmatch(ts.ReadFile("stdout"))
	if match == nil {
		ts.Fatalf("the output does not match %q", args[1])
	}
	ts.Setenv(args[0], match[1])
}

// await NAME TEXT waits until the process prints TEXT.
func await(ts *testscript.TestScript, _ bool, args []string) {
	processes(ts)[args[0]].readUntil(ts, args[1])
}

// feed NAME LINE writes a line to the process.
func feed(ts *testscript.TestScript, _ bool, args []string) {
	_, err := fmt.Fprintln(processes(ts)[args[0]].stdin, args[1])
	ts.Check(err)
}

// end NAME HOW CODE ends the process by INT, TERM, KILL or EOF, and checks its exit code, which is -1 after KILL.
func end(ts *testscript.TestScript, _ bool, args []string) {
	p := processes(ts)[args[0]]
	if signal, ok := map[string]os.Signal{"INT": syscall.SIGINT, "TERM": syscall.SIGTERM, "KILL": syscall.SIGKILL}[args[1]]; ok {
		ts.Check(p.command.Process.Signal(signal))
	} else {
		ts.Check(p.stdin.Close())
	}
	err := p.command.Wait()
	_, _ = p.stderr.WriteTo(ts.Stderr())
	checkExit(ts, err, args[2])
}

// exits CODE PROGRAM ARGS... is exec with an exact exit code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	checkExit(ts, ts.Exec(args[1], args[2:]...), args[0])
}

func checkExit(ts *testscript.TestScript, err error, want string) {
	got := 0
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		got = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(got) != want {
		ts.Fatalf("exit code %d, want %s", got, want)
	}
}

// unquoted FILE TEXT [COUNT] writes TEXT, with Go's escapes, COUNT times.
func unquoted(ts *testscript.TestScript, _ bool, args []string) {
	text, err := strconv.Unquote(`"` + args[1] + `"`)
	ts.Check(err)
	count := 1
	if len(args) > 2 {
		count, err = strconv.Atoi(args[2])
		ts.Check(err)
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(strings.Repeat(text, count)), 0o600))
}
