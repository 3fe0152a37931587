package pipe

import (
	"bufio"
	"bytes"
	"errors"
	"testing"

	"google.golang.org/protobuf/proto"

	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
)

func unmarshal(data []byte, m any) error { return proto.Unmarshal(data, m.(proto.Message)) }

func read(wire []byte) (*pb.SendRequest, error) {
	var frame bytes.Buffer
	if one, err := Next(bufio.NewReader(bytes.NewReader(wire))); err != nil {
		return nil, err
	} else if err := ReadFrame(one, &frame, 1<<10); err != nil {
		return nil, err
	}
	_, _ = ParseAnswer(frame.Bytes()) // which must not panic either
	return ParseRequest(frame.Bytes(), unmarshal)
}

func write(t testing.TB, request *pb.SendRequest) []byte {
	frame, err := Request(request)
	if err != nil {
		t.Fatal(err)
	}
	return bytes.Join(frame, nil)
}

var sample = &pb.SendRequest{Topic: "orders", Stamp: &pb.Stamp{Source: 1, Number: 2}, Messages: []*pb.NewMessage{
	{Queue: new(int32(1)), KafkaBatch: []byte("first")}, {Body: []byte("alone")}, {Queue: new(int32), KafkaBatch: []byte("second")},
}}

func TestOnlyAWholeRequestIsRead(t *testing.T) {
	wire := write(t, sample)
	if got, err := read(wire); err != nil || !proto.Equal(got, sample) {
		t.Fatalf("got %v, %v", got, err)
	}
	for size := range len(wire) - lengthBytes {
		if _, err := read(wire[:size]); err == nil {
			t.Errorf("a connection that ended after %d bytes gave a request", size)
		} else if _, err := ParseRequest(wire[lengthBytes:][:size], unmarshal); err == nil {
			t.Errorf("a frame that was cut to %d bytes gave a request", size)
		}
	}
	if _, err := read([]byte{255, 255, 255, 255}); !errors.Is(err, ErrTooLarge) {
		t.Errorf("a huge frame: %v", err)
	}
}

func FuzzFrames(f *testing.F) {
	f.Add(write(f, sample))
	f.Fuzz(func(t *testing.T, wire []byte) {
		if request, err := read(wire); err == nil {
			if again, err := ParseRequest(write(t, request)[lengthBytes:], unmarshal); err != nil || len(again.GetMessages()) != len(request.GetMessages()) {
				t.Fatalf("%v came back as %v, %v", request, again, err)
			}
		}
	})
}
