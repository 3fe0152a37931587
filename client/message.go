package client

import (
	"fmt"
	"strings"
	"time"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/format/kafka"
	"github.com/plaitmq/plaitmq/internal/format/rocketmq"
	"github.com/plaitmq/plaitmq/internal/message"
)

// Message is what an application sends and receives.
type Message struct {
	Topic string
	// Key picks the queue, so messages with the same one keep their order. It also finds the message.
	Key string
	// Tag is what consumers can filter by.
	Tag     string
	Headers map[string]string
	Body    []byte
	// ID is optional. A topic with dedup.window.ms stores messages with the same Key and ID once within that time.
	ID string
	// Delay or DeliverAt, but not both, keeps the message hidden for up to 366 days.
	Delay     time.Duration
	DeliverAt time.Time
}

// Size is the length of all that the message holds, with an allowance for its framing.
func (m *Message) Size() int {
	const framing, headerFraming = 32, 8
	size := framing + len(m.Key) + len(m.Tag) + len(m.Body) + len(m.ID)
	for name, value := range m.Headers {
		size += headerFraming + len(name) + len(value)
	}
	return size
}

// Check refuses a message that no topic would take. Sends call it.
func (m *Message) Check() error {
	if m.Delay < 0 || m.Delay != 0 && !m.DeliverAt.IsZero() {
		return fmt.Errorf("%w message: give a Delay that is not negative, or DeliverAt", ErrInvalid)
	}
	for _, text := range [...]string{m.Tag, m.ID} {
		if text != "" && !message.IsPlain([]byte(text)) {
			return fmt.Errorf("%w tag or id %.100q: give UTF-8 without the bytes 1 and 2, which does not start with %q", ErrInvalid, text, message.EscapePrefix)
		}
	}
	for name := range m.Headers {
		switch name {
		case "", message.IDHeader, message.TagHeader, kafka.DelayHeader, kafka.DeliverAtHeader, rocketmq.PropertyMessageGroup:
			return fmt.Errorf("%w header %q: the name is reserved; use the Message's own fields", ErrInvalid, name)
		}
	}
	return nil
}

// The API carries only text, and other bytes in an escaped form.

func escape(text string) string {
	if text == "" {
		return ""
	}
	return string(message.AppendText(nil, []byte(text)))
}

func unescape(text string) string {
	if !strings.HasPrefix(text, message.EscapePrefix) {
		return text
	}
	return string(message.FromText([]byte(text)))
}

// messageOf borrows the body.
func messageOf(m *pb.Message) Message {
	received := Message{Topic: m.GetTopic(), Key: unescape(strings.Join(m.GetKeys(), " ")), Tag: m.GetTag(), Body: m.GetBody(), ID: m.GetId()}
	for name, value := range m.GetHeaders() {
		switch name {
		case rocketmq.PropertyMessageGroup:
			received.Key = unescape(value)
		case rocketmq.PropertyProducerGroup:
		default:
			if received.Headers == nil {
				received.Headers = make(map[string]string, len(m.GetHeaders()))
			}
			received.Headers[unescape(name)] = unescape(value)
		}
	}
	return received
}
