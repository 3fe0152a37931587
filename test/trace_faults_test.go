package test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/rocketmq5/grpctest"
	"github.com/plaitmq/plaitmq/test/plaittest"
)

func TestASettledAMQPMessageIsTracedAfterItsSegmentHasGone(t *testing.T) {
	t.Parallel()
	node := plaittest.Start(t, "--segment-size", "64KiB")
	r := dialRabbit(t, node)
	r.declare("jobs", nil)
	deliveries := r.consume("jobs", false)
	check(t, r.Publish("", "jobs", false, false, amqp.Publishing{MessageId: "job-1"}))
	check(t, nextOf(t, deliveries).Ack(false))
	plaittest.Eventually(t, "its segment to go", func() bool {
		check(t, r.Publish("", "jobs", false, false, amqp.Publishing{Body: bytes.Repeat([]byte("x"), 40<<10)}))
		check(t, nextOf(t, deliveries).Ack(false))
		return awaitStory(t, node, "job-1", "", "stored, delivered, acked = done").GetMessages()[0].GetUnconfirmed()
	})
	node.Stop()
	node.Start()
	trace := awaitStory(t, node, "job-1", "", "stored, delivered, acked = done")
	expectOutput(t, fmt.Sprint(trace.GetMessages()[0].GetNotes()), "matched by a 32-bit hash")
	equal(t, "notes on the whole", len(trace.GetNotes()), 0)
	equal(t, "the history is measured", node.Metric("plaitmq_history_bytes") > 0 && node.Metric("plaitmq_traces_total") > 0, true)
}

func TestATraceOutlastsALeadersDeath(t *testing.T) {
	t.Parallel()
	nodes := plaittest.StartCluster(t, nil)
	nodes[0].CreateTopic("orders", 3) // each node leads one queue
	request := &pb.SendRequest{Topic: "orders"}
	for queue := range int32(3) {
		request.Messages = append(request.Messages, &pb.NewMessage{Queue: &queue, Keys: []string{"order-1"}})
	}
	_, err := nodes[0].Messages.Send(t.Context(), request)
	check(t, err)
	c := grpctest.Dial(t, nodes[0].GRPC, "orders", "billing")
	leased := leaseSome(t, c, 3)
	r := dialRabbit(t, nodes[0])
	r.declare("jobs", nil)
	check(t, r.Publish("", "jobs", false, false, amqp.Publishing{MessageId: "job-1"}))
	check(t, nextOf(t, r.consume("jobs", false)).Ack(false))
	for _, node := range nodes {
		awaitStory(t, node, "job-1", "", "stored, delivered, acked = done")
	}

	nodes[0].Kill()
	other := grpctest.Dial(t, nodes[1].GRPC, "orders", "billing")
	for _, m := range leased {
		plaittest.Eventually(t, "an ack through the election", func() bool { return other.Ack(grpctest.Handle(m)) == nil })
	}
	whole := slices.Repeat([]string{"stored, delivered, acked = done"}, 3)
	equal(t, "member", stepOf(awaitStory(t, nodes[2], "order-1", "billing", whole...), "delivered", "billing").GetMember(), c.ID)
	// Only the dead node knows of the AMQP delivery.
	trace := awaitStory(t, nodes[2], "job-1", "", "stored, acked = done")
	expectOutput(t, strings.Join(trace.GetMessages()[0].GetNotes(), " "), "no delivery was recorded: node 127.0.0.11:", "did not answer")

	nodes[0].Start()
	awaitStory(t, nodes[1], "job-1", "", "stored, delivered, acked = done")
	awaitStory(t, nodes[0], "order-1", "billing", whole...) // its replay tells of nothing twice
}
