package rocketmq

import (
	"bytes"
	"net/netip"
	"slices"
)

// Sent is the message in p as if a producer sent it again. It borrows from p.
func (p *Payload) Sent() Sent {
	ip, _ := netip.AddrFromSlice(p.bornIP) // Parse has checked its length
	m := Sent{
		SysFlag: p.sysFlag, Flag: int32(be.Uint32(p.fixed[atFlag:])), ReconsumeTimes: int32(be.Uint32(p.fixed[atReconsumeTimes:])),
		BornAtMs: int64(be.Uint64(p.fixed[atBornAt:])), BornHost: netip.AddrPortFrom(ip, be.Uint16(p.fixed[atBornPort:])), Body: p.body,
	}
	m.Properties.Parse(p.properties)
	return m
}

// Text is the properties as they travel. It is borrowed.
func (p *Properties) Text() []byte { return p.text }

// ID is the producer's id of the message, or nil.
func (p *Properties) ID() []byte { return p.id }

// Get returns nil for a property that is not set.
func (p *Properties) Get(wanted string) (found []byte) {
	for rest := p.text; len(rest) > 0; {
		var name, value []byte
		if name, value, rest = nextProperty(rest); string(name) == wanted {
			found = value
		}
	}
	return found
}

// All yields the properties that have a value, borrowed.
func (p *Properties) All(yield func(name, value []byte) bool) {
	for rest := p.text; len(rest) > 0; {
		var name, value []byte
		if name, value, rest = nextProperty(rest); name != nil && !yield(name, value) {
			return
		}
	}
}

// Remove points p at a copy without some properties, which it makes in room and returns.
func (p *Properties) Remove(room []byte, names ...string) []byte {
	text := room[:0]
	for rest := p.text; len(rest) > 0; {
		var name, value []byte
		name, value, rest = nextProperty(rest)
		if name != nil && !slices.ContainsFunc(names, func(removed string) bool { return string(name) == removed }) {
			text = AppendProperty(text, name, value)
		}
	}
	p.Parse(text)
	return text
}

// Set points p at a copy with one property replaced. Both texts must be plain.
func (p *Properties) Set(name, value string) {
	p.Parse(AppendProperty(p.Remove(make([]byte, 0, len(p.text)+len(name)+len(value)+3), name), []byte(name), []byte(value)))
}

// AppendProperty adds a property to a text of them. Neither part may hold byte 1 or 2.
func AppendProperty(text, name, value []byte) []byte {
	return append(append(append(append(text, name...), nameEnd), value...), valueEnd)
}

// MayHaveProperty is quick, and is also true if the name is only part of some other text.
func (p *Payload) MayHaveProperty(name string) bool {
	return bytes.Contains(p.properties, []byte(name))
}

// SetProperty changes what AppendRecord writes, unless the property does not fit.
func (p *Payload) SetProperty(name, value string) {
	var properties Properties
	properties.Parse(p.properties)
	if properties.Set(name, value); len(properties.text) <= MaxPropertiesBytes {
		p.properties = properties.text
	}
}
