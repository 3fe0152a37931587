//go:build kafkaclients

package kafkaclients

import (
	"os"
	"testing"

	"github.com/plaitmq/plaitmq/test/plaittest"
)

func TestConfluentKafka(t *testing.T) {
	t.Parallel()
	node := plaittest.Start(t)
	runSuite(t, withSecured(t, plaittest.Pytest("test_confluent.py")), node)
	expectCompressed(t, node, everyCodec)
}

func TestConfluentKafkaThroughFailover(t *testing.T) {
	t.Parallel()
	runSuite(t, plaittest.Pytest("test_confluent_failover.py"), plaittest.StartCluster(t, nil)...)
}

func TestKafkaPython(t *testing.T) {
	t.Parallel()
	for version, path := range map[string]string{"2.0.2": "../../.venv/kafka-python-2.0.2", "3.0.13": ""} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			node, command := plaittest.Start(t), plaittest.Pytest("test_kafka_python.py")
			command.Env = append(os.Environ(), "PYTHONPATH="+path, "PLAITTEST_VERSION="+version)
			runSuite(t, withSecured(t, command), node)
			expectCompressed(t, node, everyCodec)
		})
	}
}
