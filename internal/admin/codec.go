package admin

import (
	"bytes"
	"fmt"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

var errTooManyItems = fmt.Errorf("the request holds more than %d items; split it", maxRequestItems)

// jsonCodec refuses unknown fields, which Connect's own would drop: a misspelt
// "preview" must not reset a group. It also writes zero values, such as offset 0.
type jsonCodec struct{ name string }

func (c jsonCodec) Name() string { return c.name }

func (jsonCodec) Marshal(m any) ([]byte, error) {
	return protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(m.(proto.Message))
}

func (jsonCodec) Unmarshal(data []byte, m any) error {
	// Items are apart by commas, and bodies, being base64, hold none.
	if bytes.Count(data, []byte{','}) > maxRequestItems {
		return errTooManyItems
	}
	return protojson.Unmarshal(data, m.(proto.Message))
}

// binaryCodec is protobuf with a bound on the items of a request.
type binaryCodec struct{}

func (binaryCodec) Name() string { return "proto" }

func (binaryCodec) Marshal(m any) ([]byte, error) { return proto.Marshal(m.(proto.Message)) }

// MarshalAppend lets Connect use its buffers again.
func (binaryCodec) MarshalAppend(dst []byte, m any) ([]byte, error) {
	return proto.MarshalOptions{}.MarshalAppend(dst, m.(proto.Message))
}

func (binaryCodec) Unmarshal(data []byte, m any) error {
	request := m.(proto.Message)
	if countItems(data, request.ProtoReflect().Descriptor()) > maxRequestItems {
		return errTooManyItems
	}
	return proto.Unmarshal(data, request)
}

// countItems counts the entries of lists and maps. It stops at malformed data,
// which Unmarshal then reports. No request type contains itself, so depth is bounded.
func countItems(data []byte, kind protoreflect.MessageDescriptor) int {
	count := 0
	for len(data) > 0 && count <= maxRequestItems {
		number, wireType, size := protowire.ConsumeField(data)
		if size < 0 {
			break
		}
		if field := kind.Fields().ByNumber(number); field != nil && wireType == protowire.BytesType {
			if field.Cardinality() == protoreflect.Repeated {
				count++
			}
			if field.Message() != nil {
				_, _, tagSize := protowire.ConsumeTag(data)
				inner, _ := protowire.ConsumeBytes(data[tagSize:])
				count += countItems(inner, field.Message())
			}
		}
		data = data[size:]
	}
	return count
}
