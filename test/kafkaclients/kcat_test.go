//go:build kafkaclients

package kafkaclients

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/plaitmq/plaitmq/test/plaittest"
)

// kcat is Debian's build. Its librdkafka is old enough to infer features from old request versions.
type kcat struct{ node *plaittest.Node }

func (k kcat) start(t *testing.T, input string, args ...string) *plaittest.Process {
	t.Helper()
	command := exec.Command("kcat", append([]string{"-b", k.node.Kafka, "-m", "60"}, args...)...)
	command.Stdin = strings.NewReader(input)
	return plaittest.Spawn(t, command)
}

func (k kcat) run(t *testing.T, input string, args ...string) string {
	t.Helper()
	process := k.start(t, input, args...)
	equal(t, "kcat's exit code", process.Wait(), 0)
	return process.Stdout()
}

func (k kcat) expectRefusal(t *testing.T, reason, input string, args ...string) {
	t.Helper()
	process := k.start(t, input, args...)
	if process.Wait() == 0 || !strings.Contains(process.Stderr(), reason) {
		t.Fatalf("want a failure that says %q", reason)
	}
}

func lines(values []string) string { return strings.Join(values, "\n") + "\n" }

func TestKcatRecordsReturnIntact(t *testing.T) {
	t.Parallel()
	k := kcat{plaittest.Start(t)}
	t.Log(k.run(t, "", "-V"))
	ways := map[string]string{"acks-0": "acks=0", "acks-1": "acks=1", "acks-all": "acks=all", "idempotent": "enable.idempotence=true"}
	for _, codec := range everyCodec {
		ways["codec-"+codec] = "compression.codec=" + codec
	}
	long := strings.Repeat("compressible ", 100)
	for topic, setting := range ways {
		k.run(t, "a:"+long+"\nnull:\n\xff:\xfe\n", "-P", "-t", topic, "-X", setting, "-K:", "-Z", "-H", "h=1", "-H", "h=é")
		equal(t, topic, k.run(t, "", "-C", "-t", topic, "-c", "3", "-Z", "-f", "%o %k %S %s %h\n"),
			"0 a 1300 "+long+" h=1,h=é\n1 null -1 NULL h=1,h=é\n2 \xff 1 \xfe h=1,h=é\n")
	}
	expectCompressed(t, k.node, everyCodec)
}

func TestKcatGroupResumesAndShares(t *testing.T) {
	t.Parallel()
	k := kcat{plaittest.Start(t)}
	k.node.CreateTopic("orders", 2)
	member := []string{"-X", "auto.offset.reset=earliest", "-u", "-G", "billing", "orders"}
	for _, round := range []string{"before", "after"} {
		k.run(t, lines(numbered(round, 5)), "-P", "-t", "orders", "-p", "0")
		equal(t, round, k.run(t, "", append([]string{"-e"}, member...)...), lines(numbered(round, 5)))
	}

	first := k.start(t, "", member...)
	plaittest.Eventually(t, "both partitions", func() bool { return share(first) == 2 })
	second := k.start(t, "", member...)
	plaittest.Eventually(t, "a partition each", func() bool { return share(first) == 1 && share(second) == 1 })
	for _, partition := range []string{"0", "1"} {
		k.run(t, partition+"\n", "-P", "-t", "orders", "-p", partition)
	}
	plaittest.Eventually(t, "a record each", func() bool { return first.Stdout() != "" && second.Stdout() != "" })
	equal(t, "records", slices.Sorted(slices.Values([]string{first.Stdout(), second.Stdout()})), []string{"0\n", "1\n"})
}

// share counts the partitions in a member's last line like "assigned: orders [0], orders [1]".
func share(member *plaittest.Process) int {
	assignments := strings.Split(member.Stderr(), "assigned:")[1:]
	if len(assignments) == 0 {
		return 0
	}
	partitions, _, _ := strings.Cut(assignments[len(assignments)-1], "\n")
	return strings.Count(partitions, "[")
}

func TestKcatListsAndSeeksByTime(t *testing.T) {
	t.Parallel()
	k := kcat{plaittest.Start(t)}
	k.run(t, "early\n", "-P", "-t", "times")
	between := time.Now().UnixMilli() + 1
	plaittest.Eventually(t, "the next millisecond", func() bool { return time.Now().UnixMilli() >= between })
	k.run(t, "late\n", "-P", "-t", "times")
	equal(t, "offset", k.run(t, "", "-Q", "-t", fmt.Sprint("times:0:", between)), "times [0] offset 1\n")
	equal(t, "read", k.run(t, "", "-C", "-e", "-t", "times", "-o", fmt.Sprint("s@", between)), "late\n")
	if listing := k.run(t, "", "-L"); !strings.Contains(listing, `topic "times" with 1 partitions`) {
		t.Fatal(listing)
	}
}

func TestKcatIsToldOfRefusals(t *testing.T) {
	t.Parallel()
	k := kcat{plaittest.Start(t)}
	k.expectRefusal(t, "Broker: Message size too large", strings.Repeat("x", 5<<20), "-P", "-t", "t", "-X", "message.max.bytes=8000000")
}

func TestKcatSendsInATransaction(t *testing.T) {
	t.Parallel()
	k := kcat{plaittest.Start(t)}
	for _, input := range []string{"a\nb\n", "c\n"} {
		k.run(t, input, "-P", "-t", "t", "-X", "transactional.id=payments")
	}
	equal(t, "offsets and values", k.run(t, "", "-C", "-e", "-t", "t", "-f", "%o%s "), "0a 1b 3c ") // a marker takes an offset
}

// Its librdkafka also repeats its own nonce in SCRAM.
func TestKcatLogsIn(t *testing.T) {
	t.Parallel()
	k := kcat{securedNode(t)}
	as := func(mechanism, password string, args ...string) []string {
		return append(args, "-X", "security.protocol=SASL_SSL", "-X", "enable.ssl.certificate.verification=false",
			"-X", "sasl.mechanism="+mechanism, "-X", "sasl.username=app", "-X", "sasl.password="+password)
	}
	k.run(t, "mine\n", as("SCRAM-SHA-256", "app-password", "-P", "-t", "app-kcat")...)
	equal(t, "read", k.run(t, "", as("PLAIN", "app-password", "-C", "-c", "1", "-t", "app-kcat")...), "mine\n")
	k.expectRefusal(t, "Topic authorization failed", "", as("SCRAM-SHA-512", "app-password", "-C", "-t", "hidden")...)
	plaittest.Eventually(t, "the remedy in the log", func() bool { return strings.Contains(k.node.Log(), "plaitmq user grant app read topic hidden") })
}
