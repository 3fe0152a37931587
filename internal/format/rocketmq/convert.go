package rocketmq

import (
	"fmt"
	"strconv"

	"github.com/plaitmq/plaitmq/internal/message"
)

// maxConvertedBytes leaves room to say that the body is null and what was left out.
const maxConvertedBytes = MaxSentPropertiesBytes - 64

// Encode returns the record of m, which borrows m.Body.
func Encode(m *message.Message) (*message.Record, error) {
	for _, text := range [][]byte{m.ID, m.Tag} {
		if len(text) > 0 && !message.IsPlain(text) {
			return nil, fmt.Errorf("%w: the id or tag %.100q holds byte 1 or 2, or starts with %q", ErrMalformed, text, message.EscapePrefix)
		}
	}
	text, omitted := appendProperties(nil, m)
	if omitted > 0 {
		return nil, fmt.Errorf("%w: keys and headers are above the limit of %d bytes; move data into the body", ErrMalformed, maxConvertedBytes)
	}
	sent := Sent{Body: m.Body, BornAtMs: m.BornAtMs}
	sent.Properties.Parse(text)
	record := new(message.Record)
	return record, sent.Fill(record)
}

// Convert points p at a message of another format, and borrows its body. What does not
// fit into the properties is left out, and counted in one of them.
func (p *Payload) Convert(m *message.Message) {
	const headLen = fixedLen + 4
	p.own = append(p.own[:0], make([]byte, headLen)...)
	be.PutUint64(p.own[atBornAt:], uint64(m.BornAtMs))
	own, omitted := appendProperties(p.own, m)
	if omitted > 0 {
		own = append(strconv.AppendInt(append(append(own, message.OmittedHeader...), nameEnd), int64(omitted), 10), valueEnd)
	}
	*p = Payload{own: own, fixed: own[:fixedLen], bornIP: own[fixedLen:headLen], properties: own[headLen:], body: m.Body, crc: bodyCRC(m.Body)}
}

func appendProperties(dst []byte, m *message.Message) (_ []byte, omitted int) {
	limit := len(dst) + maxConvertedBytes
	// finish completes the property whose name starts at an index.
	finish := func(start int, value []byte) {
		if len(dst)+len(value) < limit {
			if dst = append(message.AppendText(append(dst, nameEnd), value), valueEnd); len(dst) <= limit {
				return
			}
		}
		dst, omitted = dst[:start], omitted+1
	}
	own := func(name string, value []byte, present bool) {
		if start := len(dst); present {
			dst = append(dst, name...)
			finish(start, value)
		}
	}
	own(propertyID, m.ID, len(m.ID) > 0)
	own(propertyTag, m.Tag, len(m.Tag) > 0)
	own(propertyKeys, m.Key, m.Key != nil)
	isRepeatedLater := message.LaterRepeats(m.Headers)
	for i, header := range m.Headers {
		start := len(dst)
		if len(header.Name) > maxConvertedBytes {
			omitted++
			continue
		}
		if isRepeatedLater != nil && isRepeatedLater[i] {
			dst = message.AppendPosition(dst, i)
		}
		if isOwn(header.Name) || isOverwritten(header.Name) {
			dst = message.AppendEscaped(dst, header.Name)
		} else {
			dst = message.AppendText(dst, header.Name)
		}
		finish(start, header.Value)
	}
	if m.Body == nil {
		dst = append(dst, message.NullBodyHeader+"\x01true\x02"...)
	}
	return dst, omitted
}

// Decode makes m the message in payload, with its body inflated. It borrows the
// payload and reuses m.Headers. As in Java, a property with no value is left out.
func Decode(payload []byte, m *message.Message) error {
	var p Payload
	if err := p.Parse(payload); err != nil {
		return err
	}
	err := p.Inflate() // the rest is of use even so
	*m = message.Message{Headers: m.Headers[:0], Body: p.body, BornAtMs: int64(be.Uint64(p.fixed[atBornAt:]))}
	for rest := p.properties; len(rest) > 0; {
		var name, value []byte
		switch name, value, rest = nextProperty(rest); string(name) {
		case "", propertyWait, propertyRegion:
		case propertyID:
			m.ID = value
		case propertyTag:
			m.Tag = value
		case propertyKeys:
			m.Key = message.FromText(value)
		case message.NullBodyHeader:
			if len(m.Body) == 0 {
				m.Body = nil
			}
		default:
			m.Headers = append(m.Headers, message.Header{Name: message.HeaderName(name), Value: message.FromText(value)})
		}
	}
	return err
}

// isOwn reports whether a property is the client library's and not the application's.
func isOwn(name []byte) bool {
	return string(name) == propertyID || string(name) == propertyKeys || string(name) == propertyTag || string(name) == propertyWait
}

// isOverwritten reports whether a property is set on what a consumer receives, by the broker or its library.
func isOverwritten(name []byte) bool {
	return string(name) == "MIN_OFFSET" || string(name) == "MAX_OFFSET" || string(name) == "CONSUME_START_TIME" || string(name) == propertyRegion
}
