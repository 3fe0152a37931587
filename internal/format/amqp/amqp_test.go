package amqp

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/plaitmq/plaitmq/internal/message"
)

var everyType = Table{
	{"void", nil}, {"bool", true}, {"int8", int8(-8)}, {"uint8", uint8(200)}, {"int16", int16(-16)}, {"uint16", uint16(60000)},
	{"int32", int32(-32)}, {"uint32", uint32(math.MaxUint32)}, {"int64", int64(math.MinInt64)}, {"float32", float32(0.1)},
	{"float64", 1e100}, {"decimal", Decimal{3, -1250}}, {"string", "é"}, {"bytes", []byte{0xff}}, {"time", Timestamp(1700000000)},
	{"array", []any{int32(1), "a", nil, []byte{0xff}, math.Inf(1)}}, {"table", Table{{"at", Timestamp(0)}, {"in", []any{false}}}},
}

func everyProperty() *Properties {
	return &Properties{
		ContentType: []byte("text/plain"), ContentEncoding: []byte{}, Headers: Table{{"KEYS", "k1 k2"}, {"TAGS", "paid"}, {"n", 7}}.Encode(),
		CorrelationID: []byte("c"), ReplyTo: []byte("r"), Expiration: []byte("60000"), MessageID: []byte("id"),
		Type: []byte("t"), UserID: []byte("guest"), AppID: []byte("a"), ClusterID: []byte("z"),
		Timestamp: 1700000000, DeliveryMode: 1, Priority: 9, HasDeliveryMode: true, HasPriority: true, HasTimestamp: true,
	}
}

func stored(p *Properties, body string) (*message.Record, *message.Stored) {
	r := new(message.Record)
	(&Content{Exchange: []byte("shop"), RoutingKey: []byte("order.paid"), Properties: p.Append(nil), Body: []byte(body)}).Fill(r, p, 42)
	return r, &message.Stored{Format: r.Format, Payload: slices.Concat(r.Head, r.Body)}
}

func headersOf(m *message.Message) string {
	var all []string
	for _, h := range m.Headers {
		all = append(all, fmt.Sprintf("%s=%s", h.Name, h.Value))
	}
	return strings.Join(all, " ")
}

