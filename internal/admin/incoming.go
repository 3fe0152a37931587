package admin

import (
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/format/kafka"
	"github.com/plaitmq/plaitmq/internal/format/rocketmq"
	"github.com/plaitmq/plaitmq/internal/message"
)

// encodeOne is for any message but a kafka_batch.
func encodeOne(session *broker.Session, given *pb.NewMessage, now time.Time) (*message.Record, error) {
	if given.GetAttachedBytes() > 0 {
		return nil, invalid("nothing can be attached to this call; give a kafka_batch")
	}
	m, err := newMessage(given, now)
	if err != nil {
		return nil, err
	}
	record, err := broker.Encode(m)
	if err != nil {
		return nil, err
	}
	if record.Hold, err = timerFor(session, given.GetDeliverAt(), given.GetDelay()); err == nil && given.GetProducerGroup() != "" {
		record.Hold, err = session.HalfHold(given.GetProducerGroup(), -1, record.Hold)
	}
	return record, err
}

// acceptBatch makes r a record that borrows from given and from the reader, which the caller closes.
func acceptBatch(reader *kafka.Reader, given *pb.NewMessage, r *message.Record) error {
	if given.Queue == nil || given.Schedule != nil || given.NullBody ||
		len(given.Body)+len(given.Tag)+len(given.Keys)+len(given.Headers)+len(given.Id)+len(given.OrderKey)+len(given.ProducerGroup) > 0 {
		return invalid("a kafka_batch needs a queue, and takes no other field")
	}
	switch err := reader.Accept(given.KafkaBatch, r); {
	case errors.Is(err, kafka.ErrTooLarge):
		return fmt.Errorf("kafka_batch %w: %w", broker.ErrTooLarge, err)
	case err != nil:
		return invalid("%v", err)
	case r.Producer.Numbered || reader.HasTimers():
		return invalid("a kafka_batch may have no producer id, and no header %s or %s", kafka.DelayHeader, kafka.DeliverAtHeader)
	}
	return nil
}

func newMessage(given *pb.NewMessage, now time.Time) (*message.Message, error) {
	m := &message.Message{ID: []byte(given.GetId()), Tag: []byte(given.GetTag()), Body: given.GetBody(), BornAtMs: now.UnixMilli()}
	if len(m.ID) == 0 {
		m.ID = []byte(newMessageID())
	}
	switch {
	case given.GetNullBody() && len(m.Body) > 0:
		return nil, invalid("give a body or null_body, not both")
	case given.GetNullBody():
		m.Body = nil
	case m.Body == nil:
		m.Body = []byte{}
	}
	for _, key := range given.GetKeys() {
		if key == "" || strings.Contains(key, " ") {
			return nil, invalid("key %.100q is empty or has a space; give each word as its own key", key)
		}
	}
	if keys := given.GetKeys(); len(keys) > 0 {
		m.Key = message.FromText([]byte(strings.Join(keys, " ")))
	}
	for _, name := range slices.Sorted(maps.Keys(given.GetHeaders())) {
		if name == "" || name == message.IDHeader || name == message.TagHeader || message.FromText([]byte(name)) == nil {
			return nil, invalid("header name %q is reserved; choose another", name)
		}
		m.Headers = append(m.Headers, message.Header{Name: message.FromText([]byte(name)), Value: message.FromText([]byte(given.GetHeaders()[name]))})
	}
	for _, own := range [...][2]string{{rocketmq.PropertyMessageGroup, given.GetOrderKey()}, {rocketmq.PropertyProducerGroup, given.GetProducerGroup()}} {
		if name, value := own[0], own[1]; value != "" {
			m.Headers = slices.DeleteFunc(m.Headers, func(h message.Header) bool { return string(h.Name) == name })
			m.Headers = append(m.Headers, message.Header{Name: []byte(name), Value: message.FromText([]byte(value))})
		}
	}
	return m, nil
}

// newMessageID has the shape of a RocketMQ producer's. Java 4.9 reads bytes 10 to 13
// as the time into the month and searches from there on, so they stay zero.
func newMessageID() string {
	var id [16]byte
	_, _ = rand.Read(id[:]) // it never fails
	clear(id[10:14])
	return fmt.Sprintf("%X", id[:])
}
