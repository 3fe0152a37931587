package rocketmq

import (
	"cmp"
	"encoding/json"
	"fmt"

	"github.com/plaitmq/plaitmq/internal/broker"
)

// queueName is a queue as request and response bodies name it.
type queueName struct {
	BrokerName string `json:"brokerName"`
	Number     int64  `json:"queueId"`
	Topic      string `json:"topic"`
}

func nameOf(q broker.Queue) queueName {
	return queueName{BrokerName: lane(q.Lane()).name(), Number: int64(queueID(q)), Topic: q.Topic.Name}
}

// oddObject builds an object whose keys may be objects, such as queues. Java's JSON
// library writes and reads those although JSON has no such thing.
type oddObject struct {
	entries []byte
	err     error
}

// add takes what encoding/json does, and as a value also one or a slice of *oddObject.
func (o *oddObject) add(key, value any) *oddObject {
	if len(o.entries) > 0 {
		o.entries = append(o.entries, ',')
	}
	o.write(key)
	o.entries = append(o.entries, ':')
	o.write(value)
	return o
}

func (o *oddObject) write(value any) {
	switch value := value.(type) {
	case *oddObject:
		o.entries, o.err = fmt.Appendf(o.entries, "{%s}", value.entries), cmp.Or(o.err, value.err)
	case []*oddObject:
		o.entries = append(o.entries, '[')
		for i, item := range value {
			if i > 0 {
				o.entries = append(o.entries, ',')
			}
			o.write(item)
		}
		o.entries = append(o.entries, ']')
	default:
		text, err := json.Marshal(value)
		o.entries, o.err = append(o.entries, text...), cmp.Or(o.err, err)
	}
}

// as returns a new object that has o in a field.
func (o *oddObject) as(field string) *oddObject { return new(oddObject).add(field, o) }

func (o *oddObject) response() (response, error) {
	return response{body: fmt.Appendf(nil, "{%s}", o.entries)}, o.err
}
