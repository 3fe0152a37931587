package history

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"strings"
)

// The pipeline reads one topic, and writes the other in transactions.
const (
	PaymentTopic = "payments"
	EntryTopic   = "entries"
)

// Each of these topics is leased by the group of its name, which for FIFOTopic is a FIFO group.
const (
	LeasedTopic = "leased"
	FIFOTopic   = "fifo"
)

// DeadLettersOf is the topic of a group's dead letters.
func DeadLettersOf(group string) string { return "%DLQ%" + group }

// KeyOf is the message group of a message in a leased topic.
func KeyOf(name string) string {
	key, _, _ := strings.Cut(name, ".")
	return key
}

// The clients that read all of EntryTopic.
const (
	RocketMQReader = "the RocketMQ reader"
	KafkaReader    = "the Kafka reader"
)

// FirstPrefix begins the name of the message that each queue begins with.
const FirstPrefix = "first."

// Gap stands at an offset of EntryTopic that has a marker or an aborted record.
const Gap = "a gap"

// QueueName is a queue's name in a history. The number is the native API's.
func QueueName(topic string, number int32) string { return fmt.Sprintf("%s/%d", topic, number) }

// TopicOf undoes QueueName, and leaves a topic's name as it is.
func TopicOf(queue string) string {
	topic, _, _ := strings.Cut(queue, "/")
	return topic
}

// Addressed makes the name of a message that says which queue it was sent to.
func Addressed(name, queue string) string { return name + "@" + queue }

// AddressOf undoes Addressed. It is empty for other messages.
func AddressOf(name string) string {
	_, queue, _ := strings.Cut(name, "@")
	return queue
}

// Body is the body of the message with this name, which has no spaces: up to 1 KiB or so.
func Body(name string) []byte {
	sum := crc32.ChecksumIEEE([]byte(name))
	return append([]byte(name+" "), bytes.Repeat(fmt.Appendf(nil, "%08x", sum), 1+int(sum%128))...)
}

// NameOf undoes Body. A body that was altered gets a name that nobody sends.
func NameOf(body []byte) string {
	if name, _, _ := bytes.Cut(body, []byte(" ")); bytes.Equal(body, Body(string(name))) {
		return string(name)
	}
	return fmt.Sprintf("garbled %.40q", body)
}
