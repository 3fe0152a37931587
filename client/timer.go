package client

import (
	"context"
	"fmt"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
)

// CancelTimer cancels a topic's scheduled messages that have a key, an ID or a TimerID. They then
// never fire. It can be repeated, and returns ErrTooLate if one has fired, or ErrNotFound if there is none.
func (c *Client) CancelTimer(ctx context.Context, topic, name string) error {
	ctx, cancel := context.WithTimeout(ctx, c.options.SendTimeout)
	defer cancel()
	request := &pb.ChangeTimersRequest{Topic: escape(topic), Names: []string{escape(name)}, WholeKeys: true, Change: &pb.ChangeTimersRequest_Cancel{Cancel: true}}
	return c.nodes.retry(ctx, func(ctx context.Context, n *node) error {
		answer, err := n.timers.ChangeTimers(ctx, request)
		for _, outcome := range answer.GetOutcomes() {
			switch text := outcome.GetOutcome(); text {
			case "cancelled":
			case "not found":
				err = fmt.Errorf("timer %.100q of topic %q: %w", name, topic, ErrNotFound)
			case "failed", "unknown":
				return fmt.Errorf("%w: %s", ErrOutcomeUnknown, outcome.GetError())
			default:
				err = fmt.Errorf("%w: timer %.100q of topic %q: %s", ErrTooLate, name, topic, text)
			}
		}
		return err
	})
}
