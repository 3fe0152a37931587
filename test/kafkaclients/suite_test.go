//go:build kafkaclients

package kafkaclients

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/IBM/sarama"

	"github.com/plaitmq/plaitmq/test/plaittest"
)

var everyCodec = []string{"gzip", "lz4", "none", "snappy", "zstd"}

// runSuite requires a suite on a cluster to kill a node.
func runSuite(t *testing.T, command *exec.Cmd, nodes ...*plaittest.Node) {
	t.Helper()
	equal(t, "whether a node was killed", plaittest.RunSuite(t, command, nodes...) > 0, len(nodes) > 1)
}

// withSecured gives a suite a second node, which requires a login.
func withSecured(t *testing.T, command *exec.Cmd) *exec.Cmd {
	command.Env = append(command.Environ(), "PLAITTEST_SECURED="+securedNode(t).Kafka)
	return command
}

// expectCompressed looks at the stored batches, since a client that doubts the broker's
// support for a codec leaves it out and carries on.
func expectCompressed(t *testing.T, node *plaittest.Node, want []string) {
	t.Helper()
	client, err := sarama.NewClient([]string{node.Kafka}, nil)
	check(t, err)
	defer client.Close()
	topics, err := client.Topics()
	check(t, err)
	var used []string
	for _, topic := range topics {
		words := strings.Split(topic, "-")
		if words[0] != "codec" {
			continue
		}
		leader, err := client.Leader(topic, 0)
		check(t, err)
		request := &sarama.FetchRequest{Version: 10, MaxBytes: 1 << 20, SessionEpoch: -1}
		request.AddBlock(topic, 0, 0, 1<<20, -1)
		response, err := leader.Fetch(request)
		check(t, err)
		if slices.ContainsFunc(response.GetBlock(topic, 0).RecordsSet, func(stored *sarama.Records) bool {
			return stored.RecordBatch.Codec.String() == words[1]
		}) {
			used = append(used, words[1])
		}
	}
	slices.Sort(used)
	equal(t, "codecs of the stored batches", used, want)
}
