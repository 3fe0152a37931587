package broker

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/format/rocketmq"
	"github.com/plaitmq/plaitmq/internal/message"
)

// A message's identity is where and when it was first stored. The time tells apart two that had one
// offset, before and after a restore or an accepted loss.
//
// The broker's copies in retry and dead-letter topics carry it in a header. That counts only there,
// only in RocketMQ's format, and is removed from what clients send there, so nothing else can claim it.

// IdentityHeader is on retries and dead letters.
const IdentityHeader = "plait-identity"

// Identities names messages, and is quickest for neighbours. It is not safe for concurrent use.
type Identities struct {
	cluster    uint64
	queue      message.QueueID
	storedAtMs int64
	prefix     []byte // for those two
}

// Identities returns the namer of this cluster's messages.
func (s *Session) Identities() Identities { return s.b.identities() }

func (b *Broker) identities() Identities {
	return Identities{cluster: cmp.Or(b.catalog.Layout().GetFirstClusterId(), b.ClusterID())}
}

// Append adds the identity of a single message that is stored in a topic.
func (n *Identities) Append(dst []byte, in *catalog.Topic, m *message.Stored) []byte {
	if m.Format == message.FormatRocketMQ && holdsCopies(in) {
		if first := rocketmq.Property(m.Payload, IdentityHeader); first != nil {
			return append(dst, first...)
		}
	}
	if n.queue != m.Queue || n.storedAtMs != m.StoredAtMs {
		n.queue, n.storedAtMs, n.prefix = m.Queue, m.StoredAtMs, n.prefix[:0]
		for _, part := range [...]uint64{n.cluster, uint64(m.Queue), uint64(m.StoredAtMs)} {
			n.prefix = append(strconv.AppendUint(n.prefix, part, 16), '-')
		}
	}
	return strconv.AppendInt(append(dst, n.prefix...), m.Offset, 16)
}

func holdsCopies(topic *catalog.Topic) bool {
	return strings.HasPrefix(topic.Name, catalog.RetryPrefix) || strings.HasPrefix(topic.Name, catalog.DeadLetterPrefix)
}

// copyOf is asSent for a message that is to be stored again as the same one.
func (b *Broker) copyOf(stored *message.Stored, in *catalog.Topic) (rocketmq.Sent, error) {
	m, err := asSent(stored)
	if err == nil {
		identities := b.identities()
		m.Properties.Set(IdentityHeader, string(identities.Append(nil, in, stored)))
	}
	return m, err
}

func claimsIdentity(to *catalog.Topic, r *message.Record) bool {
	return r.Format == message.FormatRocketMQ && holdsCopies(to) && bytes.Contains(r.Head, []byte(IdentityHeader))
}

// withoutIdentity borrows from r, whose head has its properties.
func withoutIdentity(r *message.Record) *message.Record {
	var payload rocketmq.Payload
	var filled message.Record
	_ = payload.Parse(slices.Concat(r.Head, r.Body)) // it was made by Fill
	m := payload.Sent()
	m.Properties.Remove(nil, IdentityHeader)
	_ = m.Fill(&filled)
	stripped := *r
	stripped.Head = filled.Head
	return &stripped
}
