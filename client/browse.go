package client

import (
	"context"
	"time"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
)

const browseCount = 1000

// Oldest returns when the first message that a topic still has was stored, or the zero time if it has none.
func (c *Client) Oldest(ctx context.Context, topic string) (storedAt time.Time, _ error) {
	err := c.nodes.call(ctx, func(ctx context.Context, n *node) error {
		answer, err := n.messages.Query(ctx, &pb.QueryRequest{Topic: escape(topic), MaxMessages: 1})
		for _, m := range answer.GetMessages() {
			storedAt = m.GetStoredAt().AsTime()
		}
		return err
	})
	return storedAt, err
}

// Browse shows visit every message that a topic has, each queue's in order, and moves no group. It stops at the first error.
func (c *Client) Browse(ctx context.Context, topic string, visit func(*Delivery) error) error {
	var begun *pb.BeginResponse
	err := c.nodes.call(ctx, func(ctx context.Context, n *node) (err error) {
		begun, err = n.messages.Begin(ctx, &pb.BeginRequest{Topic: escape(topic), From: FromFirst().point})
		return err
	})
	for i, at := range begun.GetPositions() {
		for err == nil && at.GetOffset() < begun.GetEnds()[i].GetOffset() {
			var next *pb.Position
			if next, err = c.browseSome(ctx, topic, at, visit); next.GetOffset() <= at.GetOffset() {
				break // the rest is behind an open transaction
			}
			at = next
		}
	}
	return err
}

func (c *Client) browseSome(ctx context.Context, topic string, at *pb.Position, visit func(*Delivery) error) (next *pb.Position, _ error) {
	var answer *pb.ReadResponse
	err := c.nodes.call(ctx, func(ctx context.Context, n *node) (err error) {
		answer, err = n.messages.Read(ctx, &pb.ReadRequest{Topic: escape(topic), Positions: []*pb.Position{at}, MaxMessages: browseCount, Packed: true})
		return err
	})
	if err != nil || len(answer.GetNext()) == 0 {
		return nil, err
	}
	deliveries, err := unpack(answer.GetPacked(), &Subscription{Topic: topic}, nil)
	for i := 0; i < len(deliveries) && err == nil; i++ {
		err = visit(&deliveries[i])
	}
	return answer.GetNext()[0], err
}
