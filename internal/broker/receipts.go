package broker

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"

	"github.com/cespare/xxhash/v2"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
)

// ErrBadReceipt is for one that is damaged, made up or somebody else's.
var ErrBadReceipt = errors.New("it is not one that this group was given for this topic")

// Receipt names a lease to its consumer. Any node can read one, so a lease can be changed through any.
type Receipt struct {
	Queue  Queue
	Offset int64
	Token  uint32
	// Further is how many more offsets it covers, as far as they have the token.
	Further uint32
	// Attempt may be left 0 by a front end that does not need it back.
	Attempt uint32
}

// A receipt's text is base64 of these fields, big-endian.
const (
	atReceiptQueue   = 0 // its number, with retryBit if it is of the group's retry topic
	atReceiptOffset  = 4
	atReceiptToken   = 12
	atReceiptFurther = 16
	atReceiptAttempt = 20
	atReceiptSeal    = 24
	receiptBytes     = 32

	retryBit = 1 << 31
)

var (
	receiptEncoding = base64.RawURLEncoding.Strict()
	be              = binary.BigEndian
)

// sealOf ties a receipt to one cluster, group and queue. The messages of an answer share a
// token, so without it a damaged receipt could name a neighbour.
func (s *Session) sealOf(packed *[receiptBytes]byte, g *catalog.Group, q Queue) uint64 {
	var sealed [atReceiptSeal + 24]byte
	copy(sealed[:], packed[:atReceiptSeal])
	for i, word := range [...]uint64{s.b.ClusterID(), uint64(g.ID), uint64(q.ID())} {
		be.PutUint64(sealed[atReceiptSeal+8*i:], word)
	}
	return xxhash.Sum64(sealed[:])
}

// AppendReceipt adds the text of a receipt. topic is the one that was asked for, from which a retry's differs.
func (s *Session) AppendReceipt(dst []byte, g *catalog.Group, topic string, r Receipt) []byte {
	var packed [receiptBytes]byte
	queue := uint32(r.Queue.Number)
	if r.Queue.Topic.Name != topic {
		queue |= retryBit
	}
	be.PutUint32(packed[atReceiptQueue:], queue)
	be.PutUint64(packed[atReceiptOffset:], uint64(r.Offset))
	be.PutUint32(packed[atReceiptToken:], r.Token)
	be.PutUint32(packed[atReceiptFurther:], r.Further)
	be.PutUint32(packed[atReceiptAttempt:], r.Attempt)
	be.PutUint64(packed[atReceiptSeal:], s.sealOf(&packed, g, r.Queue))
	return receiptEncoding.AppendEncode(dst, packed[:])
}

// OpenReceipt undoes AppendReceipt. It does not say whether the lease is still in force.
func (s *Session) OpenReceipt(ctx context.Context, g *catalog.Group, topicName, text string) (Receipt, error) {
	if err := s.MayOnGroup(auth.Read, g); err != nil {
		return Receipt{}, err
	}
	var packed [receiptBytes]byte
	if len(text) != receiptEncoding.EncodedLen(receiptBytes) {
		return Receipt{}, ErrBadReceipt
	} else if n, err := receiptEncoding.Decode(packed[:], []byte(text)); err != nil || n != receiptBytes {
		return Receipt{}, ErrBadReceipt
	}
	queue := be.Uint32(packed[atReceiptQueue:])
	number := int(queue &^ retryBit)
	if queue&retryBit != 0 {
		topicName = catalog.RetryPrefix + g.Name
	}
	topic, err := s.Topic(topicName)
	if err == nil && number >= len(topic.Queues) { // perhaps added a moment ago, through another node
		if err = s.Sync(ctx); err == nil {
			topic, err = s.Topic(topicName)
		}
	}
	if err != nil {
		return Receipt{}, err
	}
	r := Receipt{
		Queue: Queue{topic, number}, Offset: int64(be.Uint64(packed[atReceiptOffset:])), Token: be.Uint32(packed[atReceiptToken:]),
		Further: be.Uint32(packed[atReceiptFurther:]), Attempt: be.Uint32(packed[atReceiptAttempt:]),
	}
	if number >= len(topic.Queues) || r.Offset < 0 || r.Token == 0 || be.Uint64(packed[atReceiptSeal:]) != s.sealOf(&packed, g, r.Queue) {
		return Receipt{}, ErrBadReceipt
	}
	return r, nil
}
