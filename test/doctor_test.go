package test

import (
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/plaitmq/plaitmq/test/plaittest"
)

// Each node's Kafka address is advertised behind a port mapping: one right, one crossed and one missing.
func TestTheDoctorAndWhyOnAClusterThatLosesNodes(t *testing.T) {
	t.Parallel()
	var mapped []string
	nodes := plaittest.StartCluster(t, func(host string) []string {
		mapped = append(mapped, net.JoinHostPort(host, plaittest.FreePort(t, host)))
		return []string{"--kafka-advertise", mapped[len(mapped)-1], "--young-topic-age", map[bool]string{false: "1h", true: "2h"}[len(mapped) == 3]}
	})
	o := onCall{t: t, node: nodes[0]}
	o.until("cluster status --json", `"healthy":true`)
	forward(t, mapped[0], nodes[0].Kafka, new(atomic.Int64))
	forward(t, mapped[1], nodes[0].Kafka, new(atomic.Int64))
	output := o.exits(8, "doctor", "22 of 24 lead from this machine to the right listener", "--kafka-advertise",
		"has kafka at "+mapped[1]+", but what answers there is kafka of node 127.0.0.11:",
		"has kafka at "+mapped[2]+", but this machine cannot connect there: connection refused",
		`WARNING: --young-topic-age is "1h0m0s" on 127.0.0.11:`, "can take 1 more failure")
	equal(t, "problems", strings.Count(output, "PROBLEM"), 2)
	o.exits(0, "doctor --no-dial --json", `"state":"warning"`)
	o.exits(8, "doctor --no-dial --strict")

	o.exits(0, "topic create orders --queues 3")
	o.exits(0, "consume orders --group billing")
	o.fill("orders", "a", "b", "c", "d")
	for _, node := range nodes {
		v, _ := onCall{t: t, node: node}.why("billing", "no_members", true)
		equal(t, "the lag that "+node.HTTP+" tells of", v.Lag, 4)
	}
	o.exits(0, "doctor --no-dial --patience 300ms", `WARNING: group "billing" has no consumer, and 4 messages wait`)

	nodes[2].Kill()
	o.until("doctor --no-dial", "PROBLEM: node 127.0.0.13:")
	o.until("doctor --no-dial", "one more failure would stop")
	o.why("billing", "no_members", true, "4 messages wait")
	nodes[1].Kill()
	o.why("billing", "no_leader", true, "shard-0")
	o.until("doctor --no-dial", "PROBLEM: there is no leader for catalog")
	nodes[0].Kill()
}
