package admin

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/filter"
	"github.com/plaitmq/plaitmq/internal/message"
)

// answer collects the messages of one response. It counts their decoded size,
// since a small stored record may inflate to a large body.
type answer struct {
	call     *call
	limit    int
	maxBytes int
	bytes    int
	// The messages are in packed, unless that is nil.
	messages []*pb.Message
	packed   *pb.PackedMessages
	packer
	identities broker.Identities
}

func newAnswer(ctx context.Context, asked int32, most int) (*answer, error) {
	limit, err := messageLimit(asked, most)
	return callOf(ctx).newAnswer(limit), err
}

func (c *call) newAnswer(limit int) *answer {
	return &answer{call: c, limit: limit, maxBytes: answerBytes, identities: c.session.Identities()}
}

func messageLimit(asked int32, most int) (int, error) {
	if asked < 0 || int(asked) > most {
		return 0, invalid("ask for 1 to %d messages, not %d", most, asked)
	}
	return cmp.Or(int(asked), defaultMessages), nil
}

func (a *answer) count() int { return len(a.messages) + int(a.packed.GetCount()) }

func (a *answer) full() bool { return a.count() >= a.limit || a.bytes >= a.maxBytes }

// add copies stored.
func (a *answer) add(queue broker.Queue, stored *message.Stored) error {
	return a.addBehind(queue, stored, 0)
}

// addBehind is add for a message that is so many behind another of its key.
func (a *answer) addBehind(queue broker.Queue, stored *message.Stored, back int) error {
	if p := a.packed; p != nil {
		heads, bodies := len(p.Heads), len(p.Bodies)
		a.pack(queue, stored, back)
		err := a.grow(len(p.Heads) - heads + len(p.Bodies) - bodies)
		if err != nil {
			p.Count, p.Heads, p.Bodies = p.Count-1, p.Heads[:heads], p.Bodies[:bodies]
		}
		return err
	}
	m := describeMessage(queue, stored)
	m.Identity = text(string(a.identities.Append(nil, queue.Topic, stored)))
	delete(m.Headers, broker.IdentityHeader)
	err := a.grow(proto.Size(m))
	if err == nil {
		a.messages = append(a.messages, m)
	}
	return err
}

func (a *answer) grow(bytes int) error {
	err := a.call.take(bytes)
	if err == nil {
		a.bytes += bytes
	}
	return err
}

// read adds up to count messages from one queue. The result's Next is never
// past a message that did not fit.
func (a *answer) read(ctx context.Context, at broker.Position, count int, wanted filter.Filter) (broker.ReadResult, error) {
	var addErr error
	firstLeftOut := int64(-1)
	visit := func(stored *message.Stored) {
		switch {
		case firstLeftOut >= 0 || addErr != nil:
		case a.full():
			firstLeftOut = stored.Offset
		default:
			addErr = a.add(at.Queue, stored)
		}
	}
	request := broker.ReadRequest{Queue: at.Queue, Offset: at.Offset, MaxCount: count, MaxBytes: a.maxBytes - a.bytes, Filter: wanted, Via: broker.ViaNative}
	result, err := a.call.session.Read(ctx, request, visit)
	for err == nil && result.NeedBytes > 0 { // for a batch, and then for a message in it
		request.MaxBytes = result.NeedBytes
		result, err = a.call.session.Read(ctx, request, visit)
	}
	if err != nil {
		return result, err
	}
	if firstLeftOut >= 0 {
		result.Next = firstLeftOut
	}
	return result, addErr
}

// describeMessage hands over a record that cannot be decoded as it is stored:
// an error would stop every reader of the queue at that offset for good.
func describeMessage(queue broker.Queue, stored *message.Stored) *pb.Message {
	described := &pb.Message{
		Topic: queue.Topic.Name, Queue: int32(queue.Number), Offset: stored.Offset, StoredAt: timestamp(stored.StoredAtMs),
	}
	var m message.Message
	if err := broker.Decode(stored, &m); err != nil {
		described.DecodeError = new(text(err.Error()))
		described.Body = append([]byte(nil), stored.Payload...)
		return described
	}
	described.Id, described.Tag = text(string(m.ID)), text(string(m.Tag))
	described.BornAt = timestamp(m.BornAtMs)
	described.Body, described.NullBody = append([]byte(nil), m.Body...), m.Body == nil
	described.Keys, described.Headers = describeKeys(&m), describeHeaders(&m)
	return described
}

func describeSample(sample broker.Sample) *pb.Sample {
	m := sample.Message
	described := &pb.Sample{
		Id: text(string(m.ID)), Tag: text(string(m.Tag)), Keys: describeKeys(m), Headers: describeHeaders(m),
		Body: m.Body, BodyBytes: int64(sample.BodyBytes),
	}
	// Text that was cut within a character must still be text.
	for cut := 1; len(m.Body) < sample.BodyBytes && cut < utf8.UTFMax && cut <= len(m.Body); cut++ {
		if whole := m.Body[:len(m.Body)-cut]; !utf8.Valid(described.Body) && utf8.Valid(whole) {
			described.Body = whole
		}
	}
	return described
}

func describeKeys(m *message.Message) []string {
	words := strings.Split(escaped(m.Key), " ")
	if len(m.Key) == 0 {
		return nil
	} else if slices.Contains(words, "") { // its spaces would be lost
		return []string{string(message.AppendEscaped(nil, m.Key))}
	}
	return words
}

func describeHeaders(m *message.Message) map[string]string {
	if len(m.Headers) == 0 {
		return nil
	}
	headers := make(map[string]string, len(m.Headers))
	for _, header := range m.Headers {
		headers[escaped(header.Name)] = escaped(header.Value)
	}
	return headers
}

// escaped leaves empty text as it is, since the API can carry that.
func escaped(value []byte) string {
	if value != nil && len(value) == 0 {
		return ""
	}
	return string(message.AppendText(nil, value))
}
