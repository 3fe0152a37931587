//go:build kafkaclients

package kafkaclients

import (
	"testing"

	"github.com/plaitmq/plaitmq/test/plaittest"
)

func TestKafkaJS(t *testing.T) {
	t.Parallel()
	node := plaittest.Start(t)
	runSuite(t, withSecured(t, plaittest.NodeTest("kafkajs.test.js")), node)
	expectCompressed(t, node, []string{"gzip", "none"})
}
