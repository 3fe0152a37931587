package rocketmq5

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/plaitmq/plaitmq/internal/broker"
	format "github.com/plaitmq/plaitmq/internal/format/rocketmq"
	"github.com/plaitmq/plaitmq/internal/message"
	pb "github.com/plaitmq/plaitmq/internal/rocketmq5/messagingpb"
)

func TestAMessageArrivesAsItWasSent(t *testing.T) {
	h := newHarness(t)
	c := h.dial()
	sent := c.Ordered("customer 7", "héllo")
	sent.UserProperties = map[string]string{"region": "北京", "empty": "", "||": "&&"}
	system := sent.SystemProperties
	system.Tag, system.Keys, system.BornHost, system.TraceContext = new("paid"), []string{"a", "b"}, "shop", new("00-ab")
	system.BornTimestamp = timestamppb.New(time.UnixMilli(1700000000123))
	result := h.send(c, sent)

	got := h.receiveOne(c, "héllo")
	want := proto.CloneOf(sent)
	system, given := want.SystemProperties, got.SystemProperties
	system.BodyDigest = &pb.Digest{Type: pb.DigestType_CRC32, Checksum: fmt.Sprintf("%X", crc32.ChecksumIEEE(sent.Body))}
	system.QueueOffset, system.DeliveryAttempt = &result.Offset, new(int32(1))
	system.StoreTimestamp, system.ReceiptHandle, system.QueueId = given.StoreTimestamp, given.ReceiptHandle, given.QueueId
	if !proto.Equal(got, want) || result.MessageId != system.MessageId || time.Since(given.StoreTimestamp.AsTime()).Abs() > long {
		t.Errorf("got  %v\nwant %v\nafter %v", got, want, result)
	}
}

func TestTheLargestMessagePassesAndGzipIsInflated(t *testing.T) {
	h := newHarness(t)
	c, body := h.dial(), strings.Repeat("x", 4<<20)
	largest := c.Message(body)
	largest.SystemProperties.Tag = new(strings.Repeat("t", maxPropertyBytes))
	h.send(c, largest)
	h.receiveOne(c, body)

	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	fmt.Fprint(writer, "unpacked")
	ok(t, writer.Close())
	m := c.Message(packed.String())
	m.SystemProperties.BodyEncoding = pb.Encoding_GZIP
	h.send(c, m)
	h.receiveOne(c, "unpacked")
}

func TestABadMessageIsRefusedWithItsWholeSend(t *testing.T) {
	h := newHarness(t)
	c := h.dial()
	many := map[string]string{}
	for i := range maxUserProperties + 1 {
		many[strconv.Itoa(i)] = "v"
	}
	type system = pb.SystemProperties
	for _, test := range []struct {
		spoil func(*pb.Message, *system)
		want  pb.Code
	}{
		{func(m *pb.Message, _ *system) { m.Topic.Name = "other" }, pb.Code_BAD_REQUEST},
		{func(m *pb.Message, _ *system) { m.Body = make([]byte, 4<<20+1) }, pb.Code_MESSAGE_BODY_TOO_LARGE},
		{func(m *pb.Message, _ *system) { m.Body = make([]byte, maxSendBytes) }, pb.Code_PAYLOAD_TOO_LARGE},
		{func(m *pb.Message, _ *system) { m.UserProperties = many }, pb.Code_MESSAGE_PROPERTIES_TOO_LARGE},
		{func(m *pb.Message, _ *system) { m.UserProperties = map[string]string{"UNIQ_KEY": "x"} }, pb.Code_ILLEGAL_MESSAGE_PROPERTY_KEY},
		{func(m *pb.Message, _ *system) { m.UserProperties = map[string]string{"a": "b\x02DELAY\x019"} }, pb.Code_ILLEGAL_MESSAGE_PROPERTY_KEY},
		{func(_ *pb.Message, s *system) {
			s.Keys, s.Tag = []string{strings.Repeat("k", maxPropertyBytes)}, new("t")
		}, pb.Code_MESSAGE_PROPERTIES_TOO_LARGE},
		{func(_ *pb.Message, s *system) { s.Keys = []string{"\u0085"} }, pb.Code_ILLEGAL_MESSAGE_KEY},
		{func(_ *pb.Message, s *system) { s.Tag = new("a|b") }, pb.Code_ILLEGAL_MESSAGE_TAG},
		{func(_ *pb.Message, s *system) { s.MessageId = "" }, pb.Code_ILLEGAL_MESSAGE_ID},
		{func(_ *pb.Message, s *system) { s.BornHost = "\x02" }, pb.Code_BAD_REQUEST},
		{func(_ *pb.Message, s *system) { s.MessageGroup = new(strings.Repeat("g", 65)) }, pb.Code_ILLEGAL_MESSAGE_GROUP},
		{func(_ *pb.Message, s *system) { s.MessageGroup, s.DeliveryTimestamp = new("g"), timestamppb.Now() }, pb.Code_MESSAGE_PROPERTY_CONFLICT_WITH_TYPE},
		{func(_ *pb.Message, s *system) { s.MessageType = pb.MessageType_FIFO }, pb.Code_MESSAGE_PROPERTY_CONFLICT_WITH_TYPE},
		{func(_ *pb.Message, s *system) { s.MessageType = 5 }, pb.Code_NOT_IMPLEMENTED},
		{func(_ *pb.Message, s *system) { s.DeliveryTimestamp = &timestamppb.Timestamp{Seconds: 1 << 62} }, pb.Code_ILLEGAL_DELIVERY_TIME},
		{func(_ *pb.Message, s *system) { s.BodyEncoding = pb.Encoding_GZIP }, pb.Code_MESSAGE_CORRUPTED},
	} {
		bad := c.Message("bad")
		test.spoil(bad, bad.SystemProperties)
		_, err := c.Send(c.Message("good"), bad)
		refused(t, fmt.Sprintf("%.200v", bad.SystemProperties), err, test.want)
	}
	_, err := c.Send()
	refused(t, "an empty send", err, pb.Code_BAD_REQUEST)
	h.receiveNothing(c)
}

