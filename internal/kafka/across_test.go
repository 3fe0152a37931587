package kafka

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/filter"
	"github.com/plaitmq/plaitmq/internal/format/rocketmq"
	"github.com/plaitmq/plaitmq/internal/message"
)

// awkward is what one of the protocols treats specially.
var awkward = []string{
	"", " ", "a", "a b", "é", "\x00", "\x01", "x\x02y", "\xff\xfe", "TAGS", "KEYS", "UNIQ_KEY", "WAIT", "MAX_OFFSET", "DELAY",
	"plait:", "plait:null", "plait:base64:YQ==", "plait:0:a", "plait:null-body", "plait:omitted", "paid", "sent",
	"amqp-routing-key", "amqp-message-id", "amqp-priority", "amqp-content-type", "amqp-user-id", "7", "07",
}

func awkwardBytes(random *rand.Rand) []byte {
	switch random.IntN(8) {
	case 0:
		return nil
	case 1:
		value := make([]byte, random.IntN(300))
		for i := range value {
			value[i] = byte(random.Uint32())
		}
		return value
	}
	return []byte(awkward[random.IntN(len(awkward))])
}

func awkwardRecord(random *rand.Rand) kmsg.Record {
	r := kmsg.Record{Key: awkwardBytes(random), Value: awkwardBytes(random), TimestampDelta64: random.Int64N(1 << 41)}
	if random.IntN(2) == 0 {
		r.Headers = append(r.Headers, kmsg.Header{Key: "TAGS", Value: awkwardBytes(random)})
	}
	for range random.IntN(1 << random.IntN(6)) {
		r.Headers = append(r.Headers, kmsg.Header{Key: string(awkwardBytes(random)), Value: awkwardBytes(random)})
	}
	return r
}

// pull reads as a RocketMQ consumer does, and has its client library parse the result.
func (s *testServer) pull(q broker.Queue, chosen filter.Filter, step func() int) (all []*primitive.MessageExt) {
	request := broker.ReadRequest{Queue: q, MaxBytes: 4096, Filter: chosen}
	for {
		request.MaxCount = step()
		count := 0
		result := must(s.session.Read(s.t.Context(), request, func(r *message.Stored) {
			var payload rocketmq.Payload
			if err := broker.AsRocketMQ(r, &payload); err != nil {
				s.t.Error(err)
			}
			all, count = append(all, primitive.DecodeMessage(payload.AppendRecord(nil, &rocketmq.Place{Topic: "t", Offset: r.Offset}))...), count+1
		}))
		if count > request.MaxCount {
			s.t.Fatalf("%d messages, limit %d", count, request.MaxCount)
		} else if result.Next == result.End {
			return all
		}
		request.Offset, request.MaxBytes = result.Next, max(result.NeedBytes, 4096)
	}
}

// resend stores messages as a RocketMQ producer would that passes them on.
func (s *testServer) resend(q broker.Queue, all ...*primitive.MessageExt) {
	var batch broker.Batch
	for _, m := range all {
		sent := rocketmq.Sent{Body: m.Body, BornAtMs: m.BornTimestamp}
		sent.Properties.Parse([]byte(m.MarshallProperties()))
		var record message.Record
		if err := sent.Fill(&record); err != nil {
			s.t.Fatal(err)
		} else if err := s.session.Add(&batch, q, &record); err != nil {
			s.t.Fatal(err)
		}
	}
	must(s.session.SendAndWait(s.t.Context(), &batch))
}

// content leaves out the order of headers, which RocketMQ clients do not keep.
func content(r *kgo.Record) string {
	var headers []string
	for _, header := range r.Headers {
		headers = append(headers, fmt.Sprintf("%q=%q,%t", header.Key, header.Value, header.Value == nil))
	}
	slices.Sort(headers)
	return fmt.Sprintf("%d %#v %#v %s", r.Timestamp.UnixMilli(), r.Key, r.Value, headers)
}

