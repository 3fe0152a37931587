package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/catalog"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/shard"
	"github.com/plaitmq/plaitmq/internal/txn"
)

const (
	maxHeadBytes  = 64 << 10
	maxBatchBytes = 32 << 20
)

// Batch is records to send together. Its zero value is empty, and it can be used again.
type Batch struct {
	parts    []batchPart // the first inUse have records; the rest only keep their memory
	inUse    int
	records  []batchRecord
	bytes    int
	messages int
	claims   []claim
	topic    *catalog.Topic // of the last Add
	isCopy   bool           // of messages that were accepted once
	sharing  uint64         // goes up with each new record

	// Via is for the metrics, and outlasts a Send.
	Via Via
	// Stamp, if it has a number, is set before the first Add. All records must then be for one topic.
	Stamp Stamp

	// Redirected, if set, is called within Send for each record that repeats one which went
	// to another queue. Its offset is then in that queue.
	Redirected func(record int, to Queue)
}

// batchPart is the records for one shard.
type batchPart struct {
	shard catalog.ShardID
	shard.Append
	// If sharing is the batch's own number, the record at sharedAt can stand for that of the last Add.
	sharing  uint64
	sharedAt int
}

type batchRecord struct{ part, startsAt int32 }

// Len is the number of records.
func (b *Batch) Len() int { return len(b.records) }

// Bytes is what the records will take in the log.
func (b *Batch) Bytes() int { return b.bytes }

// Messages counts those within records too.
func (b *Batch) Messages() int { return b.messages }

// MarkAsCopy says that the batch's messages were accepted once, so that the node's size limits no longer
// apply to them, and they may use some of a full disk's reserve.
func (b *Batch) MarkAsCopy() { b.isCopy = true }

// Mark is a point in a batch to go back to.
type Mark struct{ records, parts, bytes, messages, claims int }

// Mark returns the batch's present end.
func (b *Batch) Mark() Mark { return Mark{len(b.records), b.inUse, b.bytes, b.messages, len(b.claims)} }

// Rewind drops what was added since the mark.
func (b *Batch) Rewind(to Mark) {
	for _, record := range slices.Backward(b.records[to.records:]) {
		b.parts[record.part].Truncate(int(record.startsAt))
	}
	b.records, b.inUse, b.bytes, b.messages = b.records[:to.records], to.parts, to.bytes, to.messages
	b.claims, b.sharing = slices.Delete(b.claims, to.claims, len(b.claims)), b.sharing+1
}

func (b *Batch) add(q Queue, r *message.Record, conditions *shard.Conditions) {
	b.sharing++
	b.addAgain(q, r, conditions)
}

func (b *Batch) addAgain(q Queue, r *message.Record, conditions *shard.Conditions) {
	part, before := b.beginRecord(q.shard())
	b.topic = q.Topic
	switch {
	case conditions.WindowMs > 0 || r.Hold.Kind != message.NotHeld || r.Producer.Numbered:
		part.AddIf(q.ID(), r, conditions)
	case part.sharing == b.sharing:
		part.AddAlias(part.sharedAt, q.ID(), r, conditions)
	default:
		part.AddIf(q.ID(), r, conditions)
		part.sharing, part.sharedAt = b.sharing, before
	}
	b.bytes, b.messages = b.bytes+len(part.Command())-before, b.messages+r.Count
}

// beginRecord returns the part to which the caller must add one record, and its length.
func (b *Batch) beginRecord(in catalog.ShardID) (part *batchPart, length int) {
	at := 0
	for at < b.inUse && b.parts[at].shard != in {
		at++
	}
	if at == len(b.parts) {
		b.parts = append(b.parts, batchPart{})
	}
	part = &b.parts[at]
	part.shard, b.inUse, length = in, max(b.inUse, at+1), len(part.Command())
	b.records = append(b.records, batchRecord{int32(at), int32(length)})
	return part, length
}

// MaxRecordBytes is the limit on a message or a batch as it is stored.
func (b *Broker) MaxRecordBytes() int { return b.opts.MaxMessageBytes + maxHeadBytes }

// Add checks a record and copies it into a batch. If the topic has AppendTime, it first
// gives r's messages the present time, in place.
func (s *Session) Add(b *Batch, q Queue, r *message.Record) error {
	b.sharing++
	return s.AddAgain(b, q, r)
}

// AddAgain is Add for the record of the last Add, unchanged, and another queue. Each shard stores
// its payload once. It may follow an Add that was refused.
func (s *Session) AddAgain(b *Batch, q Queue, r *message.Record) error {
	if err := s.MayOnTopic(auth.Write, q.Topic); err != nil {
		return err
	}
	switch limit := s.b.opts.MaxMessageBytes; {
	case !q.Topic.Writable:
		return fmt.Errorf("%w: topic %q is not writable", ErrDenied, q.Topic.Name)
	case q.Topic.Compacts() && lacksKey(r):
		return fmt.Errorf("topic %q: %w", q.Topic.Name, ErrNoKey)
	case r.LargestBytes > limit && !b.isCopy:
		return fmt.Errorf("message %w: %d bytes, limit %d; send less or raise --max-message-size", ErrTooLarge, r.LargestBytes, limit)
	case len(r.Head)+len(r.Body) > s.b.MaxRecordBytes() && !b.isCopy:
		return fmt.Errorf("record %w: %d bytes, limit %d; send less or raise --max-message-size", ErrTooLarge, len(r.Head)+len(r.Body), s.b.MaxRecordBytes())
	case q.Topic.MaxRecordBytes > 0 && len(r.Head)+len(r.Body) > q.Topic.MaxRecordBytes:
		return fmt.Errorf("record %w: %d bytes, limit %d; send less or raise %s of topic %q",
			ErrTooLarge, len(r.Head)+len(r.Body), q.Topic.MaxRecordBytes, catalog.MaxRecordBytesAttribute, q.Topic.Name)
	case b.Bytes()+len(r.Head)+len(r.Body) > maxBatchBytes:
		return fmt.Errorf("batch %w: limit %d bytes; send fewer messages at once", ErrTooLarge, maxBatchBytes)
	}
	if err := q.check(); err != nil {
		return err
	}
	if claimsIdentity(q.Topic, r) {
		r = withoutIdentity(r)
		b.sharing++
		defer func() { b.sharing++ }()
	}
	if q.Topic.AppendTime {
		setAppendTime(r, s.b.cluster.Now().UnixMilli())
		b.sharing++
	}
	terms, err := s.b.admit(q, r)
	if err != nil {
		return err
	}
	conditions := b.conditionsFor(q, r)
	conditions.Terms = terms
	b.addAgain(q, r, &conditions)
	return nil
}