func TestATypedTopicTakesOnlyItsType(t *testing.T) {
	h := newHarness(t)
	h.createTopic("steps", 2, map[string]string{typeAttribute: "FIFO"})
	c := h.dial()
	c.Topic = "steps"
	_, err := c.Send(c.Message("normal"))
	refused(t, "a normal message", err, pb.Code_MESSAGE_PROPERTY_CONFLICT_WITH_TYPE)
	h.send(c, c.Ordered("k", "ordered"))
	h.receiveOne(c, "ordered")
}

func TestARepeatedSendIsStoredOnceOnADeduplicatingTopic(t *testing.T) {
	h := newHarness(t)
	h.createTopic("once", 4, map[string]string{broker.DedupWindowAttribute: "60000"})
	c := h.dial()
	c.Topic = "once"
	m := c.Message("a")
	h.send(c, m)
	h.send(c, m)
	h.receive(c, c.Simple(32, long, long), "a")
	h.receiveNothing(c)
}

func TestADelayedMessageWaitsAndCanBeRecalled(t *testing.T) {
	h := newHarness(t)
	c := h.dial()
	delayed := func(body string, wait time.Duration) (*pb.SendResultEntry, time.Time) {
		m, due := c.Message(body), time.Now().Add(wait).Truncate(time.Millisecond)
		m.SystemProperties.DeliveryTimestamp = timestamppb.New(due)
		return h.send(c, m), due
	}
	recall := func(handle string) (string, error) {
		var response pb.RecallMessageResponse
		err := c.Call(pb.RecallMessage, &pb.RecallMessageRequest{Topic: c.Resource("orders"), RecallHandle: handle}, &response)
		return response.MessageId, err
	}
	later, _ := delayed("later", time.Hour)
	soon, due := delayed("soon", 200*time.Millisecond)
	got := h.receiveOne(c, "soon").SystemProperties
	if time.Now().Before(due) || !got.DeliveryTimestamp.AsTime().Equal(due) || got.MessageType != pb.MessageType_DELAY {
		t.Errorf("a message that was due at %v came as %v", due, got)
	}
	if id, err := recall(later.RecallHandle); err != nil || id != later.MessageId {
		t.Errorf("recalled %q, want %q: %v", id, later.MessageId, err)
	}
	_, err := recall(soon.RecallHandle)
	refused(t, "a recall after the delivery", err, pb.Code_BAD_REQUEST)
}

