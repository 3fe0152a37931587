package rocketmq5

import (
	"testing"
	"time"

	"github.com/plaitmq/plaitmq/internal/rocketmq5/grpctest"
	pb "github.com/plaitmq/plaitmq/internal/rocketmq5/messagingpb"
)

func TestAPushConsumerKeepsAMessageWhileItLives(t *testing.T) {
	const step = 2 * time.Second
	t.Parallel()
	h := newHarness(t, func(l *limits) { l.renewalStep = step })
	holder, other := h.dial(), h.dial()
	h.send(holder, holder.Message("slow"), holder.Message("failed"))
	batch := h.receive(holder, holder.Push(long), "slow", "failed")
	_, err := holder.Hide(grpctest.Handle(batch[1]), step*5/4)
	ok(t, err)
	// The failed one is not renewed, and by its return the other would have run out.
	expectAttempt(t, h.receive(other, other.Simple(32, long, long), "failed")[0], 2)
	ok(t, holder.Ack(grpctest.Handle(batch[0])))
	holding := h.clients.find(clientKey{id: holder.ID})
	holding.mu.Lock()
	defer holding.mu.Unlock()
	if len(holding.batches)+len(holding.attempts) > 0 {
		t.Errorf("the node still keeps %v", holding.batches)
	}
}

func TestRenewalHasAnEnd(t *testing.T) {
	h := newHarness(t, func(l *limits) { l.renewalStep, l.longestRenewal = 90*time.Millisecond, 100*time.Millisecond })
	c := h.dial()
	h.send(c, c.Message("never acked"))
	h.receive(c, c.Push(long), "never acked")
	expectAttempt(t, h.receiveOne(c, "never acked"), 2)
}

func TestAPushConsumersMessagesReturnWhenItGoes(t *testing.T) {
	for how, test := range map[string]struct {
		leave   func(*grpctest.Client, *grpctest.Telemetry) error
		attempt int32
	}{
		"it dies":         {func(c *grpctest.Client, _ *grpctest.Telemetry) error { return c.Close() }, 2},
		"its stream ends": {func(_ *grpctest.Client, s *grpctest.Telemetry) error { return s.CloseSend() }, 2},
		"it says goodbye": {func(c *grpctest.Client, _ *grpctest.Telemetry) error {
			return c.Call(pb.NotifyClientTermination, &pb.NotifyClientTerminationRequest{}, &pb.StatusResponse{})
		}, 1},
	} {
		t.Run(how, func(t *testing.T) {
			h := newHarness(t, func(l *limits) { l.renewalStep = time.Hour })
			holder, other := h.dial(), h.dial()
			stream, err := holder.Greet(holder.Consumer("*"))
			ok(t, err)
			h.send(holder, holder.Message("simple"), holder.Message("pushed"))
			h.receiveOne(holder, "simple") // which has its own time
			h.receive(holder, holder.Push(long), "pushed")
			ok(t, test.leave(holder, stream))
			expectAttempt(t, h.receive(other, other.Simple(32, long, long), "pushed")[0], test.attempt)
			if members := h.options.Presence.Members("billing"); len(members) != 1 || members[0].ClientID != other.ID {
				t.Errorf("the members are %v", members)
			}
		})
	}
}

func TestARepeatedAttemptGetsTheLostBatchAgain(t *testing.T) {
	h := newHarness(t, func(l *limits) { l.renewalStep = time.Hour })
	h.setGroup(fifo)
	c := h.dial()
	h.send(c, c.Ordered("k", "1"), c.Ordered("k", "2"))
	request := c.Push(long)
	lost := h.receive(c, request, "1", "2")
	again := h.receive(c, request, "1", "2")
	expectAttempt(t, again[0], 1)
	refused(t, "the lost batch's handle", c.Ack(grpctest.Handle(lost[0])), pb.Code_INVALID_RECEIPT_HANDLE)
	ok(t, c.Ack(grpctest.Handle(again[0]), grpctest.Handle(again[1])))
}
