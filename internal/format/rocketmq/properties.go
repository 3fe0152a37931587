package rocketmq

import (
	"bytes"

	"github.com/plaitmq/plaitmq/internal/message"
)

// Properties travel as name, nameEnd, value, valueEnd, repeated, with no escaping.
const (
	nameEnd  = 1
	valueEnd = 2

	propertyID     = message.IDHeader
	propertyKeys   = message.KeyHeader
	propertyTag    = message.TagHeader
	propertyWait   = "WAIT"
	propertyRegion = "MSG_REGION"
)

// Properties that the broker reads, sets or removes.
const (
	PropertyDelayLevel    = "DELAY"
	PropertyDelaySeconds  = "TIMER_DELAY_SEC"
	PropertyDelayMs       = "TIMER_DELAY_MS"
	PropertyDeliverAtMs   = "TIMER_DELIVER_MS"
	PropertyCheckAfter    = "CHECK_IMMUNITY_TIME_IN_SECONDS"
	PropertyChecks        = "TRANSACTION_CHECK_TIMES"
	PropertyTransactional = "TRAN_MSG"
	PropertyProducerGroup = "PGROUP"
	PropertyRetryTopic    = "RETRY_TOPIC"
	PropertyOriginID      = "ORIGIN_MESSAGE_ID"
	PropertyRetries       = "RECONSUME_TIME"
	PropertyMaxRetries    = "MAX_RECONSUME_TIMES"
	PropertyMessageGroup  = "__SHARDINGKEY"
)

// Properties is a view of a message's property text, whose bytes it borrows.
// Where a name is repeated the last value counts, as it does in the clients.
type Properties struct {
	// What the producer asks of the broker; nil where it does not.
	DelayLevel, DelaySeconds, DelayMs, DeliverAtMs  []byte
	Transactional, ProducerGroup, CheckAfterSeconds []byte
	ReplyTo                                         []byte

	text, id, keys, tag []byte
	tagStart            int
}

// Parse points p at text. Entries without a value are kept but mean nothing.
func (p *Properties) Parse(text []byte) {
	*p = Properties{text: text}
	for rest := text; len(rest) > 0; {
		start := len(text) - len(rest)
		var name, value []byte
		name, value, rest = nextProperty(rest)
		switch string(name) {
		case propertyID:
			p.id = value
		case propertyKeys:
			p.keys = value
		case propertyTag:
			p.tag, p.tagStart = value, start+len(name)+1
		case PropertyDelayLevel:
			p.DelayLevel = value
		case PropertyDelaySeconds:
			p.DelaySeconds = value
		case PropertyDelayMs:
			p.DelayMs = value
		case PropertyDeliverAtMs:
			p.DeliverAtMs = value
		case PropertyTransactional:
			p.Transactional = value
		case PropertyProducerGroup:
			p.ProducerGroup = value
		case PropertyCheckAfter:
			p.CheckAfterSeconds = value
		case "REPLY_TO_CLIENT":
			p.ReplyTo = value
		}
	}
}

// nextProperty splits off the first entry. The name is nil if it has no value.
func nextProperty(text []byte) (name, value, rest []byte) {
	entry, rest, _ := bytes.Cut(text, []byte{valueEnd})
	end := bytes.IndexByte(entry, nameEnd)
	if end < 0 || end == len(entry)-1 {
		return nil, nil, rest
	}
	return entry[:end], entry[end+1:], rest
}

func (p *Properties) appendWords(words [][]byte) [][]byte {
	return message.AppendWords(words, p.id, message.FromText(p.keys))
}