func TestAnyRecordCrossesToRocketMQAndBackIntact(t *testing.T) {
	for seed, name := range slices.Sorted(maps.Keys(codecs)) {
		t.Run(name, func(t *testing.T) {
			s, random := startServer(t), rand.New(rand.NewPCG(uint64(seed), 5))
			there, back, w := broker.Queue{Topic: s.createTopic("there", 1)}, broker.Queue{Topic: s.createTopic("back", 1)}, s.dial()
			for _, size := range []int{1, 3, 700, 1, 40, 33} {
				records := make([]kmsg.Record, size)
				for i := range records {
					records[i] = awkwardRecord(random)
				}
				expectCode(t, "produce", w.produce("there", sealed(compressed(codecs[name], batchOf(records...)))).ErrorCode, nil)
			}
			sent, step := w.fetchAll("there"), func() int { return 1 + random.IntN(40) }
			pulled := s.pull(there, filter.Tags{}, step)
			for i, m := range pulled {
				if m.QueueOffset != int64(i) || !bytes.Equal(m.Body, sent[i].Value) || !utf8.ValidString(m.MarshallProperties()) ||
					message.IsPlain(sent[i].Key) && m.GetKeys() != string(sent[i].Key) {
					t.Fatalf("%s became %v", content(sent[i]), m)
				}
			}
			s.resend(back, pulled...)
			returned := w.fetchAll("back")
			if len(returned) != len(sent) {
				t.Fatalf("%d of %d records returned", len(returned), len(sent))
			}
			for i := range sent {
				if content(returned[i]) != content(sent[i]) {
					t.Fatalf("sent %s\n got %s", content(sent[i]), content(returned[i]))
				}
			}

			tagged := slices.DeleteFunc(slices.Clone(pulled), func(m *primitive.MessageExt) bool { return m.GetTags() != "paid" && m.GetTags() != "é" })
			if got := s.pull(there, filter.ParseTags("paid || é"), step); len(got) == 0 || !reflect.DeepEqual(offsetsOf(got), offsetsOf(tagged)) {
				t.Errorf("the filter chose %v, want %v", offsetsOf(got), offsetsOf(tagged))
			}
			for _, key := range []string{"a b", "b", "\xff\xfe", "plait:null"} {
				want := offsetsWithKey(sent, pulled, key)
				s.expectFound(there, key, want)
				s.expectFound(back, key, want)
			}
		})
	}
}

// offsetsWithKey takes the same messages as each protocol read them, and puts the newest first.
func offsetsWithKey(sent []*kgo.Record, pulled []*primitive.MessageExt, key string) (offsets []int64) {
	for i, r := range slices.Backward(sent) {
		if string(r.Key) == key || key == "b" && string(r.Key) == "a b" || pulled[i].GetProperty("UNIQ_KEY") == key {
			offsets = append(offsets, r.Offset)
		}
	}
	return offsets
}

func offsetsOf(messages []*primitive.MessageExt) (offsets []int64) {
	for _, m := range messages {
		offsets = append(offsets, m.QueueOffset)
	}
	return offsets
}

func (s *testServer) expectFound(q broker.Queue, key string, want []int64) {
	var got []int64
	request := broker.KeyRequest{Topic: q.Topic, Key: string(message.AppendText(nil, []byte(key))), MaxCount: 10, MaxBytes: 1 << 20}
	for _, found := range must(s.session.FindByKey(s.t.Context(), request)) {
		got = append(got, found.Offset)
	}
	if len(got) == 0 || !slices.Equal(got, want[:min(len(want), 10)]) {
		s.t.Errorf("key %q in %s: found %v, want %v", key, q.Topic.Name, got, want)
	}
}

func TestHeadersThatDoNotFitIntoPropertiesAreCounted(t *testing.T) {
	s := startServer(t)
	q, record := broker.Queue{Topic: s.createTopic("t", 1)}, kmsg.Record{Key: make([]byte, 40_000), Value: []byte("body")}
	for i := range 50 {
		record.Headers = append(record.Headers, kmsg.Header{Key: strconv.Itoa(i), Value: []byte(strings.Repeat("x", 1000))})
	}
	expectCode(t, "produce", s.dial().produce("t", sealed(batchOf(record))).ErrorCode, nil)
	got := s.pull(q, filter.Tags{}, func() int { return 1 })[0]
	kept := 0
	for _, header := range record.Headers {
		if got.GetProperty(header.Key) == string(header.Value) {
			kept++
		}
	}
	if string(got.Body) != "body" || kept < 30 || got.GetProperty("plait:omitted") != strconv.Itoa(51-kept) {
		t.Fatalf("%d kept and %q omitted", kept, got.GetProperty("plait:omitted"))
	}
}

func TestAQueueMixesBothFormats(t *testing.T) {
	s := startServer(t)
	q, w := broker.Queue{Topic: s.createTopic("t", 1)}, s.dial()
	var want []string
	for round := range 20 {
		values := []string{fmt.Sprint(round), strings.Repeat("k", 300*round)}
		w.produce("t", sealed(newBatch(values...)))
		want = append(want, values...)
		for range round % 4 {
			want = append(want, strings.Repeat("r", 20_000*round))
			s.resend(q, &primitive.MessageExt{Message: primitive.Message{Body: []byte(want[len(want)-1])}})
		}
	}
	for i, got := range w.fetchAll("t") {
		if got.Offset != int64(i) || string(got.Value) != want[i] {
			t.Fatalf("record %d has offset %d and value %.20q", i, got.Offset, got.Value)
		}
	}
}