// Send stores a batch and empties it. It blocks while the store is too far behind,
// and holds the batch through a short election. Sends from one goroutine to one queue
// keep their order, and a batch's records for one queue are stored together or not at all.
//
// done runs exactly once, on any goroutine; it must not block or call the broker. It
// borrows offsets, which has one item per record. Outcome explains a negative one, and
// that of a hold includes message.HeldOffset.
func (s *Session) Send(b *Batch, done func(offsets []int64, err error)) {
	if err := s.TrySend(b, done); err != nil {
		done(nil, err)
		b.Rewind(Mark{})
	}
}

// TrySend is Send, but if a disk is too full it returns that, calls nothing and leaves the batch as it is.
func (s *Session) TrySend(b *Batch, done func(offsets []int64, err error)) error {
	broker, messages, bytes := s.b, uint64(b.messages), uint64(b.bytes)
	if err := b.Stamp.checkSize(b.Len()); err != nil {
		return err
	} else if err := broker.takeRoom(b); err != nil {
		return err
	}
	defer b.Rewind(Mark{})
	via, began := b.Via, time.Now()
	counted := func(offsets []int64, err error) {
		broker.bytesOnTheirWay.Add(-int64(bytes))
		if err == nil {
			broker.messagesIn.Add(messages)
			broker.bytesIn.Add(bytes)
			broker.latencies.noteSent(via, began)
		}
		done(offsets, err)
	}
	if len(b.claims) > 0 {
		if err := broker.claimIDs(b); err != nil {
			counted(nil, err)
			return nil
		}
	}
	b.stampParts()
	switch b.inUse {
	case 0:
		counted(nil, nil)
	case 1:
		broker.cluster.Shard(b.parts[0].shard).Submit(b.parts[0].Command(), counted)
	default:
		broker.sendParts(b, counted)
	}
	return nil
}

func (b *Broker) sendParts(batch *Batch, done func([]int64, error)) {
	var mu sync.Mutex
	var failure error
	records, offsets := slices.Clone(batch.records), make([]int64, len(batch.records))
	parts, answered, refused := batch.inUse, 0, 0
	for part := range int32(parts) {
		b.cluster.Shard(batch.parts[part].shard).Submit(batch.parts[part].Command(), func(result []int64, err error) {
			mu.Lock()
			defer mu.Unlock()
			for i := range records {
				switch {
				case records[i].part != part:
				case err == nil:
					offsets[i], result = result[0], result[1:]
				case errors.Is(err, ErrUnavailable):
					offsets[i] = partRefused
				default:
					offsets[i] = partUnknown
				}
			}
			if failure = cmp.Or(failure, err); errors.Is(err, ErrUnavailable) {
				refused++
			}
			if answered++; answered < parts {
				return
			}
			if failure != nil && refused < parts {
				failure = fmt.Errorf("%w: some of the messages may have been stored: %s", ErrOutcomeUnknown, failure.Error())
			}
			done(offsets, failure)
		})
	}
}

// The offsets of records whose shard failed, when others did not. Shards' own reasons are higher.
const partRefused, partUnknown = -100, -101

// Outcome is what became of one record of a Send. Some may be stored although it failed.
func Outcome(offsets []int64, record int, err error) (offset int64, _ error) {
	if len(offsets) == 0 {
		return -1, err
	}
	switch offset = offsets[record]; offset {
	case shard.Refused:
		return -1, fmt.Errorf("%w: it was deleted during the send", ErrNoTopic)
	case shard.OutOfSequence:
		return -1, ErrOutOfSequence
	case shard.StaleEpoch:
		return -1, ErrStaleEpoch
	case shard.TooManyProducers:
		return -1, fmt.Errorf("%w: the shard remembers %d recent pairs of producer and queue, which is the limit; keep producers open for longer",
			ErrUnavailable, shard.MaxProducers)
	case shard.StaleStamp:
		return -1, ErrStaleStamp
	case shard.TooManySources:
		return -1, errTooManySources
	case shard.Settled:
		return -1, ErrSettled
	case shard.NotInTransaction, shard.Fenced:
		return -1, txn.Refusal(offset)
	case partRefused:
		return -1, fmt.Errorf("%w: the queue's shard has no leader", ErrUnavailable)
	case partUnknown:
		return -1, fmt.Errorf("%w: the leader of the queue's shard did not answer", ErrOutcomeUnknown)
	}
	return offset, nil
}

// SendAndWait is Send for a caller that can block.
func (s *Session) SendAndWait(ctx context.Context, b *Batch) ([]int64, error) {
	return wait(ctx, func(done func([]int64, error)) { s.Send(b, done) })
}
