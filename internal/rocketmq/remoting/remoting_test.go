package remoting

import (
	"bytes"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"
)

const javaSend = `{"code":310,"extFields":{"a":"producers","b":"orders","c":"TBW102","d":"4","e":"1","f":"0",` +
	`"g":"1700000000000","h":"0","i":"UNIQ_KEY\u00017F000001000018B4AAC2000000000001\u0002WAIT\u0001true\u0002TAGS\u0001paid",` +
	`"j":"0","k":"false","m":"false","n":"plaitmq-0"},"flag":0,"language":"JAVA","opaque":12,"serializeTypeCurrentRPC":"JSON","version":479}`

func framed(format Format, header string) []byte {
	frame := be.AppendUint32(nil, uint32(4+len(header)))
	return append(be.AppendUint32(frame, uint32(format)<<24|uint32(len(header))), header...)
}

func TestLooseJSON(t *testing.T) {
	var f Frame
	err := f.Decode(framed(JSON, ` { "x" : [1, {"y": "}"}, []], "code" : 11, "language": "GO", "remark": null,
		"extFields": {"n": 5, "b": true, "none": null, "s": "\ud83d\ude00\ud83d\/"} } `))
	if err != nil || f.Code != 11 || f.Language != Go || f.Remark != nil {
		t.Fatalf("got %+v, %v", f, err)
	}
	for name, want := range map[string]string{"n": "5", "b": "true", "none": "", "s": "😀\ufffd/"} {
		if got := f.Get(name); string(got) != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

func TestMalformedHeaders(t *testing.T) {
	bad := []string{
		`{"code":4294967296}`, `{"code":"x"}`, `{"remark":"\x"}`, `{"remark":"\u12"}`, `{}{}`, `{"extFields":{"a":{}}}`,
		`{"extFields":{` + strings.Repeat(`"a":1,`, MaxFields) + `"a":1}}`,
	}
	for end := range len(javaSend) {
		bad = append(bad, javaSend[:end])
	}
	for _, header := range bad {
		if err := new(Frame).Decode(framed(JSON, header)); !errors.Is(err, ErrMalformed) {
			t.Errorf("%s: got %v", header, err)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(false, javaSend)
	f.Add(true, "\x00\x0a\x09\x01\x3d\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00\x01r\x00\x00\x00\x08\x00\x01a\x00\x00\x00\x01b")
	f.Fuzz(func(t *testing.T, binary bool, header string) {
		format := JSON
		if binary {
			format = Binary
		}
		for _, data := range [][]byte{framed(format, header), []byte(header)} {
			var frame Frame
			if err := frame.Decode(data); err != nil && !errors.Is(err, ErrMalformed) {
				t.Fatal(err)
			} else if err == nil && new(Verifier).Verify(&frame, []byte("secret")) {
				t.Fatal("it counts as signed")
			}
		}
	})
}

// FuzzFieldsMatchEncodingJSON holds the scanner to the standard library's reading.
func FuzzFieldsMatchEncodingJSON(f *testing.F) {
	f.Add(`{"a":"\u0001\n\\\"","\u0062":"\ud83d\ude00\udc00", "a" : "é"}`)
	f.Fuzz(func(t *testing.T, fields string) {
		var want map[string]string
		if json.Unmarshal([]byte(fields), &want) != nil || !utf8.ValidString(fields) || strings.Count(fields, ":") > MaxFields {
			return
		}
		var frame Frame
		if err := frame.Decode(framed(JSON, `{"other":[`+fields+`],"extFields":`+fields+`}`)); err != nil {
			t.Fatal(err)
		}
		for name, value := range want {
			if got := frame.Get(name); string(got) != value {
				t.Fatalf("%q: got %q, want %q", name, got, value)
			}
		}
	})
}

func FuzzBuiltFramesDecode(f *testing.F) {
	f.Add(int32(-1), "a \"remark\"", "\x01\\é", int64(-1<<63), []byte("body"))
	f.Fuzz(func(t *testing.T, opaque int32, remark, text string, number int64, body []byte) {
		for _, format := range []Format{JSON, Binary} {
			header := Header{Format: format, Language: Go, Code: 310, Version: 317, Opaque: opaque, Flag: FlagResponse}
			var b Builder
			b.Begin([]byte("earlier"), header, remark)
			b.Text("text", text)
			b.Int("number", number)
			data := append(b.End(len(body)), body...)[len("earlier"):]
			if format == JSON && !json.Valid(data[PrefixBytes:len(data)-len(body)]) {
				t.Fatalf("invalid JSON: %q", data)
			}
			var got Frame
			err := got.Decode(data)
			n, _ := ParseInt(got.Get("number"))
			if err != nil || got.Header != header || string(got.Remark) != remark || string(got.Get("text")) != text ||
				n != number || !bytes.Equal(got.Body, body) {
				t.Fatalf("got %+v, %v", got, err)
			}
		}
	})
}

func FuzzParseInt(f *testing.F) {
	for _, seed := range []string{"", "-", "9223372036854775807", "9223372036854775808", "-9223372036854775809", "1x"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		want, err := strconv.ParseInt(text, 10, 64)
		if got, ok := ParseInt([]byte(text)); ok && (err != nil || got != want) || !ok && text == strconv.FormatInt(want, 10) {
			t.Fatalf("got %d, %v; want %d, %v", got, ok, want, err)
		}
	})
}

func BenchmarkDecodeJSON(b *testing.B) {
	frame := framed(JSON, javaSend)
	data := bytes.Clone(frame)
	var f Frame
	b.ReportAllocs()
	for b.Loop() {
		copy(data, frame)
		if err := f.Decode(data); err != nil {
			b.Fatal(err)
		}
	}
}
