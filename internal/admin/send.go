package admin

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/format/kafka"
	"github.com/plaitmq/plaitmq/internal/message"
)

// sending is the memory of one Send.
type sending struct {
	batch  broker.Batch
	reader kafka.Reader
	record message.Record
}

var sendings = sync.Pool{New: func() any { return new(sending) }}

func (w *sending) release() {
	w.batch.Rewind(broker.Mark{})
	w.batch.Redirected, w.record.Body = nil, nil
	clear(w.record.Keys)
	clear(w.record.Tags)
	sendings.Put(w)
}

func (s *service) Send(ctx context.Context, request *pb.SendRequest) (*pb.SendResponse, error) {
	messages := request.GetMessages()
	if len(messages) == 0 || len(messages) > maxMessages {
		return nil, invalid("a send holds 1 to %d messages, not %d", maxMessages, len(messages))
	}
	stamp, err := stampOf(request.GetStamp())
	if err != nil {
		return nil, err
	}
	// Encoding comes first, so that a malformed message creates no topic.
	records := make([]*message.Record, len(messages))
	session, now := sessionOf(ctx), time.Now()
	for i, given := range messages {
		if stamp.Number > 0 && given.Queue == nil {
			err = invalid("a send with a stamp must name each message's queue, so that a repeat goes there too")
		} else if len(given.GetKafkaBatch()) == 0 {
			records[i], err = encodeOne(session, given, now)
		}
		if err != nil {
			return nil, inMessage(i, messages, err)
		}
	}

	topic, err := topicForSend(ctx, request)
	if err != nil {
		return nil, err
	}
	queues, w := pickQueues(topic, messages), sendings.Get().(*sending)
	defer w.release()
	w.batch.Via = broker.ViaNative
	w.batch.Stamp, w.batch.Redirected = stamp, func(record int, to broker.Queue) { queues[record] = to }
	for i, given := range messages {
		if err := w.add(session, queues[i], given, records[i]); err != nil {
			return nil, inMessage(i, messages, err)
		}
	}
	if _, err := s.awaitTurn(ctx, broker.Sending, topic, w.batch.Bytes(), w.batch.Messages()); err != nil {
		return nil, err
	}
	offsets, err := session.SendAndWait(ctx, &w.batch)
	if err != nil {
		return nil, err
	}
	receipts := make([]*pb.Receipt, len(messages))
	for i := range receipts {
		offset, err := broker.Outcome(offsets, i, nil)
		if err != nil {
			return nil, partlyStored(offsets, fmt.Errorf("topic %q: %w", topic.Name, err))
		}
		receipts[i] = describeReceipt(queues[i], offset, records[i])
	}
	return &pb.SendResponse{Receipts: receipts}, nil
}

// partlyStored keeps one shard's refusal from reading as that of the whole send.
func partlyStored(offsets []int64, refusal error) error {
	for _, offset := range offsets {
		if offset >= 0 {
			return fmt.Errorf("%w: only some of the messages were stored: %s", broker.ErrOutcomeUnknown, refusal.Error())
		}
	}
	return refusal
}

func pickQueues(topic *catalog.Topic, messages []*pb.NewMessage) []broker.Queue {
	queues, unrouted := make([]broker.Queue, len(messages)), broker.PickQueue(topic, "")
	for i, given := range messages {
		switch queues[i] = unrouted; {
		case given.Queue != nil:
			queues[i].Number = int(given.GetQueue())
		case given.GetOrderKey() != "":
			queues[i] = broker.PickQueue(topic, string(message.FromText([]byte(given.GetOrderKey()))))
		case topic.Compacts(): // a key supersedes only within its queue
			queues[i] = broker.PickQueue(topic, strings.Join(given.GetKeys(), " "))
		}
	}
	return queues
}

// add takes a record, or else given's kafka_batch.
func (w *sending) add(session *broker.Session, q broker.Queue, given *pb.NewMessage, record *message.Record) error {
	if record != nil {
		return session.Add(&w.batch, q, record)
	}
	defer w.reader.Close()
	if err := acceptBatch(&w.reader, given, &w.record); err != nil {
		return err
	} else if err := w.reader.Recompress(&w.record, q.Topic.Attributes[kafka.CodecAttribute]); err != nil {
		return err
	}
	return session.Add(&w.batch, q, &w.record)
}

// describeReceipt takes a nil record for a batch.
func describeReceipt(q broker.Queue, offset int64, record *message.Record) *pb.Receipt {
	receipt := &pb.Receipt{Queue: int32(q.Number)}
	if record != nil {
		receipt.Id = string(record.ID)
	}
	// A repeat is held if its first copy was, whatever this send asked for.
	if offset&message.HeldOffset == 0 {
		receipt.Offset = &offset
	} else if id := formatHoldID(broker.HoldID{Queue: q, Offset: offset - message.HeldOffset}); record != nil && record.Hold.Kind == message.Half {
		receipt.TransactionId = &id
	} else {
		receipt.TimerId = &id
	}
	return receipt
}

func inMessage(index int, messages []*pb.NewMessage, err error) error {
	if len(messages) == 1 {
		return err
	}
	return fmt.Errorf("message %d of %d: %w", index+1, len(messages), err)
}
