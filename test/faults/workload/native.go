package workload

import (
	"context"
	"fmt"
	"math/rand/v2"

	"connectrpc.com/connect"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/test/faults/history"
	"github.com/plaitmq/plaitmq/test/faults/nodes"
)

// CreateTopic makes a topic unless it exists, and returns once every member knows it.
func CreateTopic(ctx context.Context, cluster *nodes.Cluster, topic string, queues int32) error {
	return nodes.Retry(ctx, setupLimit, func(ctx context.Context) error {
		err := createTopic(ctx, cluster.Any(), topic, queues)
		for _, node := range cluster.Members() {
			if err == nil {
				_, err = node.Topics.GetTopic(ctx, &pb.GetTopicRequest{Name: topic})
			}
		}
		return err
	})
}

func createTopic(ctx context.Context, node *nodes.Node, topic string, queues int32) error {
	_, err := node.Topics.CreateTopic(ctx, &pb.CreateTopicRequest{Name: topic, Settings: &pb.TopicSettings{
		ReadQueues: &queues, WriteQueues: &queues, Attributes: topicAttributes[topic],
	}})
	if connect.CodeOf(err) == connect.CodeAlreadyExists {
		return nil
	}
	return err
}

// SendNative sends one message through the native API, and returns its offset.
func SendNative(ctx context.Context, node *nodes.Node, topic string, queue int32, body []byte) (int64, error) {
	sent, err := node.Messages.Send(ctx, &pb.SendRequest{
		Topic: topic, Messages: []*pb.NewMessage{{Body: body, Queue: new(queue)}},
	})
	if err != nil {
		return 0, err
	}
	return sent.GetReceipts()[0].GetOffset(), nil
}

// send goes through any node. The message says which queue it is for.
func (c *client) send(ctx context.Context, topic string, number int32, name string) (offset int64, ok bool) {
	node, queue := c.cluster.Any(), history.QueueName(topic, number)
	op := history.Op{Kind: history.Send, Node: node.Name, Queue: queue, Message: history.Addressed(name, queue)}
	ok = c.record(ctx, op, func(ctx context.Context, op *history.Op) (err error) {
		offset, err = SendNative(ctx, node, topic, number, history.Body(op.Message))
		op.Offset = offset
		return err
	})
	return offset, ok
}

// prepare makes a topic. Each queue begins with a message that names it, by which it
// is known in a replica's files and under its RocketMQ name.
func (c *client) prepare(ctx context.Context, topic string, queues int32) error {
	err := CreateTopic(ctx, c.cluster, topic, queues)
	for number := int32(0); number < queues && err == nil; number++ {
		err = nodes.Retry(ctx, setupLimit, func(ctx context.Context) error {
			if _, ok := c.send(ctx, topic, number, fmt.Sprintf("%s%d", history.FirstPrefix, c.history.Now())); !ok {
				return fmt.Errorf("no first message could be sent to %s", topic)
			}
			return nil
		})
	}
	return err
}

// startReaders follows the newest messages through every node, as those are the ones
// that a change of leader could take back. Now and then it reads old ones, which may have rotted.
func startReaders(_ context.Context, c *client) error {
	for _, topic := range []string{unorderedTopic, pipelinedTopic} {
		var next [lanes]int64
		c.every(1, func(ctx context.Context, round int) {
			node, number := c.cluster.Any(), int32(round%lanes)
			from := next[number]
			if rand.N(8) == 0 {
				from = rand.N(from + 1)
			}
			ctx, cancel := context.WithTimeout(ctx, callLimit)
			defer cancel()
			start := c.history.Now()
			read, err := node.Messages.Read(ctx, &pb.ReadRequest{Topic: topic, Positions: []*pb.Position{{Queue: number, Offset: from}}, MaxMessages: 50})
			if err != nil {
				return
			}
			for _, m := range read.GetMessages() {
				c.history.Add(history.Op{
					Kind: history.Read, Workload: c.workload, Client: "reader", Node: node.Name, Start: start,
					Queue: history.QueueName(topic, number), Offset: m.GetOffset(), Message: history.NameOf(m.GetBody()),
				}, nil)
				next[number] = max(next[number], m.GetOffset()+1)
			}
		})
	}
	return nil
}

// startCursors moves each cursor forward from one client, and reads them all from others.
func startCursors(ctx context.Context, c *client) error {
	const topic, group = "cursors", "cursors"
	begin := &pb.BeginRequest{Topic: topic, Group: group, From: &pb.Point{Kind: &pb.Point_First{First: true}}}
	err := c.prepare(ctx, topic, lanes)
	if err == nil {
		err = nodes.Retry(ctx, setupLimit, func(ctx context.Context) error {
			_, err := c.cluster.Any().Messages.Begin(ctx, begin)
			return err
		})
	}
	if err != nil {
		return err
	}
	for number := range int32(lanes) {
		c.every(4, func(ctx context.Context, round int) {
			// A cursor cannot pass the end of its queue.
			offset, ok := c.send(ctx, topic, number, fmt.Sprint(round))
			if !ok {
				return
			}
			node := c.cluster.Any()
			op := history.Op{Kind: history.Commit, Node: node.Name, Queue: history.QueueName(topic, number), Offset: offset + 1}
			c.record(ctx, op, func(ctx context.Context, op *history.Op) error {
				_, err := node.Messages.Commit(ctx, &pb.CommitRequest{Topic: topic, Group: group, Positions: []*pb.Position{{Queue: number, Offset: op.Offset}}})
				return err
			})
		})
	}
	// A reader for each host, so that one that waits for a node does not miss what the others say.
	for _, node := range c.cluster.Hosts {
		c.every(2, func(ctx context.Context, _ int) {
			ctx, cancel := context.WithTimeout(ctx, setupLimit)
			defer cancel()
			start := c.history.Now()
			begun, _ := node.Messages.Begin(ctx, begin) // a read that fails says nothing
			for _, at := range begun.GetPositions() {
				c.history.Add(history.Op{
					Kind: history.ReadCursor, Workload: c.workload, Node: node.Name, Start: start,
					Queue: history.QueueName(topic, at.GetQueue()), Offset: at.GetOffset(),
				}, nil)
			}
		})
	}
	return nil
}

// startTopics keeps making topics, which tries the catalog and brings load to new shards.
func startTopics(_ context.Context, c *client) error {
	const roundsPerTopic = 200
	made := ""
	c.every(2, func(ctx context.Context, round int) {
		topic := fmt.Sprintf("fresh-%d", round/roundsPerTopic)
		if made != topic {
			ctx, cancel := context.WithTimeout(ctx, callLimit)
			defer cancel()
			if createTopic(ctx, c.cluster.Any(), topic, lanes) != nil {
				return
			}
			made = topic
		}
		c.send(ctx, topic, int32(round%lanes), fmt.Sprint(round))
	})
	return nil
}
