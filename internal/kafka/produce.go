package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/plaitmq/plaitmq/internal/auth"
	"github.com/plaitmq/plaitmq/internal/broker"
	"github.com/plaitmq/plaitmq/internal/catalog"
	format "github.com/plaitmq/plaitmq/internal/format/kafka"
	"github.com/plaitmq/plaitmq/internal/message"
	"github.com/plaitmq/plaitmq/internal/txn"
)

// The first versions of Produce that have something.
const (
	produceWithBatches      = 3
	produceWithStorageError = 4
	produceWithZstd         = 7
	produceWithTopicIDs     = 13
)

// production is one Produce while it is read. Its batches go to the store as they arrive.
type production struct {
	conn    *conn
	reply   *produceReply
	began   time.Time
	refusal error // of every partition

	batch  broker.Batch
	parts  []*producePart // of the records in batch; nil for one that is joined to the last
	record message.Record
	reader format.Reader

	transaction   txn.Caller
	inTransaction []broker.Queue // of the records in batch that are transactional
}

// destination is where a batch is addressed to.
type destination struct {
	topic     *catalog.Topic // nil if topicErr is not
	topicErr  error
	topicHash uint64
	partition int32
}

var productions = sync.Pool{New: func() any { return new(production) }}

func (c *conn) produce() error {
	in, version := &c.in, c.header.version
	if err := c.replies.awaitRoom(); err != nil {
		return err
	}
	in.resume()
	c.client = c.session.Client(c.clientID, c.client)
	c.sitOut()
	var transaction txn.Caller
	if version >= produceWithBatches {
		transaction = txn.Caller{ID: string(in.text()), Implicit: version >= produceThatImplies}
	}
	acks := in.int16()
	in.int32() // the timeout; the store answers within seconds

	p := productions.Get().(*production)
	defer productions.Put(p)
	p.conn, p.reply, p.began, p.refusal = c, c.replies.begin(c.header, acks != 0), time.Now(), nil
	if p.transaction = transaction; version < produceWithBatches {
		p.refusal = kerr.UnsupportedVersion
	} else if acks < -1 || acks > 1 {
		p.refusal = kerr.InvalidRequiredAcks
	} else if transaction.ID != "" {
		p.refusal = c.session.May(auth.Write, auth.Transaction(transaction.ID))
	}
	for topics := in.length(); topics > 0 && in.err == nil; topics-- {
		p.readTopic()
	}
	in.skipTags()
	in.skip(in.left) // as Kafka does
	if in.err == nil {
		p.send()
	}
	p.batch.Rewind(broker.Mark{})
	p.reply.throttleMs = c.produceMute.throttleMs()
	p.reply.finishReading(in.err == nil)
	p.conn, p.reply, p.parts = nil, nil, nil
	p.forgetQueues()
	return in.err
}

func (p *production) readTopic() {
	c, in := p.conn, &p.conn.in
	var named produceTopic
	var to destination
	if c.header.version >= produceWithTopicIDs {
		named.id = [16]byte(in.fixed(16))
		to.topic, to.topicErr = c.topicWithID(named.id)
		to.topicHash = xxhash.Sum64(named.id[:])
	} else {
		named.name = string(in.text())
		to.topic, to.topicErr = c.topicNamed(named.name)
		to.topicHash = xxhash.Sum64String(named.name)
	}
	count := in.length()
	// A long name takes the room of several parts.
	if parts := count + 1 + len(named.name)/partBytes; count > in.left/6 || p.reply.weight+parts > maxProduceParts {
		in.fail("a Produce claims more than its size can hold, or than %d topics and partitions", maxProduceParts)
	} else if in.err == nil {
		named.parts = make([]producePart, count)
		p.reply.addTopic(named, parts)
	}
	for i := 0; i < len(named.parts) && in.err == nil; i++ {
		part := &named.parts[i]
		to.partition = in.int32()
		part.partition, part.offset, part.appendedAtMs = to.partition, -1, -1
		bytes, messages := p.batch.Bytes(), p.batch.Messages()
		if part.err = p.readBatch(&to, part); part.err == nil {
			c.produceMute.extend(c.client.Charge(broker.Sending, to.topic, p.batch.Bytes()-bytes, p.batch.Messages()-messages).Wait, to.topic)
			for p.parts = append(p.parts, part); len(p.parts) < p.batch.Len(); {
				p.parts = append(p.parts, nil)
			}
			if to.topic.AppendTime && !part.scheduled {
				part.appendedAtMs = p.record.LastBornAtMs
			}
		}
		// What waits here is in step with the read buffer, which the budgets count.
		if p.batch.Bytes() >= len(in.buffer) && in.err == nil {
			p.send()
			in.resume()
		}
		in.skipTags()
	}
	in.skipTags()
}

