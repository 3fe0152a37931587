package plaittest

import (
	"context"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
)

// CLI runs a client command against the node, requires success, and returns its output.
func (n *Node) CLI(args ...string) string {
	n.t.Helper()
	p := Run(n.t, slices.Concat(args, n.loginFlags(), []string{"--server", n.HTTP})...)
	if code := p.Wait(); code != 0 {
		n.t.Fatalf("exit code %d from %s", code, p.describe())
	}
	return p.Stdout()
}

// throughElections repeats a call while it finds no leader, as a busy machine can bring on an election at any time.
func throughElections[Q, A any](n *Node, call func(context.Context, *Q) (*A, error), request *Q) (answer *A, repeated bool, err error) {
	for deadline := time.Now().Add(Patience); ; repeated = true {
		if answer, err = call(n.t.Context(), request); connect.CodeOf(err) != connect.CodeUnavailable || time.Now().After(deadline) {
			return answer, repeated, err
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// CreateTopic creates a topic that does not exist yet.
func (n *Node) CreateTopic(name string, queues int32) {
	n.t.Helper()
	settings := &pb.TopicSettings{ReadQueues: &queues, WriteQueues: &queues}
	_, repeated, err := throughElections(n, n.Topics.CreateTopic, &pb.CreateTopicRequest{Name: name, Settings: settings})
	if err != nil && (!repeated || connect.CodeOf(err) != connect.CodeAlreadyExists) {
		n.t.Fatalf("creating topic %s: %v", name, err)
	}
}

// Ends returns, for each queue of a topic, the offset after its last message.
func (n *Node) Ends(topic string) []int64 {
	n.t.Helper()
	response, _, err := throughElections(n, n.Topics.GetTopic, &pb.GetTopicRequest{Name: topic})
	if err != nil {
		n.t.Fatalf("topic %s: %v", topic, err)
	}
	var ends []int64
	for _, queue := range response.GetQueues() {
		ends = append(ends, queue.GetEnd())
	}
	return ends
}

// Group returns a group's members and progress.
func (n *Node) Group(name string) *pb.GetGroupResponse {
	n.t.Helper()
	response, _, err := throughElections(n, n.Groups.GetGroup, &pb.GetGroupRequest{Name: name})
	if err != nil {
		n.t.Fatalf("group %s: %v", name, err)
	}
	return response
}

// Cursors returns a group's position in each queue of a topic, or -1 where it has none.
func (n *Node) Cursors(group, topic string) []int64 {
	n.t.Helper()
	var cursors []int64
	for _, queue := range n.Group(group).GetQueues() {
		if queue.GetTopic() != topic {
			continue
		}
		cursor := int64(-1)
		if queue.Cursor != nil {
			cursor = queue.GetCursor()
		}
		cursors = append(cursors, cursor)
	}
	return cursors
}

// Metric returns the value of one series, named as /metrics prints it.
func (n *Node) Metric(series string) float64 {
	n.t.Helper()
	response, err := n.web.Get("http://" + n.HTTP + "/metrics")
	if err != nil {
		n.t.Fatal(err)
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if err != nil {
		n.t.Fatal(err)
	}
	_, rest, _ := strings.Cut(string(page), "\n"+series+" ")
	text, _, _ := strings.Cut(rest, "\n")
	value, err := strconv.ParseFloat(text, 64)
	if err != nil {
		n.t.Fatalf("/metrics has no series %s", series)
	}
	return value
}
