package rocketmq5

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/cespare/xxhash/v2"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	format "github.com/plaitmq/plaitmq/internal/format/rocketmq"
	"github.com/plaitmq/plaitmq/internal/message"
	pb "github.com/plaitmq/plaitmq/internal/rocketmq5/messagingpb"
)

// This protocol has no producer groups. As on RocketMQ, a topic's producers are the group of its name.

func (c *call) halfOf(m *incoming, topic *catalog.Topic, timer message.Hold) (message.Hold, error) {
	checkAfterSeconds := int64(-1)
	if m.checkAfterMs > 0 {
		checkAfterSeconds = (m.checkAfterMs + 999) / 1000
	}
	hold, err := c.session.HalfHold(topic.Name, checkAfterSeconds, timer)
	if err != nil {
		return hold, err
	}
	m.set(format.PropertyProducerGroup, []byte(topic.Name))
	// A producer's settings name only the topics that it was built with.
	producer, err := c.client()
	if err == nil {
		err = producer.publishTo(topic.Name, borrow(m.namespace))
	}
	return hold, err
}

const locatorDigits = 16

// transactionID has all that any node needs to find the half message, and ties it to the message's id.
func transactionID(locator int64, messageID []byte) string {
	digits := fmt.Appendf(nil, "%0*X", locatorDigits, locator)
	return fmt.Sprintf("%s%08X", digits, uint32(xxhash.Sum64(append(digits, messageID...))))
}

func (c *call) endTransaction(request *pb.EndTransactionRequest) error {
	resolution, text := request.GetResolution(), request.GetTransactionId()
	locator, err := strconv.ParseInt(text[:min(len(text), locatorDigits)], 16, 64)
	switch {
	case err != nil || text != transactionID(locator, []byte(request.GetMessageId())):
		return refuse(pb.Code_INVALID_TRANSACTION_ID, "transaction id %.100q is not that of message %.100q", text, request.GetMessageId())
	case resolution == pb.TransactionResolution_TRANSACTION_RESOLUTION_UNSPECIFIED:
		return c.reply(replyOK) // the producer does not know yet, and is asked again
	case resolution != pb.TransactionResolution_COMMIT && resolution != pb.TransactionResolution_ROLLBACK:
		return refuse(pb.Code_BAD_REQUEST, "resolution %d is neither a commit nor a rollback", resolution)
	}
	err = c.decide(locator, broker.Verdict{
		Commit: resolution == pb.TransactionResolution_COMMIT, ProducerGroup: nameOf(request.GetTopic()),
		FromCheck: request.GetSource() == pb.TransactionSource_SOURCE_SERVER_CHECK,
	})
	if errors.Is(err, broker.ErrNoMessage) || errors.Is(err, broker.ErrDenied) && denialIn(err) == nil {
		return &refusal{err, pb.Code_INVALID_TRANSACTION_ID}
	} else if err != nil {
		return err
	}
	return c.reply(replyOK)
}

func (c *call) decide(locator int64, verdict broker.Verdict) error {
	id, err := c.session.HoldOf(c.ctx, locator)
	if err != nil {
		return err
	}
	return c.session.DecideAndWait(c.ctx, id, verdict)
}

// sendChecks is the server's broker.Courier. It asks one of a topic's producers on this node.
func (s *Server) sendChecks(parcel *broker.Parcel) (sent int) {
	if len(parcel.Checks) == 0 {
		return 0
	}
	var producers []*client
	for _, m := range s.options.Presence.Producers(parcel.To) {
		if c, here := m.Peer.(*client); here {
			producers = append(producers, c)
		}
	}
	for i := 0; i < len(producers) && sent == 0; i++ {
		c := producers[(parcel.Turn+i)%len(producers)]
		// Another topic's half message is that of a remoting group which happens to have this name.
		for sent < len(parcel.Checks) && parcel.Checks[sent].Topic == parcel.To && c.sendCheck(&parcel.Checks[sent]) {
			sent++
		}
	}
	return sent
}

func (c *client) sendCheck(check *broker.Check) bool {
	const commandCheck, checkMessage, checkTransaction = 5, 1, 2
	c.mu.Lock()
	stream, out := c.stream, outgoing{topic: unqualified(c.topics[check.Topic], check.Topic), checksum: checksumFor(c.language)}
	c.mu.Unlock()
	if stream == nil || !mayBeAsked(stream.session, check.Topic) || c.server.budgets.replies.Exhausted() {
		return false
	}
	stored := message.Stored{Format: message.FormatRocketMQ, Offset: check.Offset, StoredAtMs: check.StoredAtMs, Payload: check.Payload}
	command := out.appendMessage(nil, checkMessage, &stored, delivery{queue: check.Queue, locator: check.Locator})
	command = appendBytes(command, checkTransaction, transactionID(check.Locator, out.id))
	frame := buffers.Get()
	frame.Bytes = appendBytes(frame.Bytes, commandCheck, command)
	return stream.offer(frame)
}
