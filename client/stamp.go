package client

import (
	"context"
	"errors"
	"fmt"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
)

// The limits of SendStamped. One message may be larger.
const (
	MaxStampedMessages = 1000
	MaxStampedBytes    = 1 << 20
)

// Stamp names one send to a topic, which the broker then stores once. Ordinary sends have theirs
// from the Client. A relay, which must carry on from another process's sends, keeps its own in its database.
//
// Source is random and not 0. It has one stamp on its way to a topic at a time, and its numbers
// go up from 1, with gaps or without.
type Stamp struct {
	Source uint64
	Number int64
	// Passing lets the broker forget the source after 7 idle days, as it does the Client's own.
	// Otherwise it remembers the source's last stamp or void for as long as the topic exists.
	Passing bool
}

func (s Stamp) wire() *pb.Stamp {
	return &pb.Stamp{Source: s.Source, Number: s.Number, Lasting: !s.Passing}
}

// Routed is a message with its queue.
type Routed struct {
	Message
	Queue int

	topicID uint64 // of the topic that Route saw, or 0
}

// Route checks a message and picks its queue. It creates the topic if the broker allows, and
// asks the broker only every few seconds.
func (c *Client) Route(ctx context.Context, m Message) (Routed, error) {
	if err := m.Check(); err != nil {
		return Routed{}, err
	}
	t := c.topic(m.Topic)
	t.refresh(ctx)
	r, err := t.route.Load(), error(nil)
	if r == nil {
		if r, err = t.fetch(ctx, nil); err != nil {
			c.forgetIfUnknown(t, err)
			return Routed{}, err
		}
	}
	queue, err := t.pick(r, &m)
	return Routed{m, queue, r.GetTopicId()}, err
}

// SendStamped stores messages of one topic exactly once, and repeats itself for up to SendTimeout.
// It fails with ErrNotFound if the topic that Route saw was deleted, even if another has its name.
// After any error, or a crash, only Void tells which messages are stored.
func (c *Client) SendStamped(ctx context.Context, stamp Stamp, messages []Routed) error {
	if len(messages) == 0 || len(messages) > MaxStampedMessages {
		return fmt.Errorf("%w send: it needs 1 to %d messages, not %d", ErrInvalid, MaxStampedMessages, len(messages))
	}
	all, t := make([]outgoing, len(messages)), c.topic(messages[0].Topic)
	for i := range messages {
		if all[i].Routed, all[i].size = messages[i], messages[i].Size(); messages[i].Topic != t.name {
			return fmt.Errorf("%w send: a stamp is for one topic", ErrInvalid)
		} else if err := messages[i].Check(); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, c.options.SendTimeout)
	defer cancel()
	r, err := t.awaitRoute(ctx)
	if err != nil {
		return err
	}
	encoded := encode(all, int(r.GetMaxBatchBytes()))
	defer encoded.release()
	t.turn.Add(1)
	// A void cannot reach a topic that does not exist, so a late send must not reach the next one.
	wire := stamp.wire()
	wire.TopicId = messages[0].topicID
	_, err = t.transmit(ctx, 0, wire, encoded)
	return err
}

// transmit repeats a request while that may help. Its error is ErrOutcomeUnknown if any try's was.
func (t *topic) transmit(ctx context.Context, leader uint32, stamp *pb.Stamp, r *request) (answer *pb.SendResponse, err error) {
	unknown, request := false, &pb.SendRequest{Topic: escape(t.name), Messages: r.items, Stamp: stamp}
	try := func(ctx context.Context, n *node) (err error) {
		if answer, err = n.send(ctx, request); err == nil && len(answer.GetReceipts()) != len(r.items) {
			err = fmt.Errorf("%w: %s gave %d receipts for %d messages", ErrOutcomeUnknown, n.base, len(answer.GetReceipts()), len(r.items))
		}
		unknown = unknown || errors.Is(classify(err), ErrOutcomeUnknown)
		return err
	}
	err = repeat(ctx, func() error { return t.client.nodes.callFirst(ctx, leader, try) })
	if errors.Is(err, ErrNotFound) { // it may be created again, with other queues
		t.route.Store(nil)
	}
	if err != nil && unknown {
		err = asKind(ErrOutcomeUnknown, err)
	}
	return answer, err
}

// Voided is what became of a stamp.
type Voided struct {
	// A message of the stamp is stored if and only if it was for one of these queues.
	Stored []int
	// Latest is the source's highest number. If that is above the stamp's, Stored means nothing.
	Latest int64
}

// Void keeps a stamp from storing anything from now on, and says what it has stored. It can be repeated.
func (c *Client) Void(ctx context.Context, topic string, stamp Stamp) (voided Voided, _ error) {
	err := c.nodes.call(ctx, func(ctx context.Context, n *node) error {
		answer, err := n.messages.Void(ctx, &pb.VoidRequest{Topic: escape(topic), Stamp: stamp.wire()})
		voided = Voided{Latest: answer.GetLatest()}
		for _, queue := range answer.GetStoredQueues() {
			voided.Stored = append(voided.Stored, int(queue))
		}
		return err
	})
	return voided, err
}
