// Package pipe owns the frames of the native API's fast path for sends: an HTTP/1.1 connection
// that is upgraded, and then carries one request and its answer after another. That halves the
// cost of a small call, and spares a large one three copies. It may import api.
//
// Each frame is a big-endian uint32, and that many bytes:
//
//	request  uint32 n, n bytes of SendRequest, and the batches that its messages say are attached
//	answer   0 and a SendResponse, or a Connect code, plus 128 for "too large", and the error's text
package pipe

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/plaitmq/plaitmq/api"
	pb "github.com/plaitmq/plaitmq/api/plaitmq/v1"
)

const (
	// Path is where a GET asks for the upgrade to Protocol.
	Path = "/plaitmq.v1.MessageService/SendPipe"
	// Protocol is the value of its Upgrade header.
	Protocol = "plaitmq-send-1"

	lengthBytes = 4
	tooLargeBit = 0x80
)

var (
	// ErrTooLarge is for a frame of which only the length was read.
	ErrTooLarge  = errors.New("frame too large")
	errMalformed = errors.New("the lengths in a frame do not add up")

	be = binary.BigEndian
)

// Next waits for a frame to begin, and returns a reader of just that one, with its length.
func Next(from *bufio.Reader) (io.Reader, error) {
	length, err := from.Peek(lengthBytes)
	if err != nil {
		return nil, err
	}
	return io.LimitReader(from, lengthBytes+int64(be.Uint32(length))), nil
}

// ReadFrame replaces the content of frame, which grows only as bytes arrive.
func ReadFrame(r io.Reader, frame *bytes.Buffer, limit int) error {
	var length [lengthBytes]byte
	if _, err := io.ReadFull(r, length[:]); err != nil {
		return err
	}
	size := int64(be.Uint32(length[:]))
	if size > int64(limit) {
		return fmt.Errorf("%w: %d bytes, limit %d", ErrTooLarge, size, limit)
	}
	frame.Reset()
	_, err := io.CopyN(frame, r, size)
	return err
}

// Request returns a frame that borrows the request's batches.
func Request(request *pb.SendRequest) (net.Buffers, error) {
	head := &pb.SendRequest{Topic: request.GetTopic(), Stamp: request.GetStamp(), Messages: make([]*pb.NewMessage, len(request.GetMessages()))}
	frame, attached := make(net.Buffers, 1, 4), 0
	for i, m := range request.GetMessages() {
		if head.Messages[i] = m; len(m.GetKafkaBatch()) > 0 {
			head.Messages[i] = &pb.NewMessage{Queue: m.Queue, AttachedBytes: uint32(len(m.GetKafkaBatch()))}
			frame, attached = append(frame, m.GetKafkaBatch()), attached+len(m.GetKafkaBatch())
		}
	}
	encoded, err := proto.MarshalOptions{}.MarshalAppend(make([]byte, 2*lengthBytes, 128), head)
	be.PutUint32(encoded, uint32(len(encoded)-lengthBytes+attached))
	be.PutUint32(encoded[lengthBytes:], uint32(len(encoded)-2*lengthBytes))
	frame[0] = encoded
	return frame, err
}

// ParseRequest returns a request whose batches borrow from the frame.
func ParseRequest(frame []byte, unmarshal func([]byte, any) error) (*pb.SendRequest, error) {
	if len(frame) < lengthBytes || int64(be.Uint32(frame)) > int64(len(frame)-lengthBytes) {
		return nil, errMalformed
	}
	request, headEnd := new(pb.SendRequest), lengthBytes+be.Uint32(frame)
	if err := unmarshal(frame[lengthBytes:headEnd], request); err != nil {
		return nil, err
	}
	rest := frame[headEnd:]
	for _, m := range request.GetMessages() {
		if size := m.GetAttachedBytes(); int64(size) > int64(len(rest)) || size > 0 && len(m.GetKafkaBatch()) > 0 {
			return nil, errMalformed
		} else if size > 0 {
			m.KafkaBatch, m.AttachedBytes, rest = rest[:size:size], 0, rest[size:]
		}
	}
	if len(rest) > 0 {
		return nil, errMalformed
	}
	return request, nil
}

// Answer returns the frame of failure or, if that is nil, of response.
func Answer(response *pb.SendResponse, failure *connect.Error) (frame []byte, err error) {
	frame = make([]byte, lengthBytes+1, 128)
	if failure == nil {
		frame, err = proto.MarshalOptions{}.MarshalAppend(frame, response)
	} else if frame = append(append(frame[:lengthBytes], byte(failure.Code())), failure.Message()...); failure.Meta().Get(api.TooLargeHeader) != "" {
		frame[lengthBytes] |= tooLargeBit
	}
	be.PutUint32(frame, uint32(len(frame)-lengthBytes))
	return frame, err
}

// ParseAnswer returns the broker's error as a Connect client would. It borrows nothing.
func ParseAnswer(frame []byte) (*pb.SendResponse, error) {
	if len(frame) == 0 {
		return nil, connect.NewError(connect.CodeInternal, errMalformed)
	} else if frame[0] != 0 {
		failure := connect.NewWireError(connect.Code(frame[0]&^tooLargeBit), errors.New(string(frame[1:])))
		if frame[0]&tooLargeBit != 0 {
			failure.Meta().Set(api.TooLargeHeader, "true")
		}
		return nil, failure
	}
	response := new(pb.SendResponse)
	if err := proto.Unmarshal(frame[1:], response); err != nil {
		return nil, connect.NewError(connect.CodeInternal, err)
	}
	return response, nil
}
