package workload

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"connectrpc.com/connect"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/test/faults/history"
	"github.com/plaitmq/plaitmq/test/faults/nodes"
)

const (
	leasedKeys  = 20
	leaseBatch  = 8
	leaseWait   = 500 * time.Millisecond
	poisonEvery = 50
)

// errStale is a broker's word that an ack changed nothing.
var errStale = errors.New("the receipt was refused")

// leased is a message with the means to ack it through any node.
type leased struct {
	offset int64
	name   string
	hidden time.Duration
	ack    func(context.Context, *nodes.Node) error
}

// lender asks a node for messages in one protocol.
type lender func(context.Context, *nodes.Node) ([]leased, error)

// startLeases serves the topic and the group that have the workload's name.
func startLeases(ctx context.Context, c *client) error {
	topic := c.workload
	names, err := c.prepareLanes(ctx, topic, lanes)
	if err = errors.Join(err, c.prepare(ctx, history.DeadLettersOf(topic), lanes), c.beginGroup(ctx, topic)); err != nil {
		return err
	}
	queues := slices.Collect(maps.Keys(names))
	for sender := range 2 {
		c.every(1, func(ctx context.Context, round int) {
			number := 2*rand.N(leasedKeys/2) + sender
			q, key := queues[number%lanes], fmt.Sprint("k", number)
			op := history.Op{Kind: history.Send, Queue: names[q], Message: history.Addressed(fmt.Sprint(key, ".", round), names[q])}
			c.record(ctx, op, func(ctx context.Context, op *history.Op) error {
				answer, err := c.sendRaw(ctx, q, op, "__SHARDINGKEY", key)
				op.Offset = answer.Number(`"queueOffset":`)
				return err
			})
		})
	}
	consuming, stop := context.WithCancel(ctx)
	for i, q := range queues {
		go c.consumeLeased(consuming, fmt.Sprint("pop-", i), popFrom(q, topic == history.FIFOTopic))
		go c.consumeLeased(c.running, fmt.Sprint("grpc-", i), receiveFrom(q)) // its long leases would draw the end out
	}
	c.finally(func(ctx context.Context) error {
		defer stop()
		defer logWait(time.Now(), "the group of "+topic)
		return nodes.Retry(ctx, catchUpLimit, func(ctx context.Context) error {
			described, err := c.cluster.Any().Groups.GetGroup(ctx, &pb.GetGroupRequest{Name: topic})
			if lag := described.GetGroup().GetLag(); lag > 0 {
				return fmt.Errorf("group %s has %d messages left", topic, lag)
			}
			return err
		})
	})
	return nil
}

func (c *client) beginGroup(ctx context.Context, name string) error {
	return nodes.Retry(ctx, setupLimit, func(ctx context.Context) error {
		node := c.cluster.Any()
		_, err := node.Groups.CreateGroup(ctx, &pb.CreateGroupRequest{
			Name: name, Settings: &pb.GroupSettings{Fifo: new(name == history.FIFOTopic), RetryMax: new(int32(2))},
		})
		if err == nil || connect.CodeOf(err) == connect.CodeAlreadyExists {
			_, err = node.Messages.Begin(ctx, &pb.BeginRequest{Topic: name, Group: name, From: &pb.Point{Kind: &pb.Point_First{First: true}}})
		}
		return err
	})
}

func (c *client) consumeLeased(ctx context.Context, name string, lend lender) {
	for round := 0; nodes.Sleep(ctx, beat-c.history.Now()%beat); round++ {
		node := c.cluster.Any()
		op := history.Op{
			Kind: history.Lease, Workload: c.workload, Client: name, Node: node.Name, Start: c.history.Now(), Transaction: fmt.Sprint(name, ".", round),
		}
		asking, cancel := context.WithTimeout(ctx, leaseWait+callLimit)
		batch, _ := lend(asking, node) // what a failed call was lent comes back
		cancel()
		for _, m := range batch {
			op.Queue, op.Offset, op.Message, op.Hidden = history.AddressOf(m.name), m.offset, m.name, m.hidden
			c.history.Add(op, nil)
		}
		c.workThrough(ctx, name, batch)
	}
}

// workThrough acks in order, and leaves the rest of a key once one of its messages has failed.
func (c *client) workThrough(ctx context.Context, consumer string, batch []leased) {
	failed := map[string]bool{}
	for _, m := range batch {
		key, op := history.KeyOf(m.name), history.Op{Kind: history.Ack, Client: consumer, Message: m.name}
		switch {
		case failed[key] && c.workload == history.FIFOTopic:
		case crc32.ChecksumIEEE([]byte(m.name))%poisonEvery == 0:
			failed[key] = true
		case c.running.Err() == nil && rand.N(60) == 0:
			failed[key], op.Kind = true, history.StaleAck
			time.AfterFunc(m.hidden+rand.N(time.Second), func() { c.ack(ctx, op, m) })
		default:
			failed[key] = !c.ack(ctx, op, m)
		}
	}
}

func (c *client) ack(ctx context.Context, op history.Op, m leased) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callLimit)
	defer cancel()
	node := c.cluster.Any()
	op.Workload, op.Node, op.Start = c.workload, node.Name, c.history.Now()
	err := m.ack(ctx, node)
	if op.Kind == history.StaleAck || !errors.Is(err, errStale) {
		c.history.Add(op, err)
	}
	return err == nil
}