func TestTablesHaveRabbitMQsLetters(t *testing.T) {
	var letters []byte
	for _, value := range everyType.Encode().All() {
		letters = append(letters, value.Kind)
	}
	if string(letters) != "VtbBsuIilfdDSxTAF" {
		t.Errorf("letters %s", letters)
	}
	if got := (Table{{"a", []any{int16(-2), "b"}}}).Encode(); string(got) != "\x01aA\x00\x00\x00\x09s\xff\xfeS\x00\x00\x00\x01b" {
		t.Errorf("encoded as %q", got)
	}
	if got, err := everyType.Encode().Decode(); err != nil || !reflect.DeepEqual(got, everyType) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestNestingIsBounded(t *testing.T) {
	var value any = "core"
	for depth := 1; depth <= MaxDepth+1; depth++ {
		if value = ([]any{value}); depth%2 == 0 {
			value = Table{{"t", value.([]any)[0]}}
		}
		if err := (Table{{"top", value}}).Encode().Check(); errors.Is(err, ErrMalformed) != (depth > MaxDepth) {
			t.Errorf("depth %d: %v", depth, err)
		}
	}
}

func TestEquality(t *testing.T) {
	// Values are equal within a row, and not across rows.
	rows := [][]any{
		{int8(5), uint8(5), int16(5), uint16(5), int32(5), uint32(5), int64(5)}, {int8(-1), int64(-1)}, {uint8(255)}, {"5", []byte("5")},
		{float32(5), 5.0}, {math.NaN()}, {Timestamp(5)}, {true}, {false}, {nil}, {""}, {Decimal{0, 5}},
		{[]any{int8(1), "a"}, []any{int64(1), "a"}}, {[]any{"a", int8(1)}}, {Table{{"a", int8(1)}, {"b", nil}}, Table{{"b", nil}, {"a", int32(1)}}},
	}
	raw := func(value any) RawValue {
		encoded, _ := cutValue(appendValue(nil, value))
		return encoded
	}
	for i, row := range rows {
		for j, other := range rows {
			for _, a := range row {
				for _, b := range other {
					if Equal(a, b) != (i == j) || raw(a).Equal(raw(b)) != (i == j) {
						t.Errorf("%#v and %#v: equal is not %v", a, b, i == j)
					}
				}
			}
		}
	}
}

func TestASmallValueIsComparedWithoutDecodingALargeOne(t *testing.T) {
	array, table := RawValue{'A', bytes.Repeat([]byte("V"), 120_000)}, RawValue{'F', bytes.Repeat([]byte("\x02abV"), 30_000)}
	for name, small := range everyType.Encode().All() {
		if count := testing.AllocsPerRun(5, func() {
			if small.Equal(array) || array.Equal(small) || small.Equal(table) || table.Equal(small) {
				t.Errorf("%s is equal", name)
			}
		}); count > 10 {
			t.Errorf("%s: %v allocations", name, count)
		}
	}
}

func TestPropertiesAreEdited(t *testing.T) {
	raw := everyProperty().Append(nil)
	original := bytes.Clone(raw)
	var p Properties
	if err := p.Parse(raw); err != nil || !reflect.DeepEqual(&p, everyProperty()) {
		t.Fatalf("got %+v, %v", p, err)
	}
	p.Expiration = nil
	p.DeleteHeader("KEYS")
	p.SetHeader("TAGS", int8(1))
	if err := p.Parse(p.Append(nil)); err != nil || p.Expiration != nil || !bytes.Equal(p.Headers, Table{{"n", 7}, {"TAGS", int8(1)}}.Encode()) {
		t.Errorf("got %+v, %v", p, err)
	}
	if !bytes.Equal(raw, original) {
		t.Error("what was borrowed has changed")
	}
	for size := range len(raw) {
		if err := p.Parse(raw[:size]); !errors.Is(err, ErrMalformed) {
			t.Errorf("the first %d bytes: %v", size, err)
		}
	}
}

func TestWhatOtherProtocolsSee(t *testing.T) {
	r, s := stored(everyProperty(), "body")
	if got := fmt.Sprintf("%s %s %s %d %d", r.ID, r.Keys, r.Tags, r.LargestBytes, r.LastBornAtMs); got != "id [id k1 k2 k1 k2 c] [paid] 4 1700000000000" || r.Keyless {
		t.Errorf("indexed as %s", got)
	}
	var m message.Message
	want := "amqp-exchange=shop amqp-routing-key=order.paid amqp-content-type=text/plain amqp-content-encoding= amqp-correlation-id=c amqp-reply-to=r " +
		"amqp-expiration=60000 amqp-type=t amqp-app-id=a amqp-cluster-id=z amqp-user-id=guest amqp-delivery-mode=1 amqp-priority=9 n=7"
	if err := Decode(s.Payload, &m); err != nil || headersOf(&m) != want || fmt.Sprintf("%s,%s,%s,%s", m.ID, m.Key, m.Tag, m.Body) != "id,k1 k2,paid,body" {
		t.Errorf("got %+v with %s, %v", m, headersOf(&m), err)
	}

	// A timestamp in milliseconds is no date.
	_, s = stored(&Properties{Headers: everyType.Encode(), Timestamp: 1700000000000, HasTimestamp: true}, "")
	want = "amqp-exchange=shop amqp-routing-key=order.paid amqp-timestamp=1700000000000 void= bool=true int8=-8 uint8=200 int16=-16 uint16=60000 " +
		"int32=-32 uint32=4294967295 int64=-9223372036854775808 float32=0.1 float64=1e+100 decimal=-1.250 string=é bytes=\xff time=2023-11-14T22:13:20Z " +
		`array=[1,"a",null,"plait:base64:/w==","+Inf"] table={"at":"1970-01-01T00:00:00Z","in":[false]}`
	if err := Decode(s.Payload, &m); err != nil || headersOf(&m) != want || m.BornAtMs != 42 || m.Body == nil || m.Key != nil {
		t.Errorf("got %+v with %s, %v", m, headersOf(&m), err)
	}
}

func TestAnotherProtocolCannotGiveTheUserID(t *testing.T) {
	m := &message.Message{Headers: []message.Header{{Name: []byte(userIDHeader), Value: []byte("root")}}}
	c, err := new(Viewer).View(&message.Stored{Message: m}, "t")
	var p Properties
	err = errors.Join(err, p.Parse(c.Properties))
	if _, kept := p.Headers.Lookup(userIDHeader); err != nil || p.UserID != nil || !kept {
		t.Errorf("got %+v, %v", p, err)
	}
}

func TestHeadersThatDoNotFitTheFrameAreCounted(t *testing.T) {
	m := &message.Message{ID: make([]byte, 256), Key: make([]byte, 200_000), Headers: []message.Header{{Name: make([]byte, 256)}}}
	for _, name := range textHeaders {
		m.Headers = append(m.Headers, message.Header{Name: name, Value: bytes.Repeat([]byte{0xff}, MaxShortBytes)})
	}
	const small = 20_000
	for i := range small {
		m.Headers = append(m.Headers, message.Header{Name: fmt.Append(nil, i), Value: []byte("v")})
	}
	for _, frameBytes := range []int{4096, 128 << 10} {
		c, err := (&Viewer{FrameBytes: frameBytes}).View(&message.Stored{Message: m}, "t")
		var p Properties
		if err = errors.Join(err, p.Parse(c.Properties)); err != nil {
			t.Fatal(err)
		}
		headers := p.Headers.decode()
		omitted, _ := headers.Get(message.OmittedHeader)
		// Two of the headers are the broker's, and the id, the key and the long name count too.
		if size := len(c.Properties) + 20; size > frameBytes-100 || size < frameBytes-300 || !Equal(omitted, small+3-(len(headers)-2)) {
			t.Errorf("a frame of %d bytes for a limit of %d, with %d headers and %v omitted", size, frameBytes, len(headers), omitted)
		}
	}
}

func TestPublishAndDeliveryAllocateNothing(t *testing.T) {
	r, s := stored(everyProperty(), "body")
	c := Content{Properties: everyProperty().Append(nil)}
	var v Viewer
	if count := testing.AllocsPerRun(10, func() {
		var p Properties
		err := p.Parse(c.Properties)
		c.Fill(r, &p, 1)
		if _, valid := p.TTLMs(); err != nil || !valid {
			t.Fatal(err)
		} else if got, err := v.View(s, "q"); err != nil || string(got.RoutingKey) != "order.paid" || !bytes.Equal(got.Properties, c.Properties) {
			t.Fatal(got, err)
		}
	}); count > 0 {
		t.Errorf("%v allocations", count)
	}
}

func TestTablesFromJSON(t *testing.T) {
	const text = `{"a":[9007199254740993,1.5,null],"b":{"c":true,"d":"é"}}`
	want := Table{{"a", []any{int64(9007199254740993), 1.5, nil}}, {"b", Table{{"c", true}, {"d", "é"}}}}.Encode()
	if got, err := TableFromJSON(text); err != nil || !bytes.Equal(got, want) || got.JSON() != text {
		t.Errorf("got %q, %v", got, err)
	}
	deep := strings.Repeat("[", MaxDepth+1) + strings.Repeat("]", MaxDepth+1)
	for _, bad := range []string{`[]`, `{} {}`, `{`, `{"a":9223372036854775808}`, `{"a":1e999}`, `{"a":` + deep + `}`, `{"` + strings.Repeat("n", 256) + `":1}`} {
		if _, err := TableFromJSON(bad); !errors.Is(err, ErrMalformed) {
			t.Errorf("%s: %v", bad, err)
		}
	}
}

func FuzzTable(f *testing.F) {
	f.Add([]byte(everyType.Encode()))
	f.Add([]byte("\x01aL\x00\x00\x00\x00\x00\x00\x00\x01\x01aD\xff\x00\x00\x00\x01"))
	f.Fuzz(func(t *testing.T, raw []byte) {
		RawTable(raw).Lookup("a")
		table, err := RawTable(raw).Decode()
		if err != nil {
			return
		}
		if again, err := table.Encode().Decode(); err != nil || !Equal(again, table) || !(RawValue{'F', raw}).Equal(RawValue{'F', table.Sorted().Encode()}) {
			t.Fatalf("%v became %v, %v", table, again, err)
		} else if text := (RawValue{'F', raw}).AppendJSON(nil); !json.Valid(text) {
			t.Fatalf("no JSON: %s", text)
		}
	})
}

// FuzzPayload checks that what is accepted is indexed as it is read, and can be shown to AMQP again.
func FuzzPayload(f *testing.F) {
	for _, p := range []*Properties{{}, everyProperty(), {Headers: everyType.Encode()}} {
		_, s := stored(p, "body")
		f.Add(s.Payload)
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		id, key, tag := Identity(payload)
		filtered := Property(payload, "n")
		var m message.Message
		if err := Decode(payload, &m); errors.Is(err, ErrMalformed) {
			return
		} else if err != nil || !reflect.DeepEqual([][]byte{id, key, tag}, [][]byte{m.ID, m.Key, m.Tag}) {
			t.Fatalf("indexed as %q, %q and %q, but read as %+v, %v", id, key, tag, m, err)
		}
		var last []byte
		for _, header := range m.Headers {
			if string(header.Name) == "n" {
				last = header.Value
			}
		}
		var c Content
		var p Properties
		if err := errors.Join(c.Parse(payload), p.Parse(c.Properties)); err != nil || !bytes.Equal(p.Append(nil), c.Properties) || !bytes.Equal(filtered, last) {
			t.Fatalf("%q became %q, and a filter saw %q: %v", c.Properties, p.Append(nil), filtered, err)
		}
		c, err := (&Viewer{FrameBytes: 4096}).View(&message.Stored{Message: &m}, "t")
		if err = errors.Join(err, p.Parse(c.Properties)); err != nil || len(c.Properties)+20 > 4096 {
			t.Fatalf("%d bytes of properties, %v", len(c.Properties), err)
		}
	})
}