func TestATransactionEndsByItsProducerOrByACheck(t *testing.T) {
	h := newHarness(t)
	h.createTopic("shop%orders", 2, nil)
	c := h.dial()
	c.Namespace = "shop"
	settings := c.Producer()
	settings.GetPublishing().Topics = nil // so that only its sends say where it belongs
	stream, err := c.Greet(settings)
	ok(t, err)
	half := func(body string) *pb.SendResultEntry {
		m := c.Message(body)
		m.SystemProperties.MessageType = pb.MessageType_TRANSACTION
		return h.send(c, m)
	}

	forgotten := half("forgotten")
	check, err := stream.NextCheck()
	ok(t, err)
	if m := check.Message; check.TransactionId != forgotten.TransactionId || string(m.Body) != "forgotten" || !proto.Equal(m.Topic, c.Resource("orders")) {
		t.Fatalf("the check is %v", check)
	}
	refused(t, "another message's id", c.End("other", check.TransactionId, pb.TransactionResolution_COMMIT), pb.Code_INVALID_TRANSACTION_ID)
	h.receiveNothing(c)
	ok(t, c.End(check.Message.SystemProperties.MessageId, check.TransactionId, pb.TransactionResolution_COMMIT))
	h.receiveOne(c, "forgotten")

	dropped, kept := half("dropped"), half("kept")
	ok(t, c.End(dropped.MessageId, dropped.TransactionId, pb.TransactionResolution_ROLLBACK))
	refused(t, "a change of mind", c.End(dropped.MessageId, dropped.TransactionId, pb.TransactionResolution_COMMIT), pb.Code_PRECONDITION_FAILED)
	for range 2 {
		ok(t, c.End(kept.MessageId, kept.TransactionId, pb.TransactionResolution_COMMIT))
	}
	h.receiveOne(c, "kept")
	h.receiveNothing(c)
}

func TestEachSDKGetsTheChecksumThatItComputes(t *testing.T) {
	h := newHarness(t)
	c := h.dial()
	h.send(c, c.Message("c")) // whose CRC-32 begins with a zero
	for language, want := range map[string]string{
		"JAVA": "6B9DF6F", "GOLANG": "6B9DF6F", "PYTHON": "06B9DF6F", "HTTP": "112844655", "RUST": "4A8A08F09D37B73795649038408B5F33",
	} {
		c.ID, c.Language, c.Group = language, language, language
		if got := h.receiveOne(c, "c").SystemProperties.BodyDigest; got.Checksum != want {
			t.Errorf("%s got %v, want %s", language, got, want)
		}
	}
}

func TestWhatARemotingProducerGarbledStillArrives(t *testing.T) {
	sent := format.Sent{SysFlag: format.FlagCompressed, BornAtMs: 1 << 60, Body: []byte("\x78\x9c is how zlib begins")}
	sent.Properties.Parse([]byte("binary\x01\xff\x02"))
	got := asDelivered(t, &sent)
	if got.UserProperties["binary"] != "plait:base64:/w==" || got.UserProperties[message.UndecodedHeader] == "" || !bytes.Equal(got.Body, sent.Body) ||
		!got.SystemProperties.BornTimestamp.IsValid() || got.SystemProperties.MessageId == "" {
		t.Errorf("it came as %v", got)
	}
}

func asDelivered(t *testing.T, sent *format.Sent) *pb.Message {
	var record message.Record
	ok(t, sent.Fill(&record))
	stored := message.Stored{Format: record.Format, Payload: append(record.Head, record.Body...)}
	var response pb.ReceiveMessageResponse
	ok(t, proto.Unmarshal(new(outgoing).appendMessage(nil, responseMessage, &stored, delivery{}), &response))
	return response.GetMessage()
}

// What is accepted must come out again, in a form that the generated decoder reads.
func FuzzIncomingMessage(f *testing.F) {
	seed, _ := proto.Marshal(&pb.Message{Body: []byte("b"), UserProperties: map[string]string{"a": "b"}, SystemProperties: &pb.SystemProperties{
		MessageId: "id", Tag: new("t"), Keys: []string{"k"}, MessageGroup: new("g"), BornTimestamp: timestamppb.Now(),
	}})
	f.Add(seed)
	f.Fuzz(func(t *testing.T, encoded []byte) {
		var m incoming
		if m.parse(encoded) != nil || len(m.properties) > format.MaxSentPropertiesBytes {
			return
		}
		sent := format.Sent{Body: m.body, BornAtMs: m.bornAtMs}
		sent.Properties.Parse(m.properties)
		got := asDelivered(t, &sent)
		if system := got.SystemProperties; !bytes.Equal(got.Body, m.body) || system.MessageId != string(m.id) || system.GetTag() != string(m.tag) ||
			system.GetMessageGroup() != string(m.group) || len(got.UserProperties) > m.count {
			t.Errorf("%+v came out as %v", m, got)
		}
	})
}