func (p *production) readBatch(to *destination, part *producePart) error {
	c, in := p.conn, &p.conn.in
	size, limit := in.length(), c.server.broker.MaxRecordBytes()
	wanted := size
	if size > limit {
		wanted = format.HeaderBytes
	}
	batch := in.next(wanted)
	producer := format.ProducerOf(batch)
	follows := producer.Numbered && c.follows(producer, to, p.began)
	switch {
	case in.err != nil:
		return in.err
	case size > limit:
		in.skip(size - wanted)
		return fmt.Errorf("%w: a batch of %d bytes, limit %d; send less or raise --max-message-size", broker.ErrTooLarge, size, limit)
	case p.refusal != nil:
		return p.refusal
	case to.topicErr != nil:
		return to.topicErr
	}
	q, err := c.queueOf(to.topic, to.partition)
	if err != nil {
		return err
	}
	// A producer that wants no reply could not send it again, so its batch is forwarded.
	if _, err := c.server.leaderEpoch(q, anyEpoch); err != nil && p.reply.wanted {
		return err
	} else if c.header.version < produceWithZstd && format.IsZstd(batch) {
		return kerr.UnsupportedCompressionType
	}
	defer p.forget()
	if err := p.reader.Accept(batch, &p.record); err != nil {
		return err
	}
	p.record.Producer.Follows = follows
	if err = p.add(q, producer, part); errors.Is(err, broker.ErrNoKey) {
		p.reply.nameKeyless(part, p.reader.Keyless(maxNamedRecords-p.reply.named))
	}
	return err
}

// add takes the batch that was just accepted.
func (p *production) add(q broker.Queue, producer message.Producer, part *producePart) error {
	if part.scheduled = p.reader.HasTimers(); part.scheduled {
		return p.addWithTimers(q)
	} else if err := p.reader.Recompress(&p.record, q.Topic.Attributes[compressionType]); err != nil {
		return err
	} else if producer.Transactional {
		return p.addTransactional(q, txn.Producer{ID: producer.ID, Epoch: producer.Epoch})
	}
	return p.conn.session.Add(&p.batch, q, &p.record)
}

// addWithTimers adds all of a batch's parts, or none.
func (p *production) addWithTimers(q broker.Queue) error {
	before := p.batch.Mark()
	err := p.reader.Split(&p.record, q.Topic.Attributes[compressionType], p.conn.session, func(part *message.Record) error {
		return p.conn.session.Add(&p.batch, q, part)
	})
	if err != nil {
		p.batch.Rewind(before)
	}
	return err
}

func (p *production) addTransactional(q broker.Queue, producer txn.Producer) error {
	if p.transaction.ID == "" || len(p.inTransaction) > 0 && producer != p.transaction.Producer {
		return fmt.Errorf("%w: a request with transactional batches must have a transactional id, and one producer id and epoch", format.ErrInvalid)
	} else if err := p.conn.session.Add(&p.batch, q, &p.record); err != nil {
		return err
	}
	p.transaction.Producer, p.inTransaction = producer, append(p.inTransaction, q)
	return nil
}

// admit returns nil if the batch needs nothing.
func (p *production) admit() *txn.Admission {
	if len(p.inTransaction) == 0 {
		return nil
	}
	defer p.forgetQueues()
	ctx, cancel := context.WithTimeout(p.conn.server.forced, p.conn.server.limits.request)
	defer cancel()
	return p.conn.session.AdmitWrites(ctx, p.transaction, p.inTransaction)
}

func (p *production) forgetQueues() {
	clear(p.inTransaction)
	p.inTransaction = p.inTransaction[:0]
}

// forget lets go of a batch's memory.
func (p *production) forget() {
	p.reader.Close()
	clear(p.record.Keys)
	clear(p.record.Tags)
	p.record.Body = nil
}

func (p *production) send() {
	if len(p.parts) == 0 {
		return
	}
	reply, parts, admission := p.reply, p.parts, p.admit()
	p.parts, p.batch.Via = nil, broker.ViaKafka
	reply.waiting.Add(1)
	p.conn.session.Send(&p.batch, func(offsets []int64, err error) {
		for i, part := range parts {
			if part == nil {
				continue
			}
			if part.offset, part.err = broker.Outcome(offsets, i, err); part.err != nil {
				part.err, part.appendedAtMs = admission.Explain(part.err), -1
			} else if part.scheduled {
				part.offset = -1
			}
		}
		reply.answered()
	})
}
