package exchange

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/format/amqp"
)

const (
	// DefaultVirtualHost always exists.
	DefaultVirtualHost = catalog.DefaultVirtualHost

	reservedPrefix = "amq."
	parkedSuffix   = ".parked"
	// maxTopicName is the most that RocketMQ's clients send to.
	maxTopicName = 127
)

// TopicOf names the topic of a queue, in characters that the clients of every protocol accept.
// No two queues have the same.
func TopicOf(vhost, queue string) string { return topicName(vhost, queue, "") }

func delayTopicOf(vhost, exchange string) string { return topicName(vhost, exchange, "__delayed") }

// In a topic's name two underscores begin a byte in upper-case hex, or a word in lower case.
func topicName(vhost, name, suffix string) string {
	topic := catalog.QueueTopicPrefix + escape(name) + suffix
	if vhost != DefaultVirtualHost {
		topic += "__in_" + escape(vhost)
	}
	return shortened(topic, maxTopicName, "__hash")
}

func escape(name string) string {
	plain := func(c byte) bool {
		return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '-'
	}
	var escaped []byte
	for i, c := range []byte(name) {
		if plain(c) || c == '_' && i > 0 && i+1 < len(name) && plain(name[i+1]) {
			escaped = append(escaped, c)
		} else {
			escaped = fmt.Appendf(escaped, "__%02X", c)
		}
	}
	return string(escaped)
}

// shortened ends a name that is too long with a hash of all of it.
func shortened(name string, limit int, mark string) string {
	if len(name) <= limit {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	end := fmt.Sprintf("%s%x", mark, sum[:16])
	return strings.ToValidUTF8(name[:limit-len(end)], "") + end
}

// parkedName is where a queue's messages go after their last delivery, if nothing else takes them.
func parkedName(queue string) string {
	return shortened(queue, amqp.MaxShortBytes-len(parkedSuffix), ".") + parkedSuffix
}

// privatePrefix begins the name of an exclusive queue that the server has named.
const privatePrefix = reservedPrefix + "gen-x"

func generatedName(exclusive bool) string {
	if exclusive {
		return privatePrefix + rand.Text()
	}
	return reservedPrefix + "gen-" + rand.Text() // which has no small letters
}

// RabbitMQ takes line ends out of the names in every method but a publish.
var stripped = strings.NewReplacer("\r", "", "\n", "").Replace

func checkName(kind, name string) error {
	if len(name) > amqp.MaxShortBytes || !utf8.ValidString(name) {
		return refuse(ErrPrecondition, "invalid %s name %.300q: use up to %d bytes of UTF-8", kind, name, amqp.MaxShortBytes)
	}
	return nil
}

func checkNewName(kind, name string) error {
	if strings.HasPrefix(name, reservedPrefix) {
		return refuse(ErrAccessRefused, "%s name '%s' contains reserved prefix 'amq.*'", kind, name)
	}
	return checkName(kind, name)
}

// resource is a queue or an exchange as RabbitMQ's errors name it.
type resource struct{ kind, name, vhost string }

func (r resource) String() string {
	return fmt.Sprintf("%s '%s' in vhost '%s'", r.kind, r.name, r.vhost)
}

func (r resource) notFound() error { return refuse(ErrNotFound, "no %s", r) }

func (r resource) locked() error {
	return refuse(ErrLocked, "cannot obtain exclusive access to locked %s. It belongs to another connection, or was not declared with the same exclusive flag", r)
}

func (c *Conn) queueNamed(name string) resource    { return resource{"queue", name, c.host.Name} }
func (c *Conn) exchangeNamed(name string) resource { return resource{"exchange", name, c.host.Name} }

var errDefaultExchange = refuse(ErrAccessRefused, "operation not permitted on the default exchange")
