package rocketmq5

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"

	"github.com/cespare/xxhash/v2"

	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/message"
	pb "github.com/plaitmq/plaitmq/internal/rocketmq5/messagingpb"
)

// receipt is what a handle says. Any node can read it, so a lease can be settled through any.
type receipt struct {
	retry  bool // the queue is of the group's retry topic
	queue  int
	offset int64
	token  uint32
	// seal ties the rest to one cluster, group and queue. The messages of a batch share a
	// token, so without it a damaged handle could name a neighbour.
	seal uint64
}

const (
	receiptBytes = 24
	retryBit     = 1 << 31
)

var (
	handleEncoding = base64.RawURLEncoding.Strict()
	be             = binary.BigEndian

	// The SDKs show only the code's number, so applications look for its name in the text.
	errBadHandle = refuse(pb.Code_INVALID_RECEIPT_HANDLE, "INVALID_RECEIPT_HANDLE: it is not one that this group was given for this topic")
)

func staleHandle(why error) error {
	return &refusal{fmt.Errorf("INVALID_RECEIPT_HANDLE: %w", why), pb.Code_INVALID_RECEIPT_HANDLE}
}

func (s *Server) sealOf(r receipt, group message.GroupID, queue message.QueueID) uint64 {
	var sealed [40]byte
	for i, word := range [...]uint64{s.options.Broker.ClusterID(), uint64(group), uint64(queue), uint64(r.offset), uint64(r.token)} {
		be.PutUint64(sealed[8*i:], word)
	}
	return xxhash.Sum64(sealed[:])
}

// appendHandle names a lease that was given for a topic, from which a retry differs.
func (s *Server) appendHandle(dst []byte, group *catalog.Group, topic string, q broker.Queue, offset int64, token uint32) []byte {
	r := receipt{retry: q.Topic.Name != topic, queue: q.Number, offset: offset, token: token}
	r.seal = s.sealOf(r, group.ID, q.ID())
	return r.append(dst)
}

func (r receipt) append(dst []byte) []byte {
	queue := uint32(r.queue)
	if r.retry {
		queue |= retryBit
	}
	packed := be.AppendUint32(make([]byte, 0, receiptBytes), queue)
	packed = be.AppendUint64(be.AppendUint32(be.AppendUint64(packed, uint64(r.offset)), r.token), r.seal)
	return handleEncoding.AppendEncode(dst, packed)
}

func parseHandle(handle string) (r receipt, ok bool) {
	var packed [receiptBytes]byte
	if len(handle) != handleEncoding.EncodedLen(receiptBytes) {
		return r, false
	} else if n, err := handleEncoding.Decode(packed[:], []byte(handle)); err != nil || n != receiptBytes {
		return r, false
	}
	queue := be.Uint32(packed[:])
	r = receipt{queue&retryBit != 0, int(queue &^ retryBit), int64(be.Uint64(packed[4:])), be.Uint32(packed[12:]), be.Uint64(packed[16:])}
	return r, r.offset >= 0 && r.token != 0
}
