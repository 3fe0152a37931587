package kafka

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/plaitmq/plaitmq/internal/message"
)

// initProducerID draws 63 random bits, which needs no quorum. Two ids matter to each other
// only while one partition remembers both. Any user may have one, as it is stored nowhere.
func (c *conn) initProducerID(ctx context.Context, request *kmsg.InitProducerIDRequest) *kmsg.InitProducerIDResponse {
	if request.TransactionalID != nil {
		return c.initTransactions(ctx, request)
	}
	return &kmsg.InitProducerIDResponse{ProducerID: rand.Int64()}
}

// producerPartition names a partition as the producer does, since it may not be there yet.
type producerPartition struct {
	producer  int64
	topicHash uint64
	partition int32
}

type firstSequence struct {
	topic    message.QueueID // the topic's first queue, or 0 while it is unknown
	epoch    int16
	sequence int32
	lastSeen time.Time
}

const (
	maxFirstSequences = 1 << 14
	// firstSequenceLife is less than the time for which a shard is sure to remember a producer.
	firstSequenceLife = 10 * time.Minute
)

// follows reports whether this connection has carried an earlier batch of a producer. A queue
// takes any sequence from a producer that it does not know. If the first batch is refused, for
// whatever reason, the ones in flight behind it must not be taken in its place.
func (c *conn) follows(p message.Producer, to *destination, now time.Time) bool {
	if c.firstSequences == nil {
		c.firstSequences, _ = simplelru.NewLRU[producerPartition, *firstSequence](maxFirstSequences, nil) // it fails only for a size below 1
	}
	key := producerPartition{p.ID, to.topicHash, to.partition}
	first, known := c.firstSequences.Get(key)
	if !known {
		first = new(firstSequence)
		c.firstSequences.Add(key, first)
	}
	recreated := to.topic != nil && first.topic != 0 && first.topic != to.topic.Queues[0]
	if !known || recreated || first.epoch != p.Epoch || p.Sequence < first.sequence || now.Sub(first.lastSeen) > firstSequenceLife {
		*first = firstSequence{epoch: p.Epoch, sequence: p.Sequence}
	}
	if first.lastSeen = now; to.topic != nil {
		first.topic = to.topic.Queues[0]
	}
	return p.Sequence != first.sequence
}
